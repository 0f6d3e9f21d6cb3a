//! Writes rows whose values other rows still hold under a unique index of the target.
//!
//! During a repair or a replay the target's rows are from different moments, so two can need one
//! value although the source never had it twice. All such rows are then read from the source together
//! and written in one step. Rows that conflict even so are duplicates, which the sink refuses.

use futures::TryStreamExt;
use hashbrown::HashSet;

use super::compare::{Digest, digest};
use super::copy::only_keys;
use super::writer::Writer;
use crate::error::Result;
use crate::model::{Change, Delta, Op, Rows};
use crate::sink::Write;
use crate::state::STILL_READING;

/// The most memory for the rows that are added to one write.
const MAX_ADDED_BYTES: usize = 16 << 20;

/// The keys of the rows that must be written together.
#[derive(Default)]
struct KeyGroup {
    keys: Rows,
    digests: HashSet<Digest>,
}

impl KeyGroup {
    /// Returns those of `keys` that were not in the group.
    fn add_keys(&mut self, keys: &Rows) -> Rows {
        let added: Rows = keys.iter().filter(|&key| self.digests.insert(digest(key))).collect();
        added.iter().for_each(|key| self.keys.push(key));
        added
    }
}

impl Writer {
    pub(super) async fn write_resolving_conflicts(&mut self, writes: &[Write<'_>]) -> Result<()> {
        if !writes.iter().any(|write| write.replaying) {
            return self.sink.write(writes).await;
        }
        let mut replacements = Vec::new();
        for write in writes {
            replacements.push(self.resolve_conflicts(write).await?);
        }
        let resolved = writes.iter().zip(&replacements).map(|(write, replacement)| Write {
            delta: replacement.as_ref().unwrap_or(write.delta),
            ..*write
        });
        self.sink.write(&resolved.collect::<Vec<_>>()).await
    }

    /// The delta to write in place of that of `write`. None: nothing conflicts, or too much does.
    async fn resolve_conflicts(&mut self, write: &Write<'_>) -> Result<Option<Delta>> {
        let name = &write.table.name;
        // A shard's state is not the stream's, which is in replay for as long as shards write.
        let replay_until = if self.stripe.is_some() {
            STILL_READING
        } else {
            self.state.tables[name].replay_until
        };
        if !write.replaying || replay_until == 0 {
            return Ok(None);
        }
        let mut conflicting = self.sink.find_conflicting_keys(write).await?;
        if conflicting.is_empty() {
            return Ok(None);
        }
        let mut group = KeyGroup::default();
        group.add_keys(&write.table.keys_of(write.delta.rows.iter()));
        let mut added_bytes = 0;
        let current = loop {
            // The current values of the rows in the way may be held by further rows.
            let mut added = group.add_keys(&conflicting);
            while !added.is_empty() {
                let delta = self.read_current_rows(write, &added).await?;
                added_bytes += delta.size();
                if added_bytes > MAX_ADDED_BYTES {
                    return Ok(None);
                }
                let further =
                    self.sink.find_conflicting_keys(&Write { delta: &delta, ..*write }).await?;
                added = group.add_keys(&further);
            }
            // The source may have changed between those reads.
            let delta = self.read_current_rows(write, &group.keys).await?;
            conflicting =
                self.sink.find_conflicting_keys(&Write { delta: &delta, ..*write }).await?;
            if conflicting.is_empty() {
                break delta;
            }
        };
        tracing::info!(
            table = name,
            rows = current.len(),
            "writing rows together that conflict under a unique index"
        );
        if replay_until != STILL_READING {
            let order = self.source.barrier().await?.order;
            self.table(name).replay_until = order.max(replay_until);
            self.unsaved = true;
        }
        Ok(Some(current))
    }

    /// The source's row for each of `keys`, or a delete where it has none.
    async fn read_current_rows(&mut self, write: &Write<'_>, keys: &Rows) -> Result<Delta> {
        let table = write.table;
        let cursor = write.delta.changes.last().map(|change| change.cursor).unwrap_or_default();
        let mut rows = Rows::default();
        let mut pieces = self.source.fetch(table, keys).await?;
        while let Some(piece) = pieces.try_next().await? {
            rows.append(only_keys(table, piece, keys));
        }
        let found: HashSet<_> = table.keys_of(rows.iter()).iter().map(digest).collect();
        let deleted: Rows = keys.iter().filter(|&key| !found.contains(&digest(key))).collect();
        let mut delta = Delta::uniform(Op::Repair, cursor, rows);
        for row in table.rows_of_keys(&deleted).iter() {
            delta.push(Change { op: Op::Purge, cursor }, row);
        }
        Ok(delta)
    }
}
