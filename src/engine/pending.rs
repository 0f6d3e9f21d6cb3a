//! Pending verifications: a table is compared by value after any change, in the source or in its
//! target, that is not proved harmless.
//!
//! The comparison runs once the log is applied past the change. It is stored in the same state as
//! the new fingerprints, so a crash cannot lose it. A transaction that was open at the change can
//! still commit rows as they were before it, so the comparison is repeated once those have ended.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::compare::Comparison;
use super::schema::{Evolution, evolve, rewritten};
use super::survey::Survey;
use super::verify::unexplained;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::model::Table;
use crate::source::{Source, Subscription};
use crate::state::{DeferredVerification, Doubt, Loss, STILL_READING, State, TableState};

/// Most transactions end within this time, which spares the table a second comparison.
const OPEN_WRITER_TIMEOUT: Duration = Duration::from_secs(1);
const OPEN_WRITER_POLL_INTERVAL: Duration = Duration::from_millis(20);
const TARGET_DIFFERS: &str = "TargetDiffers";

/// Why the log may not explain the target of `evolution.table`: the gap's cause if rows differ.
pub fn find_verification_cause(
    state: &State,
    evolution: &Evolution,
    survey: &Survey,
    source: &dyn Source,
) -> Option<Loss> {
    let Evolution { table, new_parts, .. } = evolution;
    let name = &table.name;
    let known = &state.tables[name];
    if evolution.needs_verifying {
        return Some(describe_source_change(known, table));
    }
    if is_altered_before_markers(known, table) {
        return Some(rewritten(name));
    }
    if survey.has_changed_target(known) {
        return Some(describe_target_change(name, &known.target));
    }
    let position = known.position.as_ref()?;
    // Rows that were read from the table are newer than its position.
    let has_newer_rows = position.order < known.replay_until;
    // The reader proves only the position that it starts from.
    let is_past_reader = state.needed().is_some_and(|start| start.order < position.order);
    let is_new_branch = position.branch != survey.evidence.head.position.branch;
    let gained_column = table.shape.last_column_id > known.shape.last_column_id;
    if has_newer_rows && is_new_branch
        || (has_newer_rows || is_past_reader) && state.has_other_instance(source.instance())
    {
        Some(describe_unexplained_target(name, "a restart, failover or restore"))
    } else if has_newer_rows && gained_column && !new_parts.is_empty() {
        Some(describe_unexplained_target(name, "a new partition with a new column"))
    } else {
        None
    }
}

/// A state that was stored before there were markers cannot prove any change harmless.
fn is_altered_before_markers(known: &TableState, table: &Table) -> bool {
    let (was, is) = (&known.shape, &table.shape);
    known.target_fingerprint.is_none()
        && was.lineage.markers.len() < is.lineage.markers.len()
        && (was.lineage.storage != is.lineage.storage
            || was.lineage.definition != is.lineage.definition
            || was.last_column_id != is.last_column_id)
}

fn describe_source_change(known: &TableState, table: &Table) -> Loss {
    let mut loss = rewritten(&table.name);
    let changed = known.shape.lineage.list_changed_markers(&table.shape.lineage);
    if !changed.is_empty() {
        loss.message += &format!(" (changed: {})", changed[..changed.len().min(5)].join(", "));
    }
    loss
}

pub fn describe_target_change(name: &str, target: &str) -> Loss {
    let message = format!(
        "The target {target} was replaced, altered or lost rows, and differs from table {name}"
    );
    Loss::new("TargetChanged", message)
}

pub fn describe_unexplained_target(name: &str, cause: &str) -> Loss {
    let message = format!("After {cause}, the source's log does not explain the target of {name}");
    Loss::new(TARGET_DIFFERS, message)
}

/// Why a probe cannot call the stream healthy: the first table that is refused, or not yet verified.
pub fn find_unverified_table(survey: &Survey, source: &dyn Source) -> Option<Error> {
    let state = survey.state()?;
    survey.tables.iter().find_map(|found| {
        let found = match found {
            Ok(found) => found,
            Err(refusal) => return Some(refusal.clone()),
        };
        let known = state.tables.get(&found.name).filter(|_| !state.in_resync(&found.name))?;
        let mut evolution = evolve(known, found, |from, to| source.widens(from, to));
        evolution.needs_verifying &=
            !source.is_routine_change(&known.shape.lineage, &found.shape.lineage);
        let is_pending = known.doubt.is_some()
            || evolution.loss.is_some()
            || find_verification_cause(state, &evolution, survey, source).is_some();
        let remedy = if is_pending {
            "Run the stream: its worker compares the table by value, and reports a gap if rows differ"
                .to_owned()
        } else {
            let open_writers = &known.deferred_verification.as_ref()?.open_writers;
            format!(
                "Run the stream: its worker compares the table again once these source transactions have ended: {}",
                Vec::from_iter(open_writers.iter().take(5).cloned()).join(", ")
            )
        };
        let message = format!(
            "Table {} or its target changed in a way that the log may not explain, and is not verified yet",
            found.name
        );
        Some(Error::refused("VerificationPending", message, remedy))
    })
}

impl Writer {
    /// Schedules a comparison of each table in `causes`, and of each of `tables` whose deferred
    /// verification has no open transaction left.
    pub(super) async fn schedule_verifications(
        &mut self,
        tables: &[Arc<Table>],
        mut causes: Vec<(String, Loss)>,
    ) -> Result<()> {
        let changed: Vec<_> = causes.iter().map(|(name, _)| name.clone()).collect();
        for name in self.list_resumable_verifications(tables).await? {
            let deferred = self.table(&name).deferred_verification.take();
            causes.extend(deferred.map(|deferred| (name, deferred.loss)));
        }
        if causes.is_empty() {
            return Ok(());
        }
        let changed_tables: Vec<_> =
            tables.iter().filter(|table| changed.contains(&table.name)).cloned().collect();
        let open_writers = self.wait_for_open_writers(&changed_tables).await?;
        let after = self.source.barrier().await?.order;
        for (name, loss) in causes {
            let table = self.table(&name);
            let loss = table.doubt.take().map_or(loss, |earlier| earlier.loss);
            if !open_writers.is_empty() && changed.contains(&name) {
                // An earlier list's transactions are in this one, if they are still open.
                table.deferred_verification = Some(DeferredVerification {
                    open_writers: open_writers.clone(),
                    loss: loss.clone(),
                });
            }
            table.doubt = Some(Doubt { after, loss });
            table.replay_until = STILL_READING;
        }
        Ok(())
    }

    /// A table that is rewritten can look empty to an older read. So it is compared if that happened
    /// during its snapshot, although the rewrite changed no value.
    pub(super) async fn verify_rewritten_snapshots(&mut self, copied: &[Arc<Table>]) -> Result<()> {
        if copied.iter().all(|table| table.shape.lineage.storage.is_empty()) {
            return Ok(());
        }
        let mut causes = Vec::new();
        for found in self.source.describe().await?.into_iter().flatten() {
            let is_rewritten = |table: &Arc<Table>| {
                table.name == found.name
                    && table.shape.lineage.storage != found.shape.lineage.storage
            };
            if copied.iter().any(is_rewritten) {
                let loss =
                    describe_unexplained_target(&found.name, "a rewrite during its snapshot");
                causes.push((found.name, loss));
            }
        }
        self.schedule_verifications(copied, causes).await
    }

    /// The transactions that have written to `tables` by now, and are still open after a short wait.
    async fn wait_for_open_writers(&self, tables: &[Arc<Table>]) -> Result<BTreeSet<String>> {
        let deadline = Instant::now() + OPEN_WRITER_TIMEOUT;
        let mut open_writers = self.source.list_open_writers(tables).await?;
        while !open_writers.is_empty() && Instant::now() < deadline {
            tokio::time::sleep(OPEN_WRITER_POLL_INTERVAL).await;
            open_writers = &open_writers & &self.source.list_open_writers(tables).await?;
        }
        Ok(open_writers)
    }

    /// The names of those of `tables` whose deferred verification has no open transaction left.
    async fn list_resumable_verifications(&self, tables: &[Arc<Table>]) -> Result<Vec<String>> {
        let get_deferred =
            |table: &Table| self.state.tables[&table.name].deferred_verification.as_ref();
        let mut waiting: Vec<_> =
            tables.iter().filter(|table| get_deferred(table).is_some()).cloned().collect();
        if !waiting.is_empty() {
            let open_writers = self.source.list_open_writers(&waiting).await?;
            waiting.retain(|table| {
                get_deferred(table)
                    .is_some_and(|deferred| deferred.open_writers.is_disjoint(&open_writers))
            });
        }
        Ok(waiting.iter().map(|table| table.name.clone()).collect())
    }

    /// Whether a new session would schedule a comparison of one of `tables`, for a cause that the
    /// source's catalog does not show.
    pub(super) async fn needs_verification(&self, tables: &[Arc<Table>]) -> Result<bool> {
        let states: Vec<_> = tables.iter().map(|table| &self.state.tables[&table.name]).collect();
        let targets: Vec<_> = states.iter().map(|table| table.target.as_str()).collect();
        let fingerprints = self.sink.fingerprint_targets(&targets).await?;
        let has_changed = |table: &&TableState| {
            table.target_fingerprint.as_ref() != fingerprints.get(&table.target)
        };
        Ok(states.iter().any(has_changed)
            || !self.list_resumable_verifications(tables).await?.is_empty())
    }

    /// Call it before preparing targets, which can give a changed one its old fingerprint again.
    pub(super) async fn record_changed_targets(&mut self, survey: &Survey) -> Result<()> {
        let mut has_changed = false;
        for (name, table) in &mut self.state.tables {
            if survey.has_changed_target(table) && !survey.evidence.held.contains(name) {
                has_changed |=
                    table.target_fingerprint.replace(String::new()) != Some(String::new());
            }
        }
        if has_changed { self.save().await } else { Ok(()) }
    }

    /// Stores the target fingerprints of `tables`. Those in `altered` may have been changed by
    /// this writer since the survey; reading the others again could absorb someone else's change.
    pub(super) async fn record_target_fingerprints(
        &mut self,
        survey: &Survey,
        tables: &[Arc<Table>],
        altered: &BTreeSet<String>,
    ) -> Result<()> {
        let targets: Vec<_> =
            altered.iter().map(|name| self.state.tables[name].target.as_str()).collect();
        let current = if targets.is_empty() {
            Default::default()
        } else {
            self.sink.fingerprint_targets(&targets).await?
        };
        for table in tables {
            let fingerprints =
                if altered.contains(&table.name) { &current } else { &survey.target_fingerprints };
            let state = self.table(&table.name);
            state.target_fingerprint = fingerprints.get(&state.target).cloned();
        }
        Ok(())
    }

    /// Compares the table, which has a gap afterwards if the log does not explain its differences.
    pub(super) async fn run_pending_verification(&mut self, table: &Arc<Table>) -> Result<()> {
        let state = self.table(&table.name);
        let Some((doubt, position)) = state.doubt.take().zip(state.position.clone()) else {
            return Ok(());
        };
        tracing::info!(table = table.name, "the log may not tell all; comparing");
        let tables = vec![Subscription { table: table.clone(), from: position.order }];
        let (source, written) = (&*self.source, self.written(&table.name));
        let found = Comparison::of(source, &*self.sink, std::slice::from_ref(table)).await?;
        if unexplained(source, &found, &self.state.source, &position, tables, written).await? == [0]
        {
            // The comparison counts on omitted values coming from the source, as in a replay.
            self.table(&table.name).replay_until = STILL_READING;
        } else {
            let state = self.table(&table.name);
            let mut loss = doubt.loss;
            if let Some(digest) = &state.accepted_loss {
                loss.message += &format!(
                    ". The differences may be just those that the plan {digest} accepted; accept them again, or repair them"
                );
            }
            state.mark_stale(loss);
        }
        Ok(())
    }
}
