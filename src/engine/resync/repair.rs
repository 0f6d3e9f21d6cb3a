//! Writes the rows that differ, piece by piece, no faster than it is allowed to.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::Instant;

use crate::api::pod::{Bounds, RepairProgress};
use crate::engine::Pipeline;
use crate::engine::compare::{Comparison, Difference};
use crate::engine::copy::{gathered, only_keys};
use crate::engine::shards::Crew;
use crate::engine::sizes::{FEWEST_KEYS_PER_REPAIR, KEYS_PER_FETCH};
use crate::engine::writer::Writer;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Op, Rows, Table};
use crate::progress;
use crate::state::Resync;

/// How many keys a repair may still take, and how fast.
pub(super) struct Throttle {
    allowed: u64,
    rate: Option<u64>,
    due: Instant,
    bar: indicatif::ProgressBar,
}

impl Throttle {
    pub fn new(allowed: u64, found: u64, rows_per_second: Option<u64>) -> Self {
        let bar = progress::bar("repairing".to_owned(), Some(allowed.min(found)));
        Self { allowed, rate: rows_per_second.map(|rate| rate.max(1)), due: Instant::now(), bar }
    }

    /// A crash wastes what was counted and not written, so a piece is a small part of the headroom.
    fn piece(&self, bound: u64, writers: usize) -> u64 {
        let piece =
            (bound / 50).clamp(FEWEST_KEYS_PER_REPAIR as u64, (KEYS_PER_FETCH * writers) as u64);
        self.rate.into_iter().fold(piece.min(self.allowed), u64::min)
    }

    async fn take(&mut self, count: u64) {
        if let Some(rate) = self.rate {
            tokio::time::sleep_until(self.due).await;
            // From now, so that a slow piece earns no burst.
            self.due = Instant::now() + Duration::from_secs_f64(count as f64 / rate as f64);
        }
        self.allowed -= count;
        self.bar.inc(count);
    }
}

impl Resync {
    /// The approved bounds, with their growth up to now.
    pub(super) fn compute_current_bounds(&self) -> Bounds {
        self.bounds_growth.map_or(self.bounds, |growth| {
            growth.compute_bounds(self.bounds, failpoint::read_clock())
        })
    }

    /// What has been counted against the bound for such rows, and that bound.
    fn account(&mut self, difference: Difference) -> (&mut u64, u64) {
        let bounds = self.compute_current_bounds();
        match difference {
            Difference::Stale => (&mut self.deletes, bounds.max_deletes),
            Difference::Changed | Difference::Missing => (&mut self.upserts, bounds.max_upserts),
        }
    }
}

impl Writer {
    /// Does nothing in a shard, whose leader has done it.
    async fn charge(&mut self, difference: Difference, count: u64) -> Result<()> {
        let Some(resync) = &mut self.state.resync else { return Ok(()) };
        *resync.account(difference).0 += count;
        resync.verified = false;
        self.save().await
    }
}

impl Pipeline {
    /// Returns at a moment when dropping an execution wastes nothing of its bounds.
    pub async fn between_writes(&self) {
        drop(self.writing.lock().await);
    }

    /// Works through the keys that differ. Returns how many rows that changed, and how many are left.
    pub(super) async fn repair(
        &self,
        writer: &mut Writer,
        comparison: &mut Comparison,
        mut throttle: Throttle,
    ) -> Result<(u64, u64)> {
        let (mut applied, mut remaining) = (0, comparison.totals().total());
        self.publish(writer, remaining);
        for index in 0..comparison.tables.len() {
            let table = comparison.tables[index].table.clone();
            for difference in Difference::ALL {
                let (_, bound) = writer.resync().account(difference);
                while let Some(keys) =
                    comparison.take_keys(index, difference, throttle.piece(bound, 1) as usize)?
                {
                    throttle.take(keys.len() as u64).await;
                    applied += self.repair_piece(writer, &table, difference, &keys).await?;
                    remaining -= keys.len() as u64;
                    self.publish(writer, remaining);
                }
            }
        }
        Ok((applied, remaining))
    }

    /// The same, with each piece shared among the shards that have such keys left.
    pub(super) async fn repair_in_shards(
        &self,
        writer: &mut Writer,
        crew: &mut Crew,
        mut throttle: Throttle,
    ) -> Result<(u64, u64)> {
        let mut applied = 0;
        loop {
            let left = Difference::ALL.map(|difference| (difference, crew.left(difference)));
            let remaining = left.iter().flat_map(|(_, left)| left).sum();
            self.publish(writer, remaining);
            let next = left.into_iter().find(|(_, left)| left.iter().any(|&count| count > 0));
            let Some((difference, mut counts)) = next.filter(|_| throttle.allowed > 0) else {
                return Ok((applied, remaining));
            };
            let (&mut spent, bound) = writer.resync().account(difference);
            let mut piece = throttle.piece(bound, crew.size()).min(bound.saturating_sub(spent));
            if piece == 0 {
                // The next execution compares afresh, and ends the plan if its bounds really are too tight.
                return Err(Error::transient(
                    "ShardRestarted",
                    "A shard that started over has found more rows to repair",
                ));
            }
            let share = piece.div_ceil(counts.iter().filter(|&&count| count > 0).count() as u64);
            for count in &mut counts {
                *count = share.min(piece).min(*count);
                piece -= *count;
            }
            let charged = counts.iter().sum();
            throttle.take(charged).await;
            let _writing = self.writing.lock().await;
            writer.charge(difference, charged).await?;
            let written = crew.repair(difference, &counts).await?;
            *writer.resync().account(difference).0 -= charged - written;
            applied += written;
        }
    }

    pub(in crate::engine) async fn repair_piece(
        &self,
        writer: &mut Writer,
        table: &Table,
        difference: Difference,
        keys: &Rows,
    ) -> Result<u64> {
        if difference == Difference::Stale {
            return self
                .charge_and_write(writer, table, difference, table.rows_of_keys(keys))
                .await;
        }
        // A row that has gone since is the log's to delete.
        let (mut pieces, mut applied) = (gathered(writer.source.fetch(table, keys).await?), 0);
        while let Some(rows) = pieces.try_next().await? {
            let rows = only_keys(table, rows, keys);
            applied += self.charge_and_write(writer, table, difference, rows).await?;
        }
        Ok(applied)
    }

    async fn charge_and_write(
        &self,
        writer: &mut Writer,
        table: &Table,
        difference: Difference,
        rows: Rows,
    ) -> Result<u64> {
        let _writing = self.writing.lock().await;
        let count = rows.len() as u64;
        let op = if difference == Difference::Stale { Op::Purge } else { Op::Repair };
        writer.charge(difference, count).await?;
        writer.write_rows(table, op, rows).await.map(|()| count)
    }

    fn publish(&self, writer: &mut Writer, remaining: u64) {
        let applied = writer.resync().upserts + writer.resync().deletes;
        let progress = Some(RepairProgress { applied, remaining });
        self.repair_status.send_modify(|status| status.repair = progress);
    }
}
