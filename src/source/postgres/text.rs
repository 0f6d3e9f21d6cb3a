//! Values as the log prints them, under the session settings of [`crate::pg::SESSION`].

use std::str::FromStr;

use super::money;
use crate::model::{EPOCH_DAYS, Kind};

const DAY_MICROS: i64 = 86_400_000_000;

/// Appends the value in the encoding of `kind`. None: the text is no value of that kind.
pub fn parse(kind: Kind, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        Kind::Decimal { scale, .. } if matches!(text, [b'$', ..] | [b'-', b'$', ..]) => {
            money::append_decimal(text, scale, out)
        }
        Kind::Text | Kind::Decimal { .. } => out.extend_from_slice(text),
        Kind::Bool => out.push(match text {
            b"t" => 1,
            b"f" => 0,
            _ => return None,
        }),
        Kind::Int16 => out.extend(number::<i16>(text)?.to_be_bytes()),
        Kind::Int32 => out.extend(number::<i32>(text)?.to_be_bytes()),
        Kind::Int64 => out.extend(number::<i64>(text)?.to_be_bytes()),
        Kind::Float32 => out.extend(number::<f32>(text)?.to_be_bytes()),
        Kind::Float64 => out.extend(number::<f64>(text)?.to_be_bytes()),
        Kind::Date => out.extend(date(text)?.to_be_bytes()),
        Kind::Timestamp => out.extend(timestamp(text, b"")?.to_be_bytes()),
        Kind::Instant => out.extend(timestamp(text, b"+00")?.to_be_bytes()),
        Kind::Uuid
            if text.len() == 36 && text.iter().filter(|&&byte| byte == b'-').count() == 4 =>
        {
            text.split(|&byte| byte == b'-').try_for_each(|group| unhex(group, out))?
        }
        Kind::Uuid => return None,
        Kind::Bytes => unhex(text.strip_prefix(b"\\x")?, out)?,
    }
    Some(())
}

fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

fn unhex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).ok()
}

fn digits(text: &[u8]) -> Option<i64> {
    let value =
        |sum: i64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    (1..=9).contains(&text.len()).then(|| text.iter().try_fold(0, value))?
}

fn era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(b" BC").map_or((text, false), |text| (text, true))
}

fn date(text: &[u8]) -> Option<i32> {
    match text {
        b"infinity" => Some(i32::MAX),
        b"-infinity" => Some(i32::MIN),
        _ => {
            let (text, before_christ) = era(text);
            days(text, before_christ)?.try_into().ok()
        }
    }
}

fn timestamp(text: &[u8], zone: &[u8]) -> Option<i64> {
    match text {
        b"infinity" => return Some(i64::MAX),
        b"-infinity" => return Some(i64::MIN),
        _ => {}
    }
    let (text, before_christ) = era(text);
    let text = text.strip_suffix(zone)?;
    let (date, time) = text.split_at(text.iter().position(|&byte| byte == b' ')?);
    let &[b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref fraction @ ..] = time else { return None };
    let micros = match fraction {
        [] => 0,
        [b'.', fraction @ ..] => {
            digits(fraction)? * 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?)
        }
        _ => return None,
    };
    let seconds = (digits(&[h1, h2])? * 60 + digits(&[m1, m2])?) * 60 + digits(&[s1, s2])?;
    days(date, before_christ)?.checked_mul(DAY_MICROS)?.checked_add(seconds * 1_000_000 + micros)
}

/// Days since 2000. PostgreSQL's years run to 5,874,897, past what date libraries take.
fn days(text: &[u8], before_christ: bool) -> Option<i64> {
    let &[ref year @ .., b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let (year, month, day) = (digits(year)?, digits(&[m1, m2])?, digits(&[d1, d2])?);
    let year = if before_christ { 1 - year } else { year };
    // Count years from March, so that a leap day is the last of its year.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    const DAYS_BEFORE_1970: i64 = 719_468;
    Some(
        year * 365 + leap_days + (153 * month + 2) / 5 + day
            - 1
            - DAYS_BEFORE_1970
            - i64::from(EPOCH_DAYS),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_agree_with_a_date_library() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let micros = random.i64(-63_000_000_000_000_000..250_000_000_000_000_000);
            let moment =
                jiff::Timestamp::from_microsecond(micros + crate::model::EPOCH_MICROS).unwrap();
            let printed = moment.strftime("%Y-%m-%d %H:%M:%S%.f+00").to_string();
            assert_eq!(timestamp(printed.as_bytes(), b"+00"), Some(micros), "{printed}");
        }
    }

    #[test]
    fn the_era_and_the_extremes_are_kept() {
        assert_eq!(date(b"4714-11-24 BC"), Some(-2_451_545));
        assert_eq!(date(b"5874897-12-31"), Some(2_145_031_948));
        assert_eq!(
            timestamp(b"294276-12-31 23:59:59.999999", b""),
            Some(9_223_371_331_199_999_999)
        );
        assert_eq!(timestamp(b"2000-01-01 00:00:00+02", b"+00"), None);
    }

    #[test]
    fn damaged_text_never_panics() {
        let mut random = fastrand::Rng::with_seed(3);
        let samples = [
            (Kind::Instant, "294276-12-31 23:59:59.999999+00 BC"),
            (Kind::Date, "5874897-12-31"),
            (Kind::Uuid, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
            (Kind::Bytes, "\\x00ff"),
        ];
        let mut refused = 0;
        for round in 0..40_000 {
            let (kind, sample) = samples[round % samples.len()];
            let mut text = sample.as_bytes().to_vec();
            let at = random.usize(..text.len());
            text.splice(at..=at, (0..random.usize(..4)).map(|_| b"09-:. x\xff"[random.usize(..8)]));
            refused += usize::from(parse(kind, &text, &mut Vec::new()).is_none());
        }
        assert!(refused > 20_000);
    }
}
