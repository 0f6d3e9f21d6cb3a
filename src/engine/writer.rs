//! The one writer of a stream, and the one applier of copies, changes and repairs.
//!
//! Rows go to the sink before the checkpoint that covers them, and the source hears of a position
//! only after that. A crash therefore repeats reading, never writing: where rows can be durable
//! ahead of the checkpoint, the sink says how far they got, and those changes are passed over.
//! Where it cannot say, its target is torn, and the log is replayed over it as over newer rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::omitted::Filler;
use super::survey::{Survey, require_free};
use super::{Ends, Pipeline};
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Alteration, Batch, Cursor, Delta, Op, Rows, Table, Version};
use crate::sink::{Records, Sink, Write, fenced};
use crate::source::Source;
use crate::state::{Fence, LedgerEntry, STILL_READING, State, Stored, TableState};

pub struct Writer {
    pub source: Arc<dyn Source>,
    pub sink: Box<dyn Sink>,
    pub state: State,
    /// Of a shard: its index, and how many there are.
    pub stripe: Option<(u32, u32)>,
    /// The highest version in each prepared target, where the sink knows one.
    highest: HashMap<String, Version>,
    /// The state has changed since it was last saved.
    pub(super) unsaved: bool,
    /// Keys that a scan of the target may not see yet, and that a later piece may spell anew. Only the
    /// first piece since a commit can hold such keys, as the others are all of one poll.
    pub(super) uncommitted_keys: HashMap<String, Rows>,
}

impl Pipeline {
    pub(super) fn require_ownership(&self, stored: &Stored) -> Result<()> {
        match &stored.fence {
            Some(fence)
                if self.has_held_fence.load(Ordering::Relaxed) && fence.holder != self.holder =>
            {
                Err(fenced())
            }
            Some(fence)
                if fence.owner != self.owner.name
                    && stored.state.is_some()
                    && !self.owner.take_over =>
            {
                Err(Error::refused(
                    "OwnedElsewhere",
                    format!("The stream {} is owned by {}", self.config.id, fence.owner),
                    "Stop it there, then take it over: `--take-over` on the command line, or the annotation tidemark.dev/take-over in a cluster",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Returns what the sink holds now that nobody else can change it.
    pub(super) async fn take_fence(&self, sink: &mut dyn Sink, seen: &Stored) -> Result<Stored> {
        let stored = self.raise_fence(sink, seen).await?;
        if let Some(state) = stored.state.as_ref().filter(|state| state.shards > 0) {
            self.dismiss_writers(state.shards).await?;
        }
        Ok(stored)
    }

    pub(super) async fn raise_fence(&self, sink: &mut dyn Sink, seen: &Stored) -> Result<Stored> {
        self.require_ownership(seen)?;
        let token = seen.fence.as_ref().map_or(1, |fence| fence.token + 1);
        let fence = Fence { token, holder: self.holder, owner: self.owner.name.clone() };
        sink.take_fence(seen.fence.as_ref(), &fence).await?;
        self.has_held_fence.store(true, Ordering::Relaxed);
        let stored = sink.load().await?;
        if stored.fence == Some(fence) { Ok(stored) } else { Err(fenced()) }
    }

    /// The survey comes back as it stands under the fence.
    pub(super) async fn become_writer(
        &self,
        mut ends: Ends,
        mut survey: Survey,
    ) -> Result<(Writer, Survey)> {
        let stored = self.take_fence(&mut *ends.sink, &survey.stored).await?;
        if (&stored.state, &stored.checkpoint) != (&survey.stored.state, &survey.stored.checkpoint)
        {
            survey = self.survey(&ends).await?;
        }
        let mut state = survey
            .state()
            .cloned()
            .unwrap_or_else(|| State::new(survey.evidence.history.identity.clone()));
        state.source_instance.get_or_insert_with(|| ends.source.instance().to_owned());
        ends.source.end_stale_sessions(&state.id).await?;
        ends.source.set_sink_identity(self.identify_sink(&*ends.sink, Some(&state)));
        Ok((Writer::new(ends, State { shards: 0, ..state }), survey))
    }
}

impl Writer {
    pub(super) fn new(Ends { source, sink }: Ends, state: State) -> Self {
        let (highest, uncommitted_keys) = Default::default();
        Self { source, sink, state, stripe: None, highest, unsaved: false, uncommitted_keys }
    }

    pub fn table(&mut self, name: &str) -> &mut TableState {
        self.state.tables.get_mut(name).expect("a table is in the state before it is written")
    }

    pub async fn prepare(&mut self, table: &Table, alterations: &[Alteration]) -> Result<()> {
        let highest = self.sink.prepare(table, alterations).await?;
        self.highest.extend(highest.map(|version| (table.name.clone(), version)));
        if self.sink.is_torn(table) {
            self.table(&table.name).replay_until = STILL_READING;
        }
        Ok(())
    }

    /// Whether the target has rows of a generation that the state does not know.
    pub fn is_ahead(&self, name: &str) -> bool {
        self.highest
            .get(name)
            .is_some_and(|version| version.generation() > self.state.tables[name].generation)
    }

    fn highest_in_generation(&self, name: &str) -> Option<Cursor> {
        self.highest
            .get(name)
            .filter(|version| version.generation() == self.state.tables[name].generation)
            .map(|version| version.cursor())
    }

    pub fn written(&self, name: &str) -> Option<Cursor> {
        self.state.tables[name].written.max(self.highest_in_generation(name))
    }

    /// Makes rows read from the table win over all that the target has. Save the state before writing any.
    pub fn begin_generation(&mut self, name: &str) -> Result<()> {
        let (written, highest) =
            (self.written(name), self.highest.get(name).map_or(0, |version| version.generation()));
        let table = self.table(name);
        table.generation = table.generation.max(highest).checked_add(1).ok_or_else(|| {
            Error::refused(
                "GenerationsSpent",
                format!("The target of {name} has been resynced 65,535 times"),
                "Give the table another `target`",
            )
        })?;
        table.written = written;
        table.replay_until = STILL_READING;
        Ok(())
    }

    /// Writes and commits rows that were read from the table, not from the log.
    pub async fn write_rows(&mut self, table: &Table, op: Op, rows: Rows) -> Result<()> {
        self.add_rows(table, op, rows).await?;
        self.commit_rows().await
    }

    /// As `write_rows`, with the commit left to the caller.
    pub async fn add_rows(&mut self, table: &Table, op: Op, rows: Rows) -> Result<()> {
        let last = self.highest_in_generation(&table.name).unwrap_or_default();
        let cursor = self.stripe.map_or(last.next(), |(shard, of)| last.next_for(shard, of));
        let generation = self.state.tables[&table.name].generation;
        self.highest.insert(table.name.clone(), Version::new(generation, cursor));
        let delta = Delta::uniform(op, cursor, rows);
        self.write(&[Write { table, generation, replaying: true, delta: &delta }]).await
    }

    pub async fn commit_rows(&mut self) -> Result<()> {
        self.commit(Records::default()).await
    }

    /// Commits if the batch ends on a commit of the source.
    pub async fn apply(&mut self, tables: &[Arc<Table>], batch: Batch) -> Result<()> {
        let mut whole = Vec::new();
        for (index, mut delta) in batch.deltas {
            let table = &*tables[index];
            if let Some(written) = self.written(&table.name).filter(|&written| {
                delta.changes.first().is_some_and(|first| first.cursor <= written)
            }) {
                // A truncate may have been cut short, and does no harm twice.
                delta = delta
                    .iter()
                    .filter(|(change, _)| {
                        change.cursor > written
                            || change.cursor == written && change.op == Op::Truncate
                    })
                    .collect();
            }
            if !delta.is_empty() && self.source.respells_keys(table) {
                delta = self.delete_other_spellings(table, delta).await?;
                let keys = || table.keys_of(delta.rows.iter());
                self.uncommitted_keys.entry(table.name.clone()).or_insert_with(keys);
            }
            if !delta.rows.iter().all(|row| row.is_whole()) {
                self.fill_and_write(table, &delta).await?;
            } else if !delta.is_empty() {
                whole.push((table, delta));
            }
        }
        let writes: Vec<_> =
            whole.iter().map(|(table, delta)| self.write_of(table, delta)).collect();
        if !writes.is_empty() {
            self.write(&writes).await?;
        }
        let Some(checkpoint) = &batch.end else { return Ok(()) };
        self.uncommitted_keys.clear();
        self.state.advance(checkpoint);
        if self.unsaved {
            self.save().await
        } else {
            self.commit(Records { checkpoint: Some(checkpoint), ..Records::default() }).await
        }
    }

    fn write_of<'a>(&self, table: &'a Table, delta: &'a Delta) -> Write<'a> {
        let state = &self.state.tables[&table.name];
        let replaying =
            delta.changes.first().is_some_and(|first| first.cursor.order() < state.replay_until);
        Write { table, generation: state.generation, replaying, delta }
    }

    async fn fill_and_write(&mut self, table: &Table, delta: &Delta) -> Result<()> {
        let mut filler = Filler::new(table, delta);
        while let Some(filled) = filler
            .next(&*self.source, &mut *self.sink, self.state.tables[&table.name].replay_until)
            .await?
        {
            if filled.took_newer_values {
                self.table(&table.name).replay_until = self.source.barrier().await?.order;
                self.unsaved = true;
            }
            self.write(&[self.write_of(table, &filled.delta)]).await?;
        }
        Ok(())
    }

    async fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        failpoint::pass("before-write");
        self.write_resolving_conflicts(writes).await?;
        failpoint::pass("after-write");
        Ok(())
    }

    async fn commit(&mut self, records: Records<'_>) -> Result<()> {
        commit(&mut *self.sink, records).await
    }

    pub async fn save(&mut self) -> Result<()> {
        self.save_with(None).await
    }

    pub async fn save_with(&mut self, ledger: Option<&LedgerEntry>) -> Result<()> {
        self.unsaved = false;
        commit(&mut *self.sink, Records { checkpoint: None, state: Some(&self.state), ledger })
            .await
    }

    /// Saves, and then looks for another stream that claimed one of the new targets at the same moment.
    pub async fn save_claiming(&mut self, new: &[String]) -> Result<()> {
        self.save().await?;
        let neighbours = if new.is_empty() { Vec::new() } else { self.sink.neighbours().await? };
        let Err(taken) = new
            .iter()
            .try_for_each(|name| require_free(&self.state.tables[name].target, &neighbours))
        else {
            return Ok(());
        };
        self.state.tables.retain(|name, _| !new.contains(name));
        self.state.resync.take_if(|resync| new.iter().any(|name| resync.tables.contains(name)));
        self.save().await.and(Err(taken))
    }
}

pub async fn commit(sink: &mut dyn Sink, records: Records<'_>) -> Result<()> {
    failpoint::pass("before-checkpoint");
    sink.commit(records).await?;
    failpoint::pass("after-checkpoint");
    Ok(())
}
