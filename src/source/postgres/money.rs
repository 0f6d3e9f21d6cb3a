//! `money` is an integer whose decimal point is where `lc_monetary` puts it.
//!
//! Tidemark's sessions print it in the C locale, with two fractional digits. Where the database's
//! locale has another number of them, the column is streamed as a decimal with that scale.

use super::PostgresSource;
use crate::error::Result;

pub const C_LOCALE_SCALE: u16 = 2;
/// The digits of a 64-bit integer.
pub const PRECISION: u16 = 19;

impl PostgresSource {
    /// The fractional digits of `money` in a session with the database's own settings.
    pub(super) async fn query_money_scale(&self) -> Result<u16> {
        let sql = "WITH locale AS MATERIALIZED (SELECT set_config(name, reset_val, true) FROM pg_settings WHERE name = 'lc_monetary')
            SELECT to_json(scale(1::money::numeric))::text FROM locale";
        self.client.json_one(sql, &[]).await
    }
}

/// Appends an amount that the C locale printed, such as `-$1,234.56`, as a decimal of `scale`.
pub fn append_decimal(printed: &[u8], scale: u16, out: &mut Vec<u8>) {
    let scale = usize::from(scale);
    let digits = printed.iter().copied().filter(u8::is_ascii_digit);
    let mut digits: Vec<_> = digits.skip_while(|&digit| digit == b'0').collect();
    digits.splice(..0, std::iter::repeat_n(b'0', (scale + 1).saturating_sub(digits.len())));
    if scale > 0 {
        digits.insert(digits.len() - scale, b'.');
    }
    out.extend(printed.first().filter(|&&sign| sign == b'-'));
    out.extend(digits);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decimal_point_moves_to_the_scale() {
        for (printed, scale, expected) in [
            ("$15.00", 0, "1500"),
            ("$0.00", 0, "0"),
            ("$0.00", 3, "0.000"),
            ("-$0.05", 3, "-0.005"),
            ("-$92,233,720,368,547,758.08", 3, "-9223372036854775.808"),
        ] {
            let mut decimal = Vec::new();
            append_decimal(printed.as_bytes(), scale, &mut decimal);
            assert_eq!(decimal, expected.as_bytes(), "{printed}");
        }
    }
}
