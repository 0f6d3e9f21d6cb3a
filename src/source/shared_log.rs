//! Guards a source whose one log serves every reader, so that its window is all there is to ask.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::Source;
use super::guarded::{Guarded, Notes, Sighting};
use crate::error::{Error, Result};
use crate::model::{Finding, Position};
use crate::names::fingerprint;
use crate::retention::offline::{Backend, foreign};
use crate::retention::{Floor, History};
use crate::state::Loss;

/// Notes the tables, once the offset has been past the floor of each.
const PASSED: &str = "passed";
/// Notes the fingerprints of the tables' names and of their identities, as `names/identities`.
const TABLES: &str = "tables";
/// Notes the log entry at the offset.
const ENTRY: &str = "entry";

fn tables(history: &History) -> String {
    fingerprint(&format!("{:?}", Vec::from_iter(history.tables.iter().map(|it| &it.name))))
}

fn build_tables_note(history: &History) -> String {
    let lineages = history.tables.iter().map(|table| table.lineage.as_ref());
    let ids = Vec::from_iter(lineages.map(|lineage| lineage.map(|lineage| &lineage.id)));
    format!("{}/{}", tables(history), fingerprint(&serde_json::json!(ids).to_string()))
}

/// A table that was dropped or replaced since the last look. One that was never seen is an error.
fn find_table_loss(history: &History, notes: &Notes) -> Result<Option<Loss>> {
    let earlier = notes.get(TABLES).filter(|note| note.starts_with(&tables(history)));
    if let Some(missing) = history.tables.iter().find(|table| table.lineage.is_none()) {
        let name = &missing.name;
        if earlier.is_some() {
            return Ok(Some(Loss::new(
                "TableMissing",
                format!("Table {name} was dropped or renamed"),
            )));
        }
        let message = format!("Table {name} does not exist");
        return Err(Error::refused("TableMissing", message, "Correct its name in spec.tables"));
    }
    let is_replaced = earlier.is_some_and(|note| *note != build_tables_note(history));
    Ok(is_replaced.then(|| {
        let subject = match &history.tables[..] {
            [only] => format!("Table {}", only.name),
            _ => "A table in spec.tables".to_owned(),
        };
        let message = format!(
            "{subject} was replaced or truncated, or its capture was interrupted, since the last probe"
        );
        Loss::new("TableReplaced", message)
    }))
}

pub struct SharedLog {
    pub source: Arc<dyn Source>,
    pub backend: Backend,
}

impl SharedLog {
    fn floor<'a>(&self, history: &'a History, notes: &Notes) -> Result<&'a str> {
        let floor = match &history.floor {
            // Cleanup raises every table's floor. One that alone is high has just joined the capture,
            // unless the offset was once past them all: then its capture was restarted.
            Floor::ByTable(floors)
                if self.backend == Backend::MssqlCdc
                    && notes.get(PASSED) != Some(&tables(history)) =>
            {
                floors.values().min_by_key(|floor| floor.order)
            }
            floor => floor.position(),
        };
        floor.map(|floor| &*floor.text).ok_or_else(|| {
            let remedy = "Check spec.tables, and that every part of the source can be reached";
            Error::refused("FloorUnknown", "The start of the source's log cannot be seen", remedy)
        })
    }
}

#[async_trait]
impl Guarded for SharedLog {
    async fn preflight(&self) -> Result<Vec<Finding>> {
        let history = self.source.history().await?;
        find_table_loss(&history, &Notes::new())?;
        self.floor(&history, &Notes::new())?;
        self.source.head(None).await?;
        Ok(history.limits.warnings)
    }

    async fn look(&self, offset: Option<&str>, notes: &Notes) -> Result<Sighting> {
        let offset = offset.ok_or_else(|| {
            Error::refused("OffsetUnknown", "This source keeps no offset for its readers", "")
        })?;
        let earlier_entry =
            notes.get(ENTRY).and_then(|note| serde_json::from_str::<Position>(note).ok());
        let history = self.source.history().await?;
        let head = self.source.head(earlier_entry.as_ref()).await?;
        let table_loss = find_table_loss(&history, notes)?;
        let mut sighting = match self.floor(&history, notes) {
            Ok(floor) => foreign::sight(self.backend, offset, floor, &head.position.text)?,
            // A dropped table has no floor.
            Err(_) if table_loss.is_some() => Sighting {
                committed: foreign::forms(self.backend, offset)?.into_iter().next(),
                ..Sighting::default()
            },
            Err(error) => return Err(error),
        };
        sighting.loss = sighting.loss.or(head.forked).or(table_loss);
        let needed = foreign::position(self.backend, offset)?;
        let has_passed = self.backend == Backend::MssqlCdc
            && history.floor.position().is_some_and(|highest| {
                foreign::sight(self.backend, offset, &highest.text, &head.position.text)
                    .is_ok_and(|it| it.loss.is_none())
            });
        let mut notes = Notes::from([(TABLES.to_owned(), build_tables_note(&history))]);
        notes.extend(has_passed.then(|| (PASSED.to_owned(), tables(&history))));
        // SQL Server's recovery fork changes with a restore, which reuses LSNs, and with nothing else.
        let identity = match self.backend {
            Backend::MssqlCdc | Backend::MssqlChangeTracking => {
                format!("{}/{}", history.identity, head.position.branch)
            }
            _ => history.identity,
        };
        let (own_limits, entry) = match sighting.loss {
            Some(_) => (None, None),
            None => futures::try_join!(
                self.source.limits_at(&needed),
                self.source.find_log_entry(needed.order)
            )?,
        };
        if let Some(entry) = &entry {
            let note = serde_json::to_string(&entry.position).expect("it has only text keys");
            notes.insert(ENTRY.to_owned(), note);
        }
        let age = entry.and_then(|entry| entry.age);
        let mut limits = own_limits.unwrap_or(history.limits);
        limits.stalled = limits.stalled.or(sighting.limits.stalled.clone());
        Ok(Sighting {
            identity,
            lag: sighting.lag.or(age).or(foreign::age_of(offset, Timestamp::now())),
            bytes_written: head.bytes_written,
            limits,
            notes,
            ..sighting
        })
    }
}
