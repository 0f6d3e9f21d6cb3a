//! Watches another tool's place in the binary log. It needs no right but to list the log's files.
//!
//! A log that was reset uses its file names and GTIDs again. So each look notes how far the files
//! go, which on one server never goes back.

use async_trait::async_trait;
use jiff::Timestamp;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::MySqlSource;
use super::address::Address;
use super::client::{PERMISSION_DENIED, Pool, call};
use super::history::Files;
use super::place::{Coordinates, Place, file_number};
use super::witness::Witness;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::model::{Finding, Position};
use crate::retention::offline::{Backend, foreign};
use crate::source::guarded::{Guarded, Notes, Sighting};
use crate::state::Loss;
use crate::tasks::Limit;

const NOTE: &str = "log";
/// Notes `Com_reset`, which counts RESET statements, while the server has its first file.
const RESET_COUNT: &str = "resets";

/// For `external.query`: up to two rows. The session is read-only, and what is prepared is one statement.
pub async fn select(endpoint: Endpoint, sql: &str) -> Result<Vec<Vec<Json>>> {
    let mut address = Address::new(endpoint)?;
    address.options = address.options.db_name(address.database.clone());
    let mut connection = Pool::connect(address).await?.take().await?;
    let limit = "SET /*M! max_statement_time = 20, */ /*!80000 max_execution_time = 20000, */ autocommit = 1";
    call(Limit::Quick, connection.query_drop(limit)).await?;
    let sql = format!("SELECT * FROM (\n{sql}\n) answer LIMIT 2");
    let rows: Vec<Row> = call(Limit::Quick, connection.exec(sql, ())).await?;
    let json = |value| match value {
        Value::NULL => Json::Null,
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        other => other.as_sql(true).into(),
    };
    Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(json).collect()).collect())
}

/// One server's files at one moment.
#[derive(Debug, Serialize, Deserialize)]
struct Extent {
    server: String,
    oldest: u32,
    newest: String,
    size: u64,
}

impl Extent {
    fn of(server: &str, files: &Files) -> Self {
        let (oldest, Coordinates { file, offset }) = (&files.oldest().file, files.end().clone());
        Self {
            server: server.to_owned(),
            oldest: file_number(oldest).1,
            newest: file,
            size: offset,
        }
    }

    fn was_reset(&self, files: &Files) -> bool {
        let (base, oldest) = file_number(&files.oldest().file);
        let end = Coordinates { file: self.newest.clone(), offset: self.size };
        base == file_number(&self.newest).0
            && (oldest == 1 && self.oldest > 1
                || files.end().order() < end.order()
                || is_past_its_file(&end, files))
    }
}

fn is_past_its_file(at: &Coordinates, files: &Files) -> bool {
    files.0.iter().any(|end| end.file == at.file && end.offset < at.offset)
}

impl MySqlSource {
    /// A stream's own remedy would ask for more than a guard needs.
    async fn listed_files(&self) -> Result<Files> {
        self.files().await.map_err(|error| match &*error.reason {
            PERMISSION_DENIED => {
                let remedy = "Grant REPLICATION CLIENT, or in MariaDB BINLOG MONITOR".to_owned();
                Error { remedy, ..error }
            }
            _ => error,
        })
    }

    /// None: the first file is gone, so a reset would show in the file numbers.
    async fn count_resets(&self, files: &Files) -> Result<Option<String>> {
        if file_number(&files.oldest().file).1 != 1 {
            return Ok(None);
        }
        Ok(self.pool.show("STATUS", &["Com_reset"]).await?.into_values().next())
    }

    /// Set if this is not the log that the offset is from. `by_file` is the offset, if it has no GTIDs.
    fn other_log(
        &self,
        files: &Files,
        by_file: Option<&Coordinates>,
        notes: &Notes,
    ) -> Option<Loss> {
        let earlier = notes.get(NOTE).and_then(|note| serde_json::from_str::<Extent>(note).ok());
        let was_reset = match (earlier, self.pool.server()) {
            (Some(earlier), server) if earlier.server == server => earlier.was_reset(files),
            (Some(Extent { server: earlier, .. }), server) if by_file.is_some() => {
                let message = format!(
                    "The offset is a place in the files of server {earlier}, but the connection leads to {server}"
                );
                return Some(Loss::new("SourceChanged", message));
            }
            _ => false,
        };
        // Past the newest file's end, an offset is ahead of the source.
        let is_misplaced =
            |at: &Coordinates| at.file != files.end().file && is_past_its_file(at, files);
        (was_reset || by_file.is_some_and(is_misplaced)).then(|| {
            let message = "The source's binary log is not the one that the tool read: it was reset, or the server was restored";
            Loss::new("BinlogReset", message)
        })
    }
}

#[async_trait]
impl Guarded for MySqlSource {
    async fn preflight(&self) -> Result<Vec<Finding>> {
        self.before_file(&self.listed_files().await?.oldest().file).await?;
        Ok(self.limits().await?.warnings)
    }

    async fn look(&self, offset: Option<&str>, notes: &Notes) -> Result<Sighting> {
        let offset = offset
            .ok_or_else(|| Error::transient("OffsetUnknown", "MySQL keeps no reader's offset"))?;
        let forms = foreign::forms(Backend::Mysql, offset)?;
        let place = |text: &String| Place::parse(self.server.scheme, &text.replace("\\n", ""));
        let gtids = forms.iter().filter_map(place).find(Place::has_gtids);
        let coordinates = forms.last().and_then(|text| Coordinates::parse(text));

        let files = self.listed_files().await?;
        let oldest = &files.oldest().file;
        // A tool may go by file on a server that has GTIDs.
        let (floor, head) = match gtids {
            Some(_) => (self.before_file(oldest).await?, self.end().await?),
            None => (Place::File(Coordinates::start_of(oldest)), Place::File(files.end().clone())),
        };
        let mut loss =
            self.other_log(&files, coordinates.as_ref().filter(|_| gtids.is_none()), notes);
        if let (None, Some(gtids)) = (&loss, &gtids)
            && !self.has_executed(gtids, &head).await?
        {
            let message = "The source lacks transactions that the tool has read: it is another server, a replica that is behind, or was restored";
            loss = Some(Loss::new("OffsetAheadOfSource", message));
        }
        let (floor, head) = (floor.to_string(), head.to_string());
        let sighting = match loss {
            None => foreign::sight(Backend::Mysql, offset, &floor, &head)?,
            loss => Sighting {
                committed: forms.first().cloned(),
                floor: Some(floor),
                head: Some(head),
                loss,
                ..Sighting::default()
            },
        };

        let server = self.pool.server();
        let file = coordinates.map(|it| it.file).unwrap_or_default();
        let witness = Witness { server: server.to_owned(), file, ..Witness::default() }.text();
        let mut limits =
            match self.limits_by_size(&Position { witness, ..Position::default() }).await? {
                Some(limits) => limits,
                None => self.limits().await?,
            };
        limits.stalled = limits.stalled.or(sighting.limits.stalled.clone());
        let reset_count = self.count_resets(&files).await?;
        // A restart sets the count to 0.
        let has_run_reset = (notes.get(RESET_COUNT).zip(reset_count.as_ref()))
            .is_some_and(|(earlier, count)| earlier != count && count != "0");
        let unverified = has_run_reset.then(|| {
            let message = "The source ran a RESET statement since the last probe, and its binary log starts at file 1: it may not be the log that the tool read";
            Loss::new("BinlogUnverified", message)
        });
        let extent = serde_json::json!(Extent::of(server, &files)).to_string();
        let mut notes = Notes::from([(NOTE.to_owned(), extent)]);
        notes.extend(reset_count.map(|count| (RESET_COUNT.to_owned(), count)));
        Ok(Sighting {
            // GTIDs mean the same on every replica, and the notes tell whose files they were.
            identity: if self.server.is_mariadb() { "MariaDB" } else { "MySQL" }.to_owned(),
            lag: foreign::age_of(offset, Timestamp::now()),
            bytes_written: Some(self.bytes_written(&files).await?),
            limits,
            unverified,
            notes,
            ..sighting
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(sizes: &[(u32, u64)]) -> Files {
        let file = |&(number, offset)| Coordinates { file: format!("binlog.{number:06}"), offset };
        Files(sizes.iter().map(file).collect())
    }

    #[test]
    fn a_log_that_grows_or_is_purged_was_not_reset_and_one_that_goes_back_was() {
        let earlier = Extent::of("one", &files(&[(2, 500), (3, 900)]));
        for grown in [&[(2, 500), (3, 900)][..], &[(3, 950), (4, 150)], &[(9, 150)]] {
            assert!(!earlier.was_reset(&files(grown)), "{grown:?}");
        }
        for reset in [&[(1, 9), (2, 500), (3, 9999)][..], &[(2, 9999)], &[(3, 800), (4, 9999)]] {
            assert!(earlier.was_reset(&files(reset)), "{reset:?}");
        }
    }
}
