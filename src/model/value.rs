//! Kinds of values and their encodings.

use serde::{Deserialize, Serialize};

/// From 1970-01-01 to 2000-01-01, where dates and timestamps count from.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// Each value has exactly one encoding. Numbers are big-endian. A type with no kind of its own is
/// `Text`, as its database prints it, which loses nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// One byte, 0 or 1.
    Bool,
    Int16,
    Int32,
    Int64,
    /// Every NaN is `f32::NAN`.
    Float32,
    /// Every NaN is `f64::NAN`.
    Float64,
    /// Text with exactly `scale` decimals, or `NaN`.
    Decimal {
        precision: u16,
        scale: u16,
    },
    /// `i32` days since 2000; the extremes are the infinities.
    Date,
    /// `i64` microseconds since 2000; the extremes are the infinities.
    Timestamp,
    /// The same, in UTC.
    Instant,
    Uuid,
    Bytes,
    /// UTF-8.
    Text,
}

impl Kind {
    /// Whether each value of `self` is also one of `wider`.
    pub fn fits_in(self, wider: Self) -> bool {
        match (self, wider) {
            (Self::Int16, Self::Int32 | Self::Int64) | (Self::Int32, Self::Int64) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: p, scale: s }) => {
                scale == s && precision <= p
            }
            _ => self == wider,
        }
    }

    /// The value as a person would type it, for the keys in reports.
    pub fn show(self, bytes: &[u8]) -> serde_json::Value {
        self.try_show(bytes).unwrap_or_else(|| format!("\\x{}", hex::encode(bytes)).into())
    }

    fn try_show(self, bytes: &[u8]) -> Option<serde_json::Value> {
        let moment =
            |micros: i64| jiff::Timestamp::from_microsecond(micros.checked_add(EPOCH_MICROS)?).ok();
        let civil = |micros| Some(jiff::tz::Offset::UTC.to_datetime(moment(micros)?));
        let int32 = || bytes.try_into().ok().map(i32::from_be_bytes);
        let int64 = || bytes.try_into().ok().map(i64::from_be_bytes);
        Some(match self {
            Self::Bool => (bytes == [1]).into(),
            Self::Int16 => i16::from_be_bytes(bytes.try_into().ok()?).into(),
            Self::Int32 => int32()?.into(),
            Self::Int64 => int64()?.into(),
            Self::Float32 => f32::from_be_bytes(bytes.try_into().ok()?).to_string().into(),
            Self::Float64 => f64::from_be_bytes(bytes.try_into().ok()?).to_string().into(),
            Self::Date => {
                civil(i64::from(int32()?).checked_mul(86_400_000_000)?)?.date().to_string().into()
            }
            Self::Timestamp => civil(int64()?)?.to_string().into(),
            Self::Instant => moment(int64()?)?.to_string().into(),
            Self::Uuid => {
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16]
                    .map(|group| bytes.get(group).map(hex::encode));
                groups.into_iter().collect::<Option<Vec<_>>>()?.join("-").into()
            }
            Self::Decimal { .. } | Self::Text => String::from_utf8_lossy(bytes).into(),
            Self::Bytes => return None,
        })
    }
}
