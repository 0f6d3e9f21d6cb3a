//! The binary log, from the server's events to changes of the model.

mod cell;
mod decoder;
mod dump;
mod inflate;
mod json;
mod json_diff;
mod layout;
mod query;
pub mod reader;
mod walk;
mod xa;

pub use self::dump::{Dump, fingerprint, is_startup_event};
pub use self::query::Statement;
pub use self::walk::{Step, Walk};
use crate::error::Error;

/// The types of events. The driver does not know MariaDB's.
mod kind {
    use crate::model::Op;

    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const XID: u8 = 16;
    pub const EXECUTE_LOAD: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE: u8 = 39;
    pub const PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;

    pub fn is_query(code: u8) -> bool {
        [QUERY, COMPRESSED_QUERY, EXECUTE_LOAD].contains(&code)
    }

    pub fn rows(code: u8) -> Option<Op> {
        match code {
            23 | 30 | 166 | 169 => Some(Op::Insert),
            24 | 31 | 167 | 170 | PARTIAL_UPDATE => Some(Op::Update),
            25 | 32 | 168 | 171 => Some(Op::Delete),
            _ => None,
        }
    }

    pub fn has_extra_header(code: u8) -> bool {
        matches!(code, 30..=32 | PARTIAL_UPDATE | 169..=171)
    }

    pub fn has_compressed_rows(code: u8) -> bool {
        matches!(code, 166..=171)
    }

    /// The log's own bookkeeping, and the context of a statement that is judged when it comes.
    pub fn changes_nothing(code: u8) -> bool {
        matches!(code, 3..=5 | 9 | 11 | 13..=17 | 27..=29 | 33..=38 | 40..=42 | 160..=164)
    }
}

fn undecodable(what: &str) -> Error {
    Error::refused(
        "EventUndecodable",
        format!("The source's binary log has {what}, which cannot be decoded"),
        "No event is passed over. To go on after it, run FLUSH BINARY LOGS and resync the stream's tables",
    )
}

/// MySQL's integer of one to nine bytes.
fn packed(data: &mut &[u8]) -> Option<usize> {
    let width = match *data.split_off_first()? {
        small @ ..=250 => return Some(small.into()),
        252 => 2,
        253 => 3,
        254 => 8,
        _ => return None,
    };
    little_endian(data.split_off(..width)?).try_into().ok()
}

/// As many bytes as the [`packed`] number before them says.
fn counted<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = packed(data)?;
    data.split_off(..length)
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
