//! Holds changes back for the checkpoint's script, or sends them ahead of it where it must.

use std::sync::Arc;

use futures::TryStreamExt;
use redis::Arg;

use super::RedisSink;
use super::node::take;
use super::pending::{Entry, Pending};
use super::target::{Target, name_of};
use crate::error::Result;
use crate::model::{Alteration, Op};
use crate::sink::Write;
use crate::sink::fold::fold;

/// Past this, what is held is sent before more is taken.
const HELD_BYTES: usize = 8 << 20;
/// Rows that need not land together go in short scripts, so that other clients get their turn.
const SCRIPT_ROWS: usize = 500;
const SCRIPT_BYTES: usize = 512 << 10;
const ROUND_TRIP_BYTES: usize = 2 << 20;

impl RedisSink {
    pub(super) async fn hold_all(&mut self, writes: &[Write<'_>]) -> Result<()> {
        let repeats = writes.iter().any(|write| self.is_holding(name_of(write.table)));
        if repeats || self.held.size() > HELD_BYTES {
            self.send_held().await?;
        }
        for write in writes {
            self.hold(write).await?;
        }
        Ok(())
    }

    async fn hold(&mut self, write: &Write<'_>) -> Result<()> {
        let (target, net) = (self.target(write.table), fold(write));
        if net.truncate {
            self.mark_torn(std::slice::from_ref(&target)).await?;
            self.rewrite(&target, None).await?;
        }
        // What was read from the table is replayed over anyway, and has no checkpoint to wait for.
        let first = write.delta.changes.first().map(|change| change.op);
        let is_from_log = !matches!(first, Some(Op::Snapshot | Op::Repair | Op::Purge));
        let mut at_once = Pending::default();
        let pending = if is_from_log { &mut self.held } else { &mut at_once };
        pending.targets.push(target);
        net.deletes.into_iter().try_for_each(|row| pending.delete(row))?;
        net.upserts.into_iter().chain(net.inserts).try_for_each(|row| pending.put(row))?;
        self.send(at_once).await
    }

    pub(super) fn is_holding(&self, target: &str) -> bool {
        self.held.targets.iter().any(|held| held.name == target)
    }

    pub(super) async fn send_held(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.mark_torn(&held.targets).await?;
        self.send(held).await
    }

    pub(super) async fn send(&mut self, mut pending: Pending) -> Result<()> {
        let entries = std::mem::take(&mut pending.entries);
        let mut placed: Vec<_> =
            entries.into_iter().map(|it| (self.servers.slot(pending.name(&it)), it)).collect();
        placed.sort_by_key(|&(slot, _)| slot);
        self.has_uncounted_rows |= !placed.is_empty();
        let groups = by_script(&placed);
        let (mut scripts, mut sent, mut size) = (Vec::new(), Vec::new(), 0);
        for (place, group) in groups.iter().enumerate() {
            let (slot, entries): (_, Vec<Entry>) =
                (group[0].0, group.iter().map(|&(_, entry)| entry).collect());
            let script = self.slot_script(slot, &pending, &entries, &[]);
            let length =
                |argument| if let Arg::Simple(it) = argument { <[u8]>::len(it) } else { 0 };
            size += script.args_iter().map(length).sum::<usize>();
            scripts.push((slot, script));
            sent.push(entries);
            let is_last = place + 1 == groups.len();
            if is_last {
                pending.free_values();
            }
            if is_last || size > ROUND_TRIP_BYTES {
                let replies = self.servers.send(std::mem::take(&mut scripts)).await?;
                for (entries, reply) in std::mem::take(&mut sent).into_iter().zip(replies) {
                    pending.refusal(&entries, &reply).map_or_else(|| take::<()>(reply), Err)?;
                }
                size = 0;
            }
        }
        Ok(())
    }

    /// Gives each hash the table's present fields. Done twice, it comes to the same.
    pub(super) async fn alter(&mut self, target: &Target, changes: &[Alteration]) -> Result<()> {
        let mut former = Target::new(&self.servers.prefix, &target.table);
        let (mut fills, mut is_needed) = (Vec::new(), false);
        for alteration in changes {
            match alteration {
                Alteration::Rename { from, to } => {
                    let column = target.columns.get(to.as_bytes());
                    former.columns.extend(column.map(|&it| (from.clone().into_bytes(), it)));
                    is_needed = true;
                }
                Alteration::Retire(_) => is_needed = true,
                &Alteration::Add(index) => {
                    let (column, mut text) = (&target.table.columns()[index], Vec::new());
                    let fill = column.fill.as_ref().and_then(|it| column.kind.print(it, &mut text));
                    fills.extend(fill.map(|()| (index, text)));
                }
                Alteration::Create
                | Alteration::KeepRows
                | Alteration::Widen(_)
                | Alteration::Replace { .. } => {}
            }
        }
        if !is_needed && fills.is_empty() {
            return Ok(());
        }
        self.rewrite(&Arc::new(former), Some(&fills)).await
    }

    /// Writes each of the target's hashes again, with these texts where it has none. None: deletes it.
    async fn rewrite(
        &mut self,
        target: &Arc<Target>,
        fills: Option<&[(usize, Vec<u8>)]>,
    ) -> Result<()> {
        let mut pieces = self.servers.scan(target);
        while let Some(hashes) = pieces.try_next().await? {
            let (mut pending, mut texts) = (Pending::default(), Vec::new());
            pending.targets.push(target.clone());
            for hash in hashes.iter() {
                if let Some(fills) = fills {
                    target.unpack(hash.packed, &mut texts)?;
                    fills.iter().for_each(|(column, text)| _ = texts[*column].get_or_insert(text));
                }
                pending.put_texts(hash.name, &texts)?;
            }
            self.send(pending).await?;
        }
        Ok(())
    }
}

/// Cuts entries that are sorted by their slots into short runs of one slot each.
fn by_script(placed: &[(usize, Entry)]) -> Vec<&[(usize, Entry)]> {
    let (mut rows, mut bytes) = (0, 0);
    let runs = placed.chunk_by(|(slot, entry), (next_slot, _)| {
        (rows, bytes) = (rows + 1, bytes + entry.size());
        let goes_on = slot == next_slot && rows < SCRIPT_ROWS && bytes < SCRIPT_BYTES;
        if !goes_on {
            (rows, bytes) = (0, 0);
        }
        goes_on
    });
    runs.collect()
}
