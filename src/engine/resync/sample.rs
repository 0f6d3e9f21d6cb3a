//! Measures the source's write rate by scanning the plan's tables twice.
//!
//! The log cannot tell it: after a gap there may be no slot to read, and a plan creates nothing. The
//! first scan is the comparison's own. Memory is constant, and no row is kept.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::engine::compare::Comparison;
use crate::engine::ranged;
use crate::error::Result;
use crate::model::{RowStream, Rows, Table};
use crate::sink::Sink;
use crate::source::{Scope, Source};

/// Buckets in each level of a [`ChangeSketch`]. The simulation makes thousands of sketches.
const BUCKET_BITS: u32 = if cfg!(test) { 10 } else { 16 };
const BUCKET_COUNT: usize = 1 << BUCKET_BITS;
const LEVEL_COUNT: usize = 6;
/// Each level has one key in `1 << LEVEL_BITS` of the level before it.
const LEVEL_BITS: u32 = 3;
/// With more changed buckets, too many changes would share one.
const MAX_CHANGED_BUCKETS: usize = BUCKET_COUNT / 8;

/// Net changes between two scans, in rows a second.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteSample {
    pub upsert_rate: f64,
    pub delete_rate: f64,
    /// The rate that one observed change stands for. A lower rate may go unobserved.
    pub resolution: f64,
}

impl WriteSample {
    /// Combines the samples of two disjoint key ranges.
    pub fn merge(self, other: Self) -> Self {
        Self {
            upsert_rate: self.upsert_rate + other.upsert_rate,
            delete_rate: self.delete_rate + other.delete_rate,
            resolution: self.resolution.max(other.resolution),
        }
    }
}

/// Compares `ranges`, and scans each in the source again at least `window` later. A zero `window`
/// takes no sample.
pub(in crate::engine) async fn compare_and_sample(
    source: &dyn Source,
    sink: &dyn Sink,
    ranges: &[(Arc<Table>, Scope)],
    window: Duration,
) -> Result<(Comparison, Option<WriteSample>)> {
    let sketch = Arc::new(Mutex::new(ChangeSketch::new()));
    let scan_source = |index: usize, sign: i32| -> RowStream {
        let (table, scope) = ranges[index].clone();
        let chunks = ranged::source(source, table.clone(), scope);
        if window.is_zero() {
            return chunks;
        }
        let sketch = sketch.clone();
        let add_chunk = move |rows: &Rows| {
            sketch.lock().expect("no holder panics").add_rows(index, &table, rows, sign);
        };
        chunks.inspect_ok(add_chunk).boxed()
    };

    let initial_log_end = get_log_end(source).await?;
    let started_at = Instant::now();
    let mut comparison = Comparison::default();
    let mut first_scan_times = Vec::new();
    for (index, (table, scope)) in ranges.iter().enumerate() {
        first_scan_times.push(Instant::now());
        let target = ranged::target(sink, table.clone(), &scope.range);
        comparison.add(table.clone(), scan_source(index, -1), target).await?;
    }
    if window.is_zero() || ranges.is_empty() {
        return Ok((comparison, None));
    }

    let interval = window.max(started_at.elapsed());
    tracing::info!("measuring the source's write rate");
    tokio::time::sleep_until(started_at + interval).await;
    if initial_log_end.is_some() && initial_log_end == get_log_end(source).await? {
        return Ok((comparison, Some(ChangeSketch::new().estimate_rates(interval))));
    }
    // Every table gets about the same interval, since the sketch does not tell them apart.
    let mut shortest_interval = Duration::MAX;
    for (index, scanned_at) in first_scan_times.into_iter().enumerate() {
        tokio::time::sleep_until(scanned_at + interval).await;
        shortest_interval = shortest_interval.min(scanned_at.elapsed());
        let mut chunks = scan_source(index, 1);
        while chunks.try_next().await?.is_some() {}
    }
    let sample = sketch.lock().expect("no holder panics").estimate_rates(shortest_interval);
    Ok((comparison, Some(sample)))
}

/// A value that every write changes. None: the source has none, as when a job fills its log later.
async fn get_log_end(source: &dyn Source) -> Result<Option<(u128, u64)>> {
    let head = source.head(None).await?;
    Ok(head.bytes_written.map(|bytes| (head.position.order, bytes)))
}

/// The second scan's sums minus the first's, over the keys that hash to one bucket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Bucket {
    row_count: i32,
    key_sum: i32,
    row_sum: i32,
}

/// Counts changed rows between two scans. Unchanged rows cancel out, so a bucket that is not zero
/// shows a change. Level 0 has every key; the later, sparser levels serve when it is too full.
struct ChangeSketch {
    levels: Vec<Vec<Bucket>>,
}

impl ChangeSketch {
    fn new() -> Self {
        Self { levels: vec![vec![Bucket::default(); BUCKET_COUNT]; LEVEL_COUNT] }
    }

    /// `sign` is -1 for the first scan and 1 for the second.
    fn add_rows(&mut self, table_index: usize, table: &Table, rows: &Rows, sign: i32) {
        for (key, row) in table.keys_of(rows.iter()).iter().zip(rows.iter()) {
            self.add_row(xxh3_64_with_seed(key.0, table_index as u64), xxh3_64(row.0), sign);
        }
    }

    fn add_row(&mut self, key_hash: u64, row_hash: u64, sign: i32) {
        let last_level = (key_hash >> BUCKET_BITS).trailing_zeros() / LEVEL_BITS;
        for level in self.levels.iter_mut().take(last_level as usize + 1) {
            let bucket = &mut level[key_hash as usize % BUCKET_COUNT];
            bucket.row_count += sign;
            bucket.key_sum =
                bucket.key_sum.wrapping_add(sign.wrapping_mul((key_hash >> 32) as i32));
            bucket.row_sum = bucket.row_sum.wrapping_add(sign.wrapping_mul(row_hash as i32));
        }
    }

    fn estimate_rates(&self, interval: Duration) -> WriteSample {
        let list_changed =
            |level: usize| self.levels[level].iter().filter(|bucket| **bucket != Bucket::default());
        let level = (0..LEVEL_COUNT)
            .find(|&level| list_changed(level).count() <= MAX_CHANGED_BUCKETS)
            .unwrap_or(LEVEL_COUNT - 1);
        let mut upsert_count = 0.0;
        let mut delete_count = 0.0;
        for bucket in list_changed(level) {
            match bucket.row_count {
                ..0 => delete_count -= f64::from(bucket.row_count),
                0 => {
                    upsert_count += 1.0;
                    // As many rows as before under other keys: an insert and a delete.
                    delete_count += f64::from(u8::from(bucket.key_sum != 0));
                }
                1.. => upsert_count += f64::from(bucket.row_count),
            }
        }
        let resolution = f64::from(1 << (LEVEL_BITS * level as u32)) / interval.as_secs_f64();
        // A change is certain to show only if it is alone in its bucket.
        let unchanged_count = (BUCKET_COUNT - list_changed(level).count()).max(1);
        let scale = resolution * BUCKET_COUNT as f64 / unchanged_count as f64;
        WriteSample {
            upsert_rate: upsert_count * scale,
            delete_rate: delete_count * scale,
            resolution,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rates over one second in a table of 100,000 rows.
    fn estimate_changes(inserts: u64, updates: u64, deletes: u64) -> WriteSample {
        const ROW_COUNT: u64 = 100_000;
        let hash = |id: u64, seed| xxh3_64_with_seed(&id.to_be_bytes(), seed);
        let mut sketch = ChangeSketch::new();
        for id in 0..ROW_COUNT {
            sketch.add_row(hash(id, 0), hash(id, 1), -1);
        }
        for id in deletes..ROW_COUNT + inserts {
            let version = if id < deletes + updates { 2 } else { 1 };
            sketch.add_row(hash(id, 0), hash(id, version), 1);
        }
        sketch.estimate_rates(Duration::from_secs(1))
    }

    #[test]
    fn rates_are_close_at_every_scale_and_absent_kinds_are_zero() {
        for (inserts, updates, deletes) in [
            (0, 0, 0),
            (1, 0, 0),
            (0, 1, 1),
            (40, 30, 20),
            (5000, 0, 0),
            (0, 5000, 0),
            (0, 0, 5000),
            (25_000, 0, 25_000),
        ] {
            let sample = estimate_changes(inserts, updates, deletes);
            for (estimate, expected) in
                [(sample.upsert_rate, inserts + updates), (sample.delete_rate, deletes)]
            {
                let tolerance = 0.4 * expected as f64;
                assert!((estimate - expected as f64).abs() <= tolerance, "{expected}: {sample:?}");
            }
        }
    }
}
