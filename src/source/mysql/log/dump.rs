//! The events that a server sends, each with its place in the server's files.

use futures::TryStreamExt;
use mysql_async::binlog::events::{Event, TransactionPayloadEvent};
use mysql_async::binlog::{BinlogChecksumAlg, EventFlags};
use mysql_async::{BinlogStream, BinlogStreamRequest, GnoInterval, Sid};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{kind, undecodable};
use crate::error::Result;
use crate::retention::GtidSet;
use crate::source::HISTORY_REWRITTEN;
use crate::source::mysql::MySqlSource;
use crate::source::mysql::client::{all, call, promptly};
use crate::source::mysql::place::{Coordinates, FILE_START, Place, file_number};
use crate::state::Loss;
use crate::tasks::Limit;

/// 500 ms between heartbeats. Capability 4 makes MariaDB send its GTIDs.
const REPLICA: &str =
    "SET @master_heartbeat_period = 500000000, @source_heartbeat_period = 500000000,
    @mariadb_slave_capability = 4, @slave_gtid_strict_mode = 1";

/// The CRC-32 of any bytes that end in their own.
const SELF_CHECKED: u32 = 0x2144_DF1C;

pub struct Dump {
    events: BinlogStream,
    pub is_by_file: bool,
    /// The end of the last event.
    pub at: Coordinates,
    /// The start of the last event.
    pub start: u64,
    /// The last event came out of a compressed transaction, and has no place of its own.
    pub is_unpacked: bool,
    /// How much of that transaction is still to come.
    packed_bytes: u64,
    /// A request can name only the first 4 GiB of a file.
    skip_to: u64,
}

impl Dump {
    /// `waits`: the end of the log is not the end of the events.
    pub async fn open(source: &MySqlSource, from: &Place, waits: bool) -> Result<Self> {
        let mut connection = source.pool.open().await?;
        all::<String>(&mut connection, REPLICA).await?;
        // The server ends any other reader of the same id.
        let (request, mut skip_to) = (BinlogStreamRequest::new(fastrand::u32(1 << 31..)), 0);
        let request = match from {
            Place::Set(set) => {
                request.with_gtid().with_gtid_set(sids(set).ok_or_else(|| undecodable("a GTID"))?)
            }
            Place::Domains(_) => {
                all::<String>(&mut connection, &format!("SET @slave_connect_state = '{from}'"))
                    .await?;
                request
            }
            Place::File(Coordinates { file, offset }) => {
                skip_to = if *offset > u32::MAX.into() { *offset } else { 0 };
                request.with_filename(file.as_bytes()).with_pos(if skip_to > 0 {
                    FILE_START
                } else {
                    *offset
                })
            }
        };
        let request = if waits { request } else { request.with_non_blocking() };
        let events = call(Limit::Quick, connection.get_binlog_stream(request)).await?;
        let is_by_file = matches!(from, Place::File(_));
        Ok(Self {
            events,
            is_by_file,
            at: Coordinates::default(),
            start: 0,
            is_unpacked: false,
            packed_bytes: 0,
            skip_to,
        })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            let Some(event) = promptly(self.events.try_next()).await? else { return Ok(None) };
            self.locate(&event)?;
            if self.at.offset > self.skip_to {
                self.skip_to = 0;
                return Ok(Some(event));
            }
        }
    }

    /// Whether the last event is in a file just so, rather than made up or altered for a reader.
    pub fn is_logged(&self, event: &Event) -> bool {
        let header = event.header();
        !self.is_unpacked
            && !header.flags().contains(EventFlags::LOG_EVENT_ARTIFICIAL_F)
            && ![kind::ROTATE, kind::FORMAT, kind::HEARTBEAT, kind::HEARTBEAT_V2]
                .contains(&header.event_type_raw())
    }

    fn locate(&mut self, event: &Event) -> Result<()> {
        let (header, size) = (event.header(), u64::from(event.header().event_size()));
        self.is_unpacked = self.packed_bytes > 0;
        self.packed_bytes = self.packed_bytes.saturating_sub(size);
        if header.event_type_raw() == kind::ROTATE {
            // MariaDB's first has a checksum before any event has said that there are checksums.
            let has_checksum = event.checksum().is_none() && checksum(event) == SELF_CHECKED;
            return self.rotate(
                &event.data()[..event.data().len().saturating_sub(4 * usize::from(has_checksum))],
            );
        }
        if !self.is_logged(event) {
            return Ok(());
        }
        if event.checksum().is_some_and(|sent| u32::from_le_bytes(sent) != checksum(event)) {
            return Err(undecodable(&format!("an event with a wrong checksum after {}", self.at)));
        }
        // An event tells its end in 32 bits, or in MariaDB 11.4 perhaps not at all.
        self.at.offset += match header.log_pos() {
            0 => size,
            end => end.wrapping_sub(self.at.offset as u32).into(),
        };
        self.start = self.at.offset.saturating_sub(size);
        if header.event_type_raw() == kind::PAYLOAD {
            let payload = event.read_event::<TransactionPayloadEvent<'_>>();
            let payload = payload.map_err(|_| undecodable("a compressed transaction"))?;
            self.packed_bytes = match payload.uncompressed_size() {
                0 => payload.payload_size(),
                size => size,
            };
        }
        Ok(())
    }

    fn rotate(&mut self, data: &[u8]) -> Result<()> {
        let (offset, name) = data.split_first_chunk().ok_or_else(|| undecodable("a rotation"))?;
        let next = Coordinates {
            file: String::from_utf8_lossy(name).into_owned(),
            offset: u64::from_le_bytes(*offset),
        };
        let (was, is) = (file_number(&self.at.file), file_number(&next.file));
        if was.0 == is.0 && (next.order() < self.at.order() || is.1 - was.1 > 1) {
            let message = format!(
                "The source's binary log jumps from {} to {next}: a file is missing, or the log was reset",
                self.at
            );
            return Err(Loss::new(HISTORY_REWRITTEN, message).into_error());
        }
        self.at = next;
        Ok(())
    }
}

fn checksum(event: &Event) -> u32 {
    event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32)
}

/// Whether the server wrote this file's header when it started. None: `event` is not a file's header.
pub fn is_startup_event(event: &Event) -> Option<bool> {
    // The startup time follows the binlog's version and the server's. A rotation leaves it zero.
    let is_header = event.header().event_type_raw() == kind::FORMAT;
    is_header.then(|| event.data().get(52..56).is_some_and(|time| time != [0; 4]))
}

/// Tells an event from any other at the same place.
pub fn fingerprint(event: &Event) -> u64 {
    let header = event.header();
    xxh3_64_with_seed(
        event.data(),
        u64::from(header.timestamp()) << 8 | u64::from(header.event_type_raw()),
    )
}

fn sids(set: &GtidSet) -> Option<Vec<Sid<'static>>> {
    let mut sids: Vec<(&str, Vec<GnoInterval>)> = Vec::new();
    for (origin, (from, to)) in set.ranges() {
        let interval = GnoInterval::new(from, to.checked_add(1)?);
        match sids.last_mut() {
            Some((last, intervals)) if *last == origin => intervals.push(interval),
            _ => sids.push((origin, vec![interval])),
        }
    }
    let sid = |(origin, intervals): (&str, _)| {
        let (uuid, tag) = origin.split_once(':').unwrap_or((origin, ""));
        let sid = Sid::new(hex::decode(uuid.replace('-', "")).ok()?.try_into().ok()?)
            .with_intervals(intervals);
        Some(if tag.is_empty() { sid } else { sid.with_tag(tag.to_owned().try_into().ok()?) })
    };
    sids.into_iter().map(sid).collect()
}
