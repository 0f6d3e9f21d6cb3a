//! Verifies rows that may be updated faster than the stream delivers them, by sampling both sides.
//!
//! A row is equal once the target shows a version of it that the source showed. It differs once one
//! of its columns has kept a value in the source, and another in the target, while the stream passed
//! [`ROUNDS`] barriers. A row for which neither happens in time is unverified.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::live::{Barrier, ROUNDS, count_difference};
use super::{ABSENT, Digest, TableCounts, digest};
use crate::api::pod::Differences;
use crate::engine::Ends;
use crate::error::Result;
use crate::model::{Row, RowStream, Rows, Table, Value};
use crate::sink::Sink;
use crate::source::Source;
use crate::tasks::Limit;

/// With [`ROUNDS`], this makes it practically impossible for a value that alternates to look constant.
const MIN_SAMPLES_PER_ROUND: u32 = 3;
const MIN_SOURCE_DELAY: Duration = Duration::from_millis(1);
const MIN_TARGET_DELAY: Duration = Duration::from_millis(10);
/// Rows that do not change are sampled less and less often, down to this.
const MAX_IDLE_DELAY: Duration = Duration::from_millis(200);
/// In each of the two generations of source versions.
const MAX_VERSION_COUNT: usize = 200_000;

/// One version of a row. The default is an absent row.
#[derive(Default)]
struct RowVersion {
    digest: Digest,
    value_hashes: Vec<u64>,
}

impl RowVersion {
    fn new(row: Row<'_>) -> Self {
        let hash_value = |value| match value {
            Value::Null => 1,
            Value::Omitted => 2,
            Value::Bytes(bytes) => xxh3_64(bytes),
        };
        Self { digest: digest(row), value_hashes: row.values().map(hash_value).collect() }
    }

    fn get_value_hash(&self, column: usize) -> u64 {
        self.value_hashes.get(column).copied().unwrap_or(0)
    }
}

struct SampledRow {
    /// Distinguishes its versions, the absent one included, from those of other rows.
    id: u128,
    source: RowVersion,
    target: Option<Digest>,
    /// For each column, the last round in which it changed in the source or was equal in the target.
    reset_rounds: Vec<u32>,
}

struct SampledTable {
    /// In the comparison.
    index: usize,
    table: Arc<Table>,
    /// The rows that are undecided, by key.
    rows: HashMap<Vec<u8>, SampledRow>,
    differences: Differences,
}

struct Samples {
    tables: Vec<SampledTable>,
    /// The versions that the source showed: the newer generation, then the older.
    versions: [HashSet<Digest>; 2],
    /// The number of barriers taken.
    round: u32,
    last_source_change: Instant,
    last_decision: Instant,
}

type Versions = HashMap<Vec<u8>, RowVersion>;

impl Samples {
    fn record_source(&mut self, table_index: usize, keys: &Rows, mut found: Versions) {
        let rows = &mut self.tables[table_index].rows;
        for Row(key) in keys.iter() {
            let Some(row) = rows.get_mut(key) else { continue };
            let version = found.remove(key).unwrap_or_default();
            if row.target == Some(version.digest) {
                rows.remove(key);
                self.last_decision = Instant::now();
                continue;
            }
            if self.versions[0].len() < MAX_VERSION_COUNT {
                self.versions[0].insert(version.digest ^ row.id);
            }
            if version.digest != row.source.digest {
                for (column, reset_round) in row.reset_rounds.iter_mut().enumerate() {
                    if version.get_value_hash(column) != row.source.get_value_hash(column) {
                        *reset_round = self.round;
                    }
                }
                row.source = version;
                self.last_source_change = Instant::now();
            }
        }
    }

    fn record_target(&mut self, table_index: usize, keys: &Rows, mut found: Versions) {
        let rows = &mut self.tables[table_index].rows;
        for Row(key) in keys.iter() {
            let Some(row) = rows.get_mut(key) else { continue };
            let version = found.remove(key).unwrap_or_default();
            let is_known = |known: &HashSet<Digest>| known.contains(&(version.digest ^ row.id));
            if version.digest == row.source.digest || self.versions.iter().any(is_known) {
                rows.remove(key);
                self.last_decision = Instant::now();
                continue;
            }
            row.target = Some(version.digest);
            for (column, reset_round) in row.reset_rounds.iter_mut().enumerate() {
                if version.get_value_hash(column) == row.source.get_value_hash(column) {
                    *reset_round = self.round;
                }
            }
        }
    }

    fn begin_round(&mut self) {
        self.round += 1;
        // A lagging target reaches the versions of one round only in the next.
        if self.versions[0].len() >= MAX_VERSION_COUNT {
            self.versions.swap(0, 1);
            self.versions[0].clear();
        }
    }

    /// Counts the rows with a column that has differed for [`ROUNDS`] whole rounds.
    fn end_round(&mut self) {
        let Some(last_allowed_reset) = self.round.checked_sub(ROUNDS) else { return };
        let has_drifted =
            |row: &SampledRow| row.reset_rounds.iter().any(|&round| round <= last_allowed_reset);
        for table in &mut self.tables {
            for (_, row) in table.rows.extract_if(|_, row| has_drifted(row)) {
                let target = row.target.unwrap_or(ABSENT);
                count_difference(row.source.digest, target, &mut table.differences);
                self.last_decision = Instant::now();
            }
        }
    }

    fn is_decided(&self) -> bool {
        self.tables.iter().all(|table| table.rows.is_empty())
    }

    fn has_timed_out(&self) -> bool {
        self.round >= 2 * ROUNDS && self.last_decision.elapsed() > Duration::from(Limit::Bulk) / 4
    }
}

/// A set of rows that fits in memory.
pub struct Sampler(Mutex<Samples>);

impl Sampler {
    /// Takes each table's index in the comparison, and its keys.
    pub fn new(tables: Vec<(usize, Arc<Table>, Rows)>) -> Self {
        let mut ids = 0..;
        let mut create_table = |(index, table, keys): (usize, Arc<Table>, Rows)| {
            // A target row can end in one more value: see `Sink::scan`.
            let value_count = table.columns().len() + 1;
            let create_row = |(Row(key), id): (Row<'_>, u128)| {
                let reset_rounds = vec![0; value_count];
                let source = RowVersion::default();
                (key.to_vec(), SampledRow { id, source, target: None, reset_rounds })
            };
            let rows = keys.iter().zip(&mut ids).map(create_row).collect();
            SampledTable { index, table, rows, differences: Differences::default() }
        };
        Self(Mutex::new(Samples {
            tables: tables.into_iter().map(&mut create_table).collect(),
            versions: Default::default(),
            round: 0,
            last_source_change: Instant::now(),
            last_decision: Instant::now(),
        }))
    }

    /// Adds the rows that differ, and the unverified ones, to `counts`.
    pub async fn verify_rows(
        self,
        Ends { source, sink }: &mut Ends,
        counts: &mut [TableCounts],
    ) -> Result<()> {
        self.sample_source(&**source).await?;
        tokio::select! {
            biased;
            result = self.run_rounds(&**source, &mut **sink) => result?,
            Err(error) = self.follow_source(&**source) => return Err(error),
        }
        for table in &self.lock_samples().tables {
            let counts = &mut counts[table.index];
            counts.differences = [counts.differences, table.differences].into_iter().sum();
            counts.unverified_rows += table.rows.len() as u64;
        }
        Ok(())
    }

    async fn run_rounds(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<()> {
        let tables: Vec<_> =
            self.lock_samples().tables.iter().map(|sampled| sampled.table.clone()).collect();
        while !self.lock_samples().has_timed_out() {
            self.lock_samples().begin_round();
            let mut barrier = Barrier::take(source).await?;
            let mut is_passed = false;
            let mut sample_count = 0;
            while !is_passed || sample_count < MIN_SAMPLES_PER_ROUND {
                let start = Instant::now();
                is_passed = is_passed || barrier.is_passed(sink, &tables).await?;
                self.sample_target(sink).await?;
                // A column must be seen unchanged after the target was read.
                self.sample_source(source).await?;
                if self.lock_samples().is_decided() {
                    return Ok(());
                }
                sample_count += 1;
                if !is_passed {
                    self.throttle(start, MIN_TARGET_DELAY).await;
                } else if sample_count < MIN_SAMPLES_PER_ROUND {
                    tokio::time::sleep(MIN_TARGET_DELAY).await;
                }
            }
            self.lock_samples().end_round();
        }
        Ok(())
    }

    /// Collects source versions also while a slow target is being read.
    async fn follow_source(&self, source: &dyn Source) -> Result<Infallible> {
        loop {
            let start = Instant::now();
            self.sample_source(source).await?;
            self.throttle(start, MIN_SOURCE_DELAY).await;
        }
    }

    /// Keeps a server busy for at most half of the time.
    async fn throttle(&self, start: Instant, min_delay: Duration) {
        let idle_delay = (self.lock_samples().last_source_change.elapsed() / 8).min(MAX_IDLE_DELAY);
        tokio::time::sleep(start.elapsed().max(min_delay).max(idle_delay)).await;
    }

    async fn sample_source(&self, source: &dyn Source) -> Result<()> {
        for (index, table, keys) in self.list_undecided_keys() {
            let found = collect_versions(&table, source.fetch(&table, &keys).await?).await?;
            self.lock_samples().record_source(index, &keys, found);
        }
        Ok(())
    }

    async fn sample_target(&self, sink: &mut dyn Sink) -> Result<()> {
        for (index, table, keys) in self.list_undecided_keys() {
            let found = collect_versions(&table, sink.fetch(&table, &keys).await?).await?;
            self.lock_samples().record_target(index, &keys, found);
        }
        Ok(())
    }

    fn list_undecided_keys(&self) -> Vec<(usize, Arc<Table>, Rows)> {
        let samples = self.lock_samples();
        let undecided =
            samples.tables.iter().enumerate().filter(|(_, table)| !table.rows.is_empty());
        undecided
            .map(|(index, sampled)| {
                (index, sampled.table.clone(), sampled.rows.keys().map(|key| Row(key)).collect())
            })
            .collect()
    }

    fn lock_samples(&self) -> MutexGuard<'_, Samples> {
        self.0.lock().expect("no holder panics")
    }
}

async fn collect_versions(table: &Table, mut chunks: RowStream) -> Result<Versions> {
    let mut versions = HashMap::new();
    while let Some(rows) = chunks.try_next().await? {
        let keys = table.keys_of(rows.iter());
        versions
            .extend(keys.iter().map(|key| key.0.to_vec()).zip(rows.iter().map(RowVersion::new)));
    }
    Ok(versions)
}
