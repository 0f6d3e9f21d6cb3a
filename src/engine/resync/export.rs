//! A plan from exported rows, for review before anyone has the source's credentials.
//!
//! The tables are as the sink last knew them. The export only yields counts and bounds: no row of it
//! is ever written, since execution reads the live source.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use super::headroom::RateEvidence;
use super::json_rows::JsonRows;
use super::plan::{Basis, Plan, Ticket};
use crate::engine::Pipeline;
use crate::engine::compare::{Buckets, Comparison, TableCounts, join};
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Rows, Table};
use crate::names;
use crate::state::State;

/// The checkpoint of a running stream is recent, and its drift must not be taken for a high rate.
const MIN_EXPORT_AGE: Duration = Duration::from_mins(1);

#[derive(Debug, Clone)]
pub struct Export {
    /// None: the stream's only table, or the only one that is marked stale.
    pub table: Option<String>,
    pub file: PathBuf,
}

impl Pipeline {
    /// Opens no connection to the source, and changes nothing in the sink.
    pub async fn plan_from_exports(
        &self,
        exports: &[Export],
        max_rows: Option<u64>,
    ) -> Result<(Plan, Comparison)> {
        let sink = self.connect.sink(&self.config).await?;
        let state = sink.load().await?.current().ok_or_else(|| {
            Error::refused(
                crate::api::pod::NOT_STARTED,
                "The sink has no checkpoint for this stream, so its columns and keys are not known",
                "Plan from the live source",
            )
        })?;
        let streamed = self.config.tables.iter().filter(|table| !table.hold);
        let names: BTreeSet<_> = streamed.flat_map(|table| meant(&state, &table.name)).collect();
        let all = names.into_iter().map(|name| recall(&state, name)).collect::<Result<Vec<_>>>()?;
        let (mut comparison, mut warnings) = (Comparison::default(), Vec::new());
        for export in exports {
            let table = export.choose(&state, &all)?;
            if comparison.tables.iter().any(|compared| compared.table.name == table.name) {
                let message = format!("There are two exports of {}", table.name);
                return Err(Error::refused("BadExport", message, "Join them into one file"));
            }
            let (sender, pieces) = mpsc::channel(1);
            let compared = comparison.add(table.clone(), pieces.boxed(), sink.scan(table.clone()));
            warnings.extend(futures::try_join!(export.read(table, sender), compared)?.0);
        }
        warnings.extend(comparison.counts().iter().filter_map(mostly_changed));
        let is_compared =
            |table: &&Arc<Table>| comparison.tables.iter().any(|it| it.table == **table);
        if all.iter().filter(is_compared).count() < all.len() {
            warnings.push(
                "This plan leaves out some of the stream's tables. If the source has lost the whole \
                 log, execution will refuse it"
                    .to_owned(),
            );
        }
        // With no source to sample, the differences since the checkpoint are all that shows a rate.
        let started_at = failpoint::read_clock();
        let age = Duration::try_from(started_at.duration_since(state.as_of)).unwrap_or_default();
        let gap_age = Some(age.max(MIN_EXPORT_AGE));
        let evidence = RateEvidence { started_at, sample: None, gap_age };
        let ticket =
            Ticket::new(Basis::Export, &comparison, evidence, self.config.headroom_rows, max_rows)?;
        let get_target_name = |table: &Table| sink.target_name(table);
        let digest = ticket.digest_of(
            &self.config.id,
            Some(&state),
            &state.source,
            &all,
            get_target_name,
            (),
        )?;
        let plan = Plan {
            source_identity: state.source.clone(),
            committed_offset: state.committed().map(|position| position.text.clone()),
            exports: exports.iter().map(|export| export.file.display().to_string()).collect(),
            ..self.draft(&ticket, digest, &all, &comparison, &*sink, warnings).await
        };
        Ok((plan, comparison))
    }
}

/// The checkpoint's tables that `wanted` may name. Only a source knows its rules for names, so this
/// takes the closest spelling that fits any.
fn meant<'a>(state: &'a State, wanted: &str) -> Vec<&'a String> {
    let bare = |name: &str| name.replace(['"', '`', '[', ']'], "");
    let spellings: [&dyn Fn(&str) -> String; 3] =
        [&|name| name.to_owned(), &bare, &|name| bare(name).to_lowercase()];
    let mut found = spellings.into_iter().map(|spell| {
        let wanted = spell(wanted);
        let fits = |name: String| name == wanted || name.ends_with(&format!(".{wanted}"));
        state.tables.keys().filter(|name| fits(spell(name))).collect::<Vec<_>>()
    });
    found.find(|names| !names.is_empty()).unwrap_or_default()
}

fn recall(state: &State, name: &str) -> Result<Arc<Table>> {
    let known = &state.tables[name];
    // Not every sink's targets are SQL names.
    let (schema, bare_name) = names::split(&known.target).or_else(|_| names::split(name))?;
    Ok(Arc::new(Table {
        name: name.to_owned(),
        schema: schema.map(|part| part.text).unwrap_or_default(),
        bare_name: bare_name.text,
        target: Some(known.target.clone()),
        estimated_rows: None,
        shape: known.shape.clone(),
    }))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn mostly_changed(counts: &TableCounts) -> Option<String> {
    let shared = counts.source_rows - counts.differences.missing_in_target;
    (counts.differences.value_mismatch > shared / 2).then(|| {
        format!(
            "Most rows of {} count as changed. If the export prints a column otherwise than the \
             target holds it, the bounds are wider than they need be",
            counts.name
        )
    })
}

impl Export {
    fn choose(&self, state: &State, all: &[Arc<Table>]) -> Result<Arc<Table>> {
        let Some(wanted) = &self.table else {
            let stale = all.iter().filter(|table| state.tables[&table.name].loss().is_some());
            return only(all.iter()).or(only(stale)).cloned().ok_or_else(|| {
                let message = format!("It is not clear which table {} holds", self.file.display());
                Error::refused(
                    "TableUnknown",
                    message,
                    "Put `--table NAME` before each `--rows-json`",
                )
            });
        };
        let names = meant(state, wanted);
        only(all.iter().filter(|table| names.contains(&&table.name))).cloned().ok_or_else(|| {
            let message =
                format!("{wanted} is not one table that the stream has copied, or it is held");
            Error::refused("TableUnknown", message, "Name it with its schema")
        })
    }

    /// Sends the rows, and returns a warning about them if there is one.
    async fn read(
        &self,
        table: Arc<Table>,
        mut sender: mpsc::Sender<Result<Rows>>,
    ) -> Result<Option<String>> {
        let file = self.file.display();
        let bad = |fault: String| {
            let message = format!("{file} cannot be read as the rows of {}: {fault}", table.name);
            let remedy = "Export the whole table, as JSON Lines or as one JSON array, with an object for each row that has the columns' names";
            Error::refused("BadExport", message, remedy)
        };
        let input = File::open(&self.file).map_err(|error| bad(error.to_string()))?;
        let mut rows = JsonRows::new(input, table.clone()).map_err(bad)?;
        let (mut keys, mut same_keys) = (Buckets::default(), Buckets::default());
        while let Some(piece) = rows.next_piece().map_err(bad)? {
            for key in table.keys_of(piece.iter()).iter() {
                keys.push(key, 0).and(same_keys.push(key, 0))?;
            }
            // A comparison that has stopped listening reports why.
            let _ = sender.send(Ok(piece)).await;
        }
        // Joined with themselves, only repeated keys are left without a partner.
        join(keys, same_keys, |key, partner, _| match partner {
            Some(_) => Ok(true),
            None => Err(Error {
                key: Some(table.show_key(key).to_string()),
                ..bad("two rows have the same key".to_owned())
            }),
        })
        .await?;
        let unseen = table.columns().iter().zip(&rows.seen).filter(|(_, seen)| !**seen);
        let unseen: Vec<_> = unseen.map(|(column, _)| column.name.as_str()).collect();
        Ok((rows.count > 0 && !unseen.is_empty())
            .then(|| format!("No row in {file} has {}, so NULL was assumed", unseen.join(", "))))
    }
}
