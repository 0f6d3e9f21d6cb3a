//! Compares while the stream runs, and tells drift from changes in flight. It leaves the log alone.
//!
//! A row differs only if it, or one of its columns, stays the same in the source while the stream
//! passes several barriers, and has another value in the target each time. Many rows are narrowed
//! down here, on disk and by whole rows. The [`Sampler`] decides the rest.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::Instant;

use super::sampler::Sampler;
use super::spool::Spool;
use super::{ABSENT, Comparison, Difference, Digest, TableCounts, digest};
use crate::api::pod::Differences;
use crate::engine::resync::{Settlement, open_losses, settle_losses};
use crate::engine::sizes::KEYS_PER_FETCH;
use crate::engine::survey::Survey;
use crate::engine::{Ends, Pipeline};
use crate::error::{Error, Result};
use crate::model::{Row, RowStream, Table};
use crate::sink::Sink;
use crate::source::Source;
use crate::state::STILL_READING;
use crate::tasks::Limit;

/// A row that flips between two values can look unchanged in one round, but hardly in so many.
pub(super) const ROUNDS: u32 = 8;
const POLL: Duration = Duration::from_millis(100);
/// Bounds the memory of one [`Sampler`].
const MAX_SAMPLED_VALUES: usize = 200_000;
/// A row counts as at least this many values, so that one fetch of all sampled rows stays quick.
const MIN_VALUES_PER_ROW: usize = 100;

impl Pipeline {
    /// Covers all but held tables. Fails unless they follow the log throughout.
    pub async fn compare_live(&self) -> Result<(Comparison, Settlement)> {
        let mut ends = self.ends().await?;
        let before = self.survey(&ends).await?;
        let tables = following(&before)?;
        let (comparison, has_restless_rows) =
            match self.compare_in_shards(&*ends.source, &tables).await? {
                Some(found) => found,
                None => {
                    let comparison = Comparison::of(&*ends.source, &*ends.sink, &tables).await?;
                    comparison.without_changes_in_flight(&mut ends).await?
                }
            };
        let after = self.survey(&ends).await?;
        let generation = |survey: &Survey, table: &Table| {
            Some(survey.state()?.tables.get(&table.name)?.generation)
        };
        let still = following(&after)?;
        let altered = tables.iter().find(|table| {
            !table.is_among(still.iter().map(|it| &**it))
                || generation(&before, table) != generation(&after, table)
        });
        if let Some(Table { name, .. }) = altered.map(|table| &**table) {
            let message = format!("Table {name} was altered or resynced while it was compared");
            return Err(Error::transient("SchemaChanged", message));
        }
        let settlement = match before.state() {
            Some(state) if !has_restless_rows => {
                settle_losses(&*ends.sink, state, &comparison).await?
            }
            state => {
                Settlement { open: open_losses(&*ends.sink, state).await?, cleared: Vec::new() }
            }
        };
        Ok((comparison, settlement))
    }
}

fn following(survey: &Survey) -> Result<Vec<Arc<Table>>> {
    if let Some(gap) = &survey.gap {
        return Err(gap.error());
    }
    let known: HashMap<_, _> = survey.state().into_iter().flat_map(|it| it.following()).collect();
    let follows = |table: &Table| {
        known
            .get(&table.name)
            .is_some_and(|it| it.backfill.is_none() && it.shape.matches(&table.shape))
    };
    let tables = survey.described()?;
    match tables.iter().find(|table| !follows(table)) {
        Some(table) => Err(Error::transient(
            "NotStreaming",
            format!("Table {} does not follow the log at present", table.name),
        )),
        None => Ok(tables),
    }
}

/// A position after every commit so far, which the stream is to pass.
pub(super) struct Barrier {
    order: u128,
    reached_order: Option<u128>,
    last_advance: Instant,
}

impl Barrier {
    pub(super) async fn take(source: &dyn Source) -> Result<Self> {
        let order = source.barrier().await?.order;
        Ok(Self { order, reached_order: None, last_advance: Instant::now() })
    }

    /// Whether the targets have every commit before it, and are past any replay.
    pub(super) async fn is_passed(
        &mut self,
        sink: &dyn Sink,
        tables: &[Arc<Table>],
    ) -> Result<bool> {
        let state = sink.load().await?.current();
        let unfinished = |table: &Arc<Table>| {
            let known = state.as_ref()?.tables.get(&table.name)?;
            let order = known.position.as_ref()?.order;
            (order < self.order.max(known.replay_until) || known.replay_until == STILL_READING)
                .then_some(order)
        };
        let Some(reached) = tables.iter().filter_map(unfinished).min() else { return Ok(true) };
        let timeout = Duration::from(Limit::Bulk);
        if self.reached_order.replace(reached) != Some(reached) {
            self.last_advance = Instant::now();
        } else if self.last_advance.elapsed() > timeout {
            let message = format!(
                "The checkpoint has not advanced for {}, so drift cannot be told from changes in flight; `compare --live` requires a running worker",
                humantime::format_duration(timeout)
            );
            return Err(Error::transient("StreamNotMoving", message));
        }
        Ok(false)
    }
}

/// `source` and `target` differ.
pub(super) fn count_difference(source: Digest, target: Digest, counts: &mut Differences) {
    match (source, target) {
        (ABSENT, _) => counts.extra_in_target += 1,
        (_, ABSENT) => counts.missing_in_target += 1,
        _ => counts.value_mismatch += 1,
    }
}

async fn digests(table: &Table, mut pieces: RowStream) -> Result<HashMap<Vec<u8>, Digest>> {
    let mut found = HashMap::new();
    while let Some(rows) = pieces.try_next().await? {
        let keys = table.keys_of(rows.iter());
        found.extend(keys.iter().map(|key| key.0.to_vec()).zip(rows.iter().map(digest)));
    }
    Ok(found)
}

fn get_row_weight(table: &Table) -> usize {
    table.columns().len().max(MIN_VALUES_PER_ROW)
}

/// The keys of rows not yet seen equal, each with the digest that the source showed last.
#[derive(Default)]
struct Candidates {
    spool: Spool,
    /// For each table.
    ranges: Vec<Range<u64>>,
    /// The sum of [`get_row_weight`].
    weight: usize,
}

impl Candidates {
    fn add_row(&mut self, table: &Table, key: Row<'_>, digest: Digest) -> Result<()> {
        self.weight += get_row_weight(table);
        self.spool.push(key, digest)
    }

    fn end_table(&mut self) {
        let start = self.ranges.last().map_or(0, |range| range.end);
        self.ranges.push(start..self.spool.size());
    }
}

struct LiveComparison {
    tables: Vec<Arc<Table>>,
    /// Their differences are those of `unchanged`.
    counts: Vec<TableCounts>,
    /// Rows that the source has shown in one version only.
    unchanged: Candidates,
    updated: Candidates,
}

impl LiveComparison {
    fn new(comparison: Comparison) -> Result<Self> {
        let mut unchanged = Candidates::default();
        let mut updated = Candidates::default();
        for (index, compared) in comparison.tables.iter().enumerate() {
            for difference in Difference::ALL {
                let add_row =
                    |key: Row<'_>, digest| unchanged.add_row(&compared.table, key, digest);
                comparison.for_each_key(index, difference, add_row)?;
            }
            unchanged.end_table();
            updated.end_table();
        }
        let tables = comparison.tables.iter().map(|compared| compared.table.clone()).collect();
        Ok(Self { tables, counts: comparison.counts(), unchanged, updated })
    }

    fn fits_one_sampler(&self) -> bool {
        self.unchanged.weight + self.updated.weight <= MAX_SAMPLED_VALUES
    }

    /// Waits for the stream, and drops the rows whose target has a version that the source showed.
    async fn run_round(&mut self, Ends { source, sink }: &mut Ends) -> Result<()> {
        let mut barrier = Barrier::take(&**source).await?;
        while !barrier.is_passed(&**sink, &self.tables).await? {
            tokio::time::sleep(POLL).await;
        }
        let unchanged = std::mem::take(&mut self.unchanged);
        let updated = std::mem::take(&mut self.updated);
        for (index, table) in self.tables.iter().enumerate() {
            let differences = &mut self.counts[index].differences;
            *differences = Differences::default();
            for (candidates, was_updated) in [(&unchanged, false), (&updated, true)] {
                let mut range = candidates.ranges[index].clone();
                while let Some(records) = candidates.spool.read(&mut range, KEYS_PER_FETCH)? {
                    let in_target = digests(table, sink.fetch(table, &records.keys).await?).await?;
                    let in_source =
                        digests(table, source.fetch(table, &records.keys).await?).await?;
                    for (key, earlier) in records.iter() {
                        let target = in_target.get(key.0).copied().unwrap_or(ABSENT);
                        let current = in_source.get(key.0).copied().unwrap_or(ABSENT);
                        if target == current || target == earlier {
                            continue;
                        }
                        if was_updated || current != earlier {
                            self.updated.add_row(table, key, current)?;
                        } else {
                            count_difference(current, target, differences);
                            self.unchanged.add_row(table, key, current)?;
                        }
                    }
                }
            }
            self.unchanged.end_table();
            self.updated.end_table();
        }
        Ok(())
    }

    /// Decides the updated rows, and the unchanged ones too unless the rounds have decided them.
    async fn sample_rows(&mut self, ends: &mut Ends) -> Result<()> {
        let mut undecided = vec![&self.updated];
        if self.fits_one_sampler() {
            undecided.push(&self.unchanged);
            self.counts.iter_mut().for_each(|counts| counts.differences = Differences::default());
        }
        let mut sampled_tables = Vec::new();
        let mut weight = 0;
        for candidates in undecided {
            for (index, table) in self.tables.iter().enumerate() {
                let mut range = candidates.ranges[index].clone();
                let row_weight = get_row_weight(table);
                while let Some(records) = candidates
                    .spool
                    .read(&mut range, (MAX_SAMPLED_VALUES - weight).div_ceil(row_weight))?
                {
                    weight += records.keys.len() * row_weight;
                    sampled_tables.push((index, table.clone(), records.keys));
                    if weight >= MAX_SAMPLED_VALUES {
                        let sampler = Sampler::new(std::mem::take(&mut sampled_tables));
                        sampler.verify_rows(ends, &mut self.counts).await?;
                        weight = 0;
                    }
                }
            }
        }
        if sampled_tables.is_empty() {
            return Ok(());
        }
        Sampler::new(sampled_tables).verify_rows(ends, &mut self.counts).await
    }
}

impl Comparison {
    /// The result has counts and no keys. Also returns whether any row is unverified.
    pub(in crate::engine) async fn without_changes_in_flight(
        self,
        ends: &mut Ends,
    ) -> Result<(Self, bool)> {
        let mut live = LiveComparison::new(self)?;
        for _ in 0..ROUNDS {
            if !live.fits_one_sampler() {
                live.run_round(ends).await?;
            }
        }
        live.sample_rows(ends).await?;
        let comparison = Self::summed(live.tables.into_iter(), live.counts.iter());
        let has_unverified_rows = comparison.count_unverified_rows() > 0;
        Ok((comparison, has_unverified_rows))
    }
}
