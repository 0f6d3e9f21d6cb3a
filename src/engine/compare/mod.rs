//! Compares source and target by value, in one pass over each and in bounded memory.

mod join;
mod live;
mod sampler;
mod spool;
mod sums;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

pub(super) use self::join::{Buckets, join};
pub(super) use self::spool::Digest;
use self::spool::Spool;
use self::sums::Summed;
use super::Pipeline;
use super::resync::{Settlement, settle_losses};
use crate::api::pod::Differences;
use crate::error::Result;
use crate::model::{Row, RowStream, Rows, Table};
use crate::progress;
use crate::sink::Sink;
use crate::source::{Scope, Source};
use crate::tasks::Background;

/// The digest of no row.
pub(super) const ABSENT: Digest = 0;

pub(super) fn digest(row: Row<'_>) -> Digest {
    xxhash_rust::xxh3::xxh3_128(row.0)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Difference {
    #[serde(rename = "extraInTarget")]
    Stale,
    #[serde(rename = "valueMismatch")]
    Changed,
    #[serde(rename = "missingInTarget")]
    Missing,
}

impl Difference {
    /// In the order of repair: a stale row may hold a unique value that another needs.
    pub const ALL: [Self; 3] = [Self::Stale, Self::Changed, Self::Missing];
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableCounts {
    pub name: String,
    pub source_rows: u64,
    pub target_rows: u64,
    #[serde(flatten)]
    pub differences: Differences,
    /// Rows that a live comparison could prove neither equal nor different.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unverified_rows: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub struct Compared {
    pub table: Arc<Table>,
    pub counts: TableCounts,
    /// Where its keys are in the spool of each [`Difference`].
    ranges: [Range<u64>; 3],
}

/// Keeps the keys that differ, each with the digest of the source's row.
#[derive(Default)]
pub struct Comparison {
    pub tables: Vec<Compared>,
    spools: [Spool; 3],
}

impl Comparison {
    pub(super) async fn of(
        source: &dyn Source,
        sink: &dyn Sink,
        tables: &[Arc<Table>],
    ) -> Result<Self> {
        let mut comparison = Self::default();
        for table in tables {
            comparison
                .add(
                    table.clone(),
                    source.scan(table.clone(), Scope::default()),
                    sink.scan(table.clone()),
                )
                .await?;
        }
        Ok(comparison)
    }

    pub(super) async fn add(
        &mut self,
        table: Arc<Table>,
        source: RowStream,
        target: RowStream,
    ) -> Result<()> {
        let bar = progress::bar(format!("comparing {}", table.name), table.estimated_rows);
        let left = Background::spawn(digest_all(table.clone(), source, bar));
        let right = Background::spawn(digest_all(table.clone(), target, ProgressBar::hidden()));
        let ((left, source_rows), (right, target_rows)) =
            futures::try_join!(left.join(), right.join())?;
        let (starts, mut differences) = (self.ends(), Differences::default());
        let (left, right) = Summed::without_equals(left, right)?;
        join(left, right, |key, source, target| {
            self.note(key, source, target, &mut differences).map(|()| true)
        })
        .await?;
        let ranges = self.since(starts);
        self.tables.push(Compared {
            counts: TableCounts {
                name: table.name.clone(),
                source_rows,
                target_rows,
                differences,
                unverified_rows: 0,
            },
            table,
            ranges,
        });
        Ok(())
    }

    /// Of counts from several comparisons, whose keys are elsewhere.
    pub(super) fn summed<'a>(
        tables: impl Iterator<Item = Arc<Table>>,
        parts: impl Iterator<Item = &'a TableCounts>,
    ) -> Self {
        let parts: Vec<_> = parts.collect();
        let sum = |table: Arc<Table>| {
            let its = || parts.iter().filter(|part| part.name == table.name);
            let counts = TableCounts {
                name: table.name.clone(),
                source_rows: its().map(|part| part.source_rows).sum(),
                target_rows: its().map(|part| part.target_rows).sum(),
                differences: its().map(|part| part.differences).sum(),
                unverified_rows: its().map(|part| part.unverified_rows).sum(),
            };
            Compared { table, counts, ranges: Default::default() }
        };
        Self { tables: tables.map(sum).collect(), ..Self::default() }
    }

    /// Keeps the key if its rows differ.
    fn note(
        &mut self,
        key: Row<'_>,
        source: Option<Digest>,
        target: Option<Digest>,
        counts: &mut Differences,
    ) -> Result<()> {
        let (difference, count) = match (source, target) {
            _ if source == target => return Ok(()),
            (None, _) => (Difference::Stale, &mut counts.extra_in_target),
            (_, None) => (Difference::Missing, &mut counts.missing_in_target),
            _ => (Difference::Changed, &mut counts.value_mismatch),
        };
        *count += 1;
        self.spools[difference as usize].push(key, source.unwrap_or(ABSENT))
    }

    fn ends(&self) -> [u64; 3] {
        self.spools.each_ref().map(Spool::size)
    }

    fn since(&self, starts: [u64; 3]) -> [Range<u64>; 3] {
        std::array::from_fn(|index| starts[index]..self.spools[index].size())
    }

    pub fn counts(&self) -> Vec<TableCounts> {
        self.tables.iter().map(|compared| compared.counts.clone()).collect()
    }

    pub fn totals(&self) -> Differences {
        self.tables.iter().map(|compared| compared.counts.differences).sum()
    }

    pub fn count_unverified_rows(&self) -> u64 {
        self.tables.iter().map(|compared| compared.counts.unverified_rows).sum()
    }

    pub fn for_each_key(
        &self,
        table: usize,
        difference: Difference,
        visit: impl FnMut(Row<'_>, Digest) -> Result<()>,
    ) -> Result<()> {
        self.spools[difference as usize]
            .for_each(self.tables[table].ranges[difference as usize].clone(), visit)
    }

    /// Takes up to `most` keys. None: all have been taken.
    pub(super) fn take_keys(
        &mut self,
        table: usize,
        difference: Difference,
        most: usize,
    ) -> Result<Option<Rows>> {
        let range = &mut self.tables[table].ranges[difference as usize];
        Ok(self.spools[difference as usize].read(range, most)?.map(|records| records.keys))
    }

    pub(super) fn into_keys(
        mut self,
        table: usize,
        difference: Difference,
        most: usize,
    ) -> impl Iterator<Item = Result<Rows>> {
        std::iter::from_fn(move || self.take_keys(table, difference, most).transpose())
    }
}

async fn digest_all(
    table: Arc<Table>,
    mut pieces: RowStream,
    bar: ProgressBar,
) -> Result<(Summed, u64)> {
    let (mut records, mut count) = (Summed::default(), 0);
    while let Some(rows) = pieces.try_next().await? {
        table
            .keys_of(rows.iter())
            .iter()
            .zip(rows.iter())
            .try_for_each(|(key, row)| records.push(key, digest(row)))?;
        count += rows.len() as u64;
        bar.set_position(count);
    }
    Ok((records, count))
}

impl Pipeline {
    /// On a source that is being written, changes in flight count as differences. It writes only to
    /// clear an accepted loss.
    pub async fn compare(&self) -> Result<(Comparison, Settlement)> {
        let ends = self.ends().await?;
        // A login that may read only the targets can still compare them.
        let stored = ends.sink.load().await;
        let stored =
            stored.inspect_err(|error| tracing::warn!("cannot look for accepted losses: {error}"));
        let tables = ends
            .source
            .describe()
            .await?
            .into_iter()
            .map(|table| table.map(Arc::new))
            .collect::<Result<Vec<_>>>()?;
        let comparison = Comparison::of(&*ends.source, &*ends.sink, &tables).await?;
        let settlement = match stored.ok().and_then(|stored| stored.state) {
            Some(state) => settle_losses(&*ends.sink, &state, &comparison).await?,
            None => Settlement::default(),
        };
        Ok((comparison, settlement))
    }
}
