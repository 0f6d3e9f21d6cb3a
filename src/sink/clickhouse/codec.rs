//! Values in the server's binary form. A value that its type cannot hold is refused, never clamped.

use std::io::Write;
use std::ops::RangeInclusive;

use ethnum::I256;

use super::errors::garbled;
use super::http::Http;
use crate::error::Result;
use crate::model::{EPOCH_DAYS, EPOCH_MICROS, Kind, Rows, Value};

const DAY_MICROS: i64 = 86_400_000_000;
/// In days since 1970.
const YEARS_1_TO_9999: RangeInclusive<i64> = -719_162..=2_932_896;
const YEARS_1900_TO_2299: RangeInclusive<i64> = -25_567..=120_529;

/// `infinity` is stored as 10000-01-01, and `-infinity` as 0000-01-01. No calendar has these days,
/// so no finite value is stored as one. Timestamps take the day's outermost microsecond.
const INFINITY_DAY: i32 = 2_932_897;
const NEGATIVE_INFINITY_DAY: i32 = -719_528;
const INFINITY_MICROS: i64 = (INFINITY_DAY as i64 + 1) * DAY_MICROS - 1;
const NEGATIVE_INFINITY_MICROS: i64 = NEGATIVE_INFINITY_DAY as i64 * DAY_MICROS;

/// The days that this server shows as they are. It would store any other, and show it clamped.
#[derive(Debug, Clone)]
pub struct Calendar {
    dates: RangeInclusive<i64>,
    timestamps: RangeInclusive<i64>,
}

impl Calendar {
    #[cfg(test)]
    pub const WIDEST: Self = Self { dates: YEARS_1_TO_9999, timestamps: YEARS_1_TO_9999 };

    pub async fn of(http: &Http) -> Result<Self> {
        let shows = |value: &dyn Fn(i64) -> String| {
            let (first, last) = (value(*YEARS_1_TO_9999.start()), value(*YEARS_1_TO_9999.end()));
            format!(
                "toUInt8(startsWith(toString({first}), '0001-01-01') AND startsWith(toString({last}), '9999-12-31'))"
            )
        };
        let dates = shows(&|day| date_expression(day));
        let timestamps = shows(&|day| timestamp_expression(day * DAY_MICROS));
        let wide = http
            .rows::<[u8; 2]>(&format!("SELECT {dates}, {timestamps}"))
            .await?
            .pop()
            .ok_or_else(garbled)?;
        let [dates, timestamps] =
            wide.map(|wide| if wide == 1 { YEARS_1_TO_9999 } else { YEARS_1900_TO_2299 });
        Ok(Self { dates, timestamps })
    }

    fn encode_date(&self, bytes: &[u8]) -> Option<i32> {
        match i32::from_be_bytes(bytes.try_into().ok()?) {
            i32::MAX => Some(INFINITY_DAY),
            i32::MIN => Some(NEGATIVE_INFINITY_DAY),
            day => day.checked_add(EPOCH_DAYS).filter(|&day| self.dates.contains(&day.into())),
        }
    }

    fn encode_timestamp(&self, bytes: &[u8]) -> Option<i64> {
        match i64::from_be_bytes(bytes.try_into().ok()?) {
            i64::MAX => Some(INFINITY_MICROS),
            i64::MIN => Some(NEGATIVE_INFINITY_MICROS),
            micros => micros
                .checked_add(EPOCH_MICROS)
                .filter(|micros| self.timestamps.contains(&micros.div_euclid(DAY_MICROS))),
        }
    }
}

fn decode_date(day: i32) -> i32 {
    match day {
        INFINITY_DAY => i32::MAX,
        NEGATIVE_INFINITY_DAY => i32::MIN,
        day => day.wrapping_sub(EPOCH_DAYS),
    }
}

fn decode_timestamp(micros: i64) -> i64 {
    match micros {
        INFINITY_MICROS => i64::MAX,
        NEGATIVE_INFINITY_MICROS => i64::MIN,
        micros => micros.wrapping_sub(EPOCH_MICROS),
    }
}

/// These two take what RowBinary would, where the same value as text would be clamped.
fn date_expression(day: i64) -> String {
    format!("(toDate32('1970-01-01') + toInt32({day}))")
}

fn timestamp_expression(micros: i64) -> String {
    format!("fromUnixTimestamp64Micro(toInt64({micros}), 'UTC')")
}

/// A column as it is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wire {
    kind: Kind,
    pub nullable: bool,
}

impl Wire {
    pub fn new(kind: Kind, nullable: bool) -> Self {
        match kind {
            Kind::Decimal { precision: 77.., .. } | Kind::Bytes => {
                Self { kind: Kind::Text, nullable }
            }
            kind => Self { kind, nullable },
        }
    }

    pub fn base_type(self) -> String {
        match self.kind {
            Kind::Bool => "Bool",
            Kind::Int16 => "Int16",
            Kind::Int32 => "Int32",
            Kind::Int64 => "Int64",
            Kind::Float32 => "Float32",
            Kind::Float64 => "Float64",
            Kind::Decimal { precision, scale } => return format!("Decimal({precision}, {scale})"),
            Kind::Date => "Date32",
            // In UTC, a timestamp without a zone shows the source's wall-clock time.
            Kind::Timestamp | Kind::Instant => "DateTime64(6, 'UTC')",
            Kind::Uuid => "UUID",
            Kind::Bytes | Kind::Text => "String",
        }
        .to_owned()
    }

    pub fn type_name(self) -> String {
        if self.nullable { format!("Nullable({})", self.base_type()) } else { self.base_type() }
    }

    /// None: a length comes first.
    pub fn width(self) -> Option<usize> {
        Some(match self.kind {
            Kind::Bool => 1,
            Kind::Int16 => 2,
            Kind::Int32 | Kind::Float32 | Kind::Date | Kind::Decimal { precision: ..=9, .. } => 4,
            Kind::Int64
            | Kind::Float64
            | Kind::Timestamp
            | Kind::Instant
            | Kind::Decimal { precision: ..=18, .. } => 8,
            Kind::Uuid | Kind::Decimal { precision: ..=38, .. } => 16,
            Kind::Decimal { .. } => 32,
            Kind::Bytes | Kind::Text => return None,
        })
    }

    /// With no mark for NULL. The error says why the value does not fit.
    pub fn put(
        self,
        bytes: &[u8],
        calendar: &Calendar,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        const BAD_DAY: &str = "its value is in a year that this ClickHouse cannot show";
        match self.kind {
            Kind::Bytes | Kind::Text => put_string(bytes, out),
            Kind::Decimal { precision, scale } => {
                let scaled = scaled(bytes, precision, scale)
                    .ok_or("its value is NaN, or has more digits than the Decimal")?;
                out.extend_from_slice(&scaled.to_le_bytes()[..self.width().unwrap_or(32)]);
            }
            Kind::Date => out.extend(calendar.encode_date(bytes).ok_or(BAD_DAY)?.to_le_bytes()),
            Kind::Timestamp | Kind::Instant => {
                out.extend(calendar.encode_timestamp(bytes).ok_or(BAD_DAY)?.to_le_bytes());
            }
            _ => swap_order(bytes, out),
        }
        Ok(())
    }

    /// The value in SQL, for where RowBinary cannot go.
    pub fn expression(self, bytes: &[u8], calendar: &Calendar) -> Result<String, &'static str> {
        let mut sent = Vec::new();
        self.put(bytes, calendar, &mut sent)?;
        Ok(match (self.kind, &sent[..]) {
            (Kind::Date, &[a, b, c, d]) => date_expression(i32::from_le_bytes([a, b, c, d]).into()),
            (Kind::Timestamp | Kind::Instant, &[a, b, c, d, e, f, g, h]) => {
                timestamp_expression(i64::from_le_bytes([a, b, c, d, e, f, g, h]))
            }
            (Kind::Text | Kind::Decimal { .. }, _) => {
                format!("CAST(unhex('{}'), '{}')", hex::encode(bytes), self.base_type())
            }
            _ => format!("reinterpret(unhex('{}'), '{}')", hex::encode(sent), self.base_type()),
        })
    }

    /// Moves one value from `input` to `rows`. None: the rest of it has not arrived yet.
    pub fn take(self, input: &mut &[u8], rows: &mut Rows) -> Option<()> {
        if self.nullable && *input.split_off_first()? == 1 {
            rows.push_value(Value::Null);
            return Some(());
        }
        let length = self.width().or_else(|| {
            let (mut length, mut shift) = (0, 0);
            loop {
                let byte = *input.split_off_first()?;
                length |= usize::from(byte & 0x7F).checked_shl(shift)?;
                if byte < 0x80 {
                    return Some(length);
                }
                shift += 7;
            }
        })?;
        let bytes = input.split_off(..length)?;
        rows.push_with(|out| {
            match self.kind {
                Kind::Bytes | Kind::Text => out.extend_from_slice(bytes),
                Kind::Decimal { scale, .. } => print_scaled(bytes, scale.into(), out),
                Kind::Date => out
                    .extend(decode_date(i32::from_le_bytes(bytes.try_into().ok()?)).to_be_bytes()),
                Kind::Timestamp | Kind::Instant => out.extend(
                    decode_timestamp(i64::from_le_bytes(bytes.try_into().ok()?)).to_be_bytes(),
                ),
                _ => swap_order(bytes, out),
            }
            Some(())
        })
    }
}

pub fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_string(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Between big-endian and little-endian. A UUID is two 64-bit numbers.
fn swap_order(bytes: &[u8], out: &mut Vec<u8>) {
    bytes.chunks(8).for_each(|number| out.extend(number.iter().rev()));
}

fn scaled(text: &[u8], precision: u16, scale: u16) -> Option<I256> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    let whole = if whole == b"0" { &[][..] } else { whole };
    if fraction.len() != usize::from(scale) || whole.len() + fraction.len() > usize::from(precision)
    {
        return None;
    }
    let mut value = I256::ZERO;
    // Eighteen digits at a time keep the wide arithmetic out of the inner loop.
    for group in whole.chunks(18).chain(fraction.chunks(18)) {
        let small = group.iter().try_fold(0_u64, |sum, byte| {
            byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0'))
        })?;
        value = value * I256::from(10_u64.pow(group.len() as u32)) + I256::from(small);
    }
    Some(if digits.len() < text.len() { -value } else { value })
}

fn print_scaled(bytes: &[u8], scale: usize, out: &mut Vec<u8>) {
    let negative = bytes.last().is_some_and(|&top| top >= 0x80);
    let mut wide = [if negative { 0xFF } else { 0 }; 32];
    wide[..bytes.len()].copy_from_slice(bytes);
    let (sign, size, width) =
        (if negative { "-" } else { "" }, I256::from_le_bytes(wide).unsigned_abs(), scale + 1);
    match u64::try_from(size) {
        Ok(small) => write!(out, "{sign}{small:0width$}"),
        Err(_) => write!(out, "{sign}{size:0width$}"),
    }
    .expect("a vector takes every write");
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALENDAR: Calendar = Calendar { dates: YEARS_1900_TO_2299, timestamps: YEARS_1_TO_9999 };

    #[test]
    fn decimals_come_back_as_they_went() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let precision = random.u16(1..=76);
            let scale = random.u16(0..=precision);
            let mut digits =
                |count: u16| (0..count).map(|_| random.char('1'..='9')).collect::<String>();
            let whole = if precision == scale { "0".to_owned() } else { digits(precision - scale) };
            let text = format!("{}{whole}.{}", ["", "-"][usize::from(scale % 2)], digits(scale));
            let value = text.trim_end_matches('.').as_bytes();
            let (wire, mut sent, mut rows) =
                (Wire::new(Kind::Decimal { precision, scale }, false), Vec::new(), Rows::default());
            wire.put(value, &CALENDAR, &mut sent).unwrap();
            assert_eq!(wire.take(&mut &sent[..sent.len() - 1], &mut rows), None);
            wire.take(&mut &sent[..], &mut rows).unwrap();
            rows.end_row();
            assert_eq!(rows.get(0).value(0), Value::Bytes(value), "{text}");
        }
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let money = Kind::Decimal { precision: 4, scale: 2 };
        let year_2300 = (120_530 - EPOCH_DAYS).to_be_bytes();
        let unfit: [(Kind, &[u8]); 6] = [
            (money, b"NaN"),
            (money, b"123.45"),
            (money, b"1.234"),
            (Kind::Date, &year_2300),
            (Kind::Instant, &(INFINITY_MICROS - EPOCH_MICROS).to_be_bytes()),
            (Kind::Instant, &(NEGATIVE_INFINITY_MICROS - EPOCH_MICROS).to_be_bytes()),
        ];
        for (kind, bytes) in unfit {
            assert!(
                Wire::new(kind, true).put(bytes, &CALENDAR, &mut Vec::new()).is_err(),
                "{kind:?}"
            );
        }
    }
}
