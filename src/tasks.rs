//! Background work and time limits that every driver needs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::SinkExt;
use futures::channel::mpsc;
use futures::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::error::{Error, Result};

/// How long a call may take.
#[derive(Debug, Clone, Copy)]
pub enum Limit {
    /// For connecting, and for a question that a healthy server answers at once.
    Quick,
    /// For a batch, or the next piece of a scan.
    Bulk,
    /// For work that grows with a table, or waits for other people's transactions.
    Long,
}

static BULK_LIMIT: OnceLock<Duration> = OnceLock::new();

impl Limit {
    /// The other limits follow it. Only the first call counts.
    pub fn set_bulk(limit: Duration) {
        BULK_LIMIT.get_or_init(|| limit);
    }
}

impl From<Limit> for Duration {
    fn from(limit: Limit) -> Self {
        let bulk = BULK_LIMIT.get().copied().unwrap_or(Self::from_secs(120));
        match limit {
            Limit::Quick => (bulk / 6).max(bulk.min(Self::from_secs(20))),
            Limit::Bulk => bulk,
            Limit::Long => bulk.max(Self::from_hours(6)),
        }
    }
}

/// A task that ends when this is dropped.
pub struct Background<T>(pub JoinHandle<T>);

impl<T: Send + 'static> Background<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub async fn join(mut self) -> T {
        (&mut self.0).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub async fn within<T>(
    limit: impl Into<Duration>,
    server: &str,
    call: impl Future<Output = T>,
) -> Result<T> {
    let limit = limit.into();
    tokio::time::timeout(limit, call).await.map_err(|_| {
        Error::transient(
            "Timeout",
            format!("The {server} did not answer within {}", humantime::format_duration(limit)),
        )
    })
}

/// The calls' results in their order, or the first error. One call for each table would crowd a server.
pub fn few_at_once<T, F: Future<Output = Result<T>>, I: IntoIterator<Item = F>>(
    calls: I,
) -> impl Future<Output = Result<Vec<T>>> + use<T, F, I> {
    const AT_ONCE: usize = 8;
    futures::stream::iter(Vec::from_iter(calls)).buffered(AT_ONCE).try_collect()
}

/// Where the work of [`produce`] puts its items.
pub struct Outlet<T>(mpsc::Sender<Result<T>>);

impl<T> Outlet<T> {
    /// Returns once the item has been taken.
    pub async fn send(&mut self, item: T) {
        // Whoever drops the stream drops the work too.
        let _ = self.0.send(Ok(item)).await;
    }
}

/// The items that `work` sends, and then its error if it fails. It runs only while it is polled.
pub fn produce<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
    work: impl FnOnce(Outlet<T>) -> F,
) -> BoxStream<'static, Result<T>> {
    let (mut sender, receiver) = mpsc::channel(0);
    let work = work(Outlet(sender.clone()));
    let driver = futures::stream::once(async move {
        if let Err(error) = work.await {
            let _ = sender.send(Err(error)).await;
        }
    });
    futures::stream::select(receiver, driver.filter_map(async |()| None)).boxed()
}

/// Runs `stream` in a task of its own, at most `depth` items ahead of the consumer.
pub fn ahead<T: Send + 'static>(
    depth: usize,
    stream: impl Stream<Item = T> + Send + 'static,
) -> BoxStream<'static, T> {
    let (sender, receiver) = tokio::sync::mpsc::channel(depth);
    let task = Background::spawn(async move {
        let mut stream = std::pin::pin!(stream);
        while let Ok(place) = sender.reserve().await
            && let Some(item) = stream.next().await
        {
            place.send(item);
        }
    });
    futures::stream::unfold((receiver, task), |(mut receiver, task)| async move {
        match receiver.recv().await {
            Some(item) => Some((item, (receiver, task))),
            None => {
                // A panic must not look like the end of the rows.
                task.join().await;
                None
            }
        }
    })
    .fuse()
    .boxed()
}

/// As [`ahead`], by at most `budget` bytes, or one item that is larger.
pub fn ahead_by<T: Send + 'static>(
    budget: usize,
    weigh: fn(&T) -> usize,
    stream: impl Stream<Item = T> + Send + 'static,
) -> BoxStream<'static, T> {
    const MOST_ITEMS: usize = 1024;
    let room = Arc::new(Semaphore::new(budget));
    let admitted = stream.then(move |item| {
        let place = room.clone().acquire_many_owned(weigh(&item).min(budget) as u32);
        async { (place.await, item) }
    });
    ahead(MOST_ITEMS, admitted).map(|(_place, item)| item).boxed()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_gets_ahead_by_its_budget_and_no_item_is_too_large() {
        let made = Arc::new(AtomicUsize::new(0));
        let counted = made.clone();
        let items = futures::stream::iter([40, 40, 40, 500, 40])
            .inspect(move |_| _ = counted.fetch_add(1, Ordering::Relaxed));
        let waiting = ahead_by(100, |&size| size, items);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(made.load(Ordering::Relaxed), 3);
        assert_eq!(waiting.collect::<Vec<_>>().await, [40, 40, 40, 500, 40]);
    }
}
