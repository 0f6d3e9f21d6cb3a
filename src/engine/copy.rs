//! Reads the rows of a first copy, or of new partitions.
//!
//! The anchor is in the state before the first row is written, and every row is read after it. So
//! whatever was written before a crash can stay: the log from the anchor corrects it, and a resumed
//! copy writes only the keys that the target lacks.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use futures::{TryFutureExt, future};
use tokio::sync::watch;

use super::admit::Admitted;
use super::compare::{Comparison, Difference};
use super::shards::{Crew, Split};
use super::sizes::{KEYS_PER_FETCH, WRITE_BYTES};
use super::writer::Writer;
use super::{Pipeline, ranged};
use crate::api::pod::WorkerStatus;
use crate::error::Result;
use crate::model::{RowStream, Rows, Table};
use crate::sink::Sink;
use crate::source::{Scope, Source};
use crate::state::State;
use crate::tasks::{ahead, produce};
use crate::{failpoint, progress};

pub enum Copied {
    Rows(Arc<Table>, Rows),
    /// So many more rows have been written by shards.
    Shared(u64),
    Done(Arc<Table>),
}

pub type Copies = BoxStream<'static, Result<Copied>>;

impl Pipeline {
    /// New partitions are mostly empty, and are not worth a crew.
    pub(super) async fn copies(
        &self,
        writer: &mut Writer,
        admitted: &Admitted,
        status: &watch::Sender<WorkerStatus>,
    ) -> Result<Copies> {
        let is_first_copy =
            |state: &State, table: &Table| !state.tables[&table.name].is_backfill_due();
        let crew = match admitted.copying.iter().any(|table| is_first_copy(&writer.state, table)) {
            true => self.hire_writers(writer).await?,
            false => None,
        };
        let engagement = crew.as_ref().map(|crew| crew.engagement().to_owned());
        status.send_modify(|status| status.shards = engagement);
        let (mut copies, mut splits) = (Vec::new(), Vec::new());
        for table in &admitted.copying {
            let state = &writer.state.tables[&table.name];
            let is_fresh = admitted.fresh.contains(&table.name);
            let anchor = admitted.anchor.as_ref().filter(|_| is_fresh);
            let snapshot = anchor.and_then(|anchor| anchor.snapshot.clone());
            let parts = match &state.backfill {
                Some(backfill) if state.is_backfill_due() => Some(&backfill.parts),
                // A partition that joins meanwhile may have columns that this copy does not read.
                _ => Some(&table.shape.lineage.parts)
                    .filter(|it| snapshot.is_none() && !it.is_empty()),
            };
            if crew.is_some() && is_first_copy(&writer.state, table) {
                splits.push(Split::new(table, state.generation, parts.cloned()));
                continue;
            }
            let scope = Scope { snapshot, parts: parts.cloned(), ..Scope::default() };
            let has_rows = !is_fresh && writer.sink.has_rows(table).await?;
            let rows = unwritten_rows(&writer.source, &*writer.sink, table, scope, has_rows);
            let table = table.clone();
            copies
                .push(stream::once(future::lazy(move |_| announce(table, rows))).flatten().boxed());
        }
        copies.extend(crew.map(|crew| share_out(crew, writer.source.clone(), splits)));
        Ok(ahead(1, stream::iter(copies).flatten()))
    }
}

fn share_out(mut crew: Crew, source: Arc<dyn Source>, splits: Vec<Split>) -> Copies {
    let done: Vec<_> =
        splits.iter().map(|it| Ok(Copied::Done(Arc::new(it.table.clone())))).collect();
    let estimate = splits.iter().map(|split| split.table.estimated_rows).sum();
    let copying = produce(async move |mut progress| {
        tracing::info!(tables = splits.len(), shards = crew.size(), "copying");
        crew.assign(&*source, splits).await?;
        crew.copy(&mut progress).await?;
        crew.close().await
    });
    let bar = progress::bar("copying".to_owned(), estimate);
    copying
        .inspect_ok(move |&rows| bar.inc(rows))
        .map_ok(Copied::Shared)
        .chain(stream::iter(done))
        .boxed()
}

/// `has_rows`: some of those in `scope` may be in the target already.
pub fn unwritten_rows(
    source: &Arc<dyn Source>,
    sink: &dyn Sink,
    table: &Arc<Table>,
    scope: Scope,
    has_rows: bool,
) -> RowStream {
    if !has_rows {
        return ranged::source(&**source, table.clone(), scope);
    }
    let keys = Arc::new(table.key_only());
    let written = ranged::target(sink, keys.clone(), &scope.range);
    missing_rows(source.clone(), table.clone(), ranged::source(&**source, keys, scope), written)
}

fn announce(table: Arc<Table>, rows: RowStream) -> Copies {
    tracing::info!(table = table.name, "copying");
    let (bar, done) = (
        progress::bar(format!("copying {}", table.name), table.estimated_rows),
        Copied::Done(table.clone()),
    );
    let gated = gathered(rows).enumerate().then(async |(number, rows)| {
        if number > 1 {
            failpoint::gate("mid-copy").await;
        }
        rows
    });
    let pieces = gated.map_ok(move |rows| {
        bar.inc(rows.len() as u64);
        Copied::Rows(table.clone(), rows)
    });
    pieces.chain(stream::iter([Ok(done)])).boxed()
}

/// Joins pieces until they are worth a write. The first writes are smaller, as the sink waits for them.
pub fn gathered(pieces: RowStream) -> RowStream {
    const STEP: usize = WRITE_BYTES / 3;
    stream::try_unfold((pieces.fuse(), STEP), async |(mut pieces, wanted)| {
        let mut rows = Rows::with_room(wanted + Rows::PIECE_BYTES);
        while rows.size() < wanted
            && let Some(piece) = pieces.try_next().await?
        {
            rows.append(piece);
        }
        Ok((!rows.is_empty()).then_some((rows, (pieces, WRITE_BYTES.min(wanted + STEP)))))
    })
    .boxed()
}

fn missing_rows(
    source: Arc<dyn Source>,
    table: Arc<Table>,
    source_keys: RowStream,
    target_keys: RowStream,
) -> RowStream {
    async move {
        let mut source_keys = source_keys.peekable();
        // A new partition is mostly empty, and then the target need not be read.
        if std::pin::Pin::new(&mut source_keys).peek().await.is_none() {
            return Ok(stream::empty().boxed());
        }
        let mut comparison = Comparison::default();
        comparison.add(Arc::new(table.key_only()), source_keys.boxed(), target_keys).await?;
        let keys = stream::iter(comparison.into_keys(0, Difference::Missing, KEYS_PER_FETCH));
        let fetch = move |keys: Rows| {
            let (source, table) = (source.clone(), table.clone());
            async move {
                // A key that compares equal to one asked for, in another spelling, is the log's to bring.
                let rows = source.fetch(&table, &keys).await?;
                Ok(rows.map_ok(move |rows| only_keys(&table, rows, &keys)))
            }
        };
        Ok(keys.and_then(fetch).try_flatten().boxed())
    }
    .try_flatten_stream()
    .boxed()
}

pub fn only_keys(table: &Table, rows: Rows, keys: &Rows) -> Rows {
    let (wanted, found): (hashbrown::HashSet<_>, _) =
        (keys.iter().collect(), table.keys_of(rows.iter()));
    if found.iter().all(|key| wanted.contains(&key)) {
        return rows;
    }
    rows.iter()
        .zip(found.iter())
        .filter(|(_, key)| wanted.contains(key))
        .map(|(row, _)| row)
        .collect()
}
