//! Streaming, copying, comparing and resyncing, written once against [`Source`] and [`Sink`].

mod admit;
mod backlog;
mod binding;
mod check;
pub mod compare;
mod conflicts;
mod copy;
mod housekeeping;
mod inbox;
mod lag;
mod omitted;
mod pending;
mod preflight;
mod ranged;
pub mod resync;
mod retry;
mod schema;
mod shards;
mod sizes;
mod spellings;
mod stall;
mod stream;
mod survey;
mod task;
mod verify;
mod worker;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use tokio::sync::{Mutex, watch};

pub use self::housekeeping::Declared;
use self::lag::LagTracker;
pub use self::shards::Shards;
pub use self::worker::Until;
use crate::api::pod::WorkerStatus;
use crate::config::StreamConfig;
use crate::error::Result;
use crate::sink::Sink;
use crate::source::{Source, require_primary};

#[async_trait]
pub trait Connect: Send + Sync {
    async fn source(&self, config: &StreamConfig) -> Result<Arc<dyn Source>>;
    async fn sink(&self, config: &StreamConfig) -> Result<Box<dyn Sink>>;
}

/// In whose name a process writes.
#[derive(Debug, Clone)]
pub struct Owner {
    pub name: String,
    pub take_over: bool,
}

/// One process's hold on one stream.
pub struct Pipeline {
    pub config: StreamConfig,
    pub shards: Shards,
    connect: Arc<dyn Connect>,
    owner: Owner,
    holder: u64,
    /// Once set, the fence is taken again only if nobody else has had it since.
    has_held_fence: AtomicBool,
    /// How far an execution has come.
    pub repair_status: watch::Sender<WorkerStatus>,
    /// Held from when a repair counts rows against its bounds until it has written them.
    writing: Mutex<()>,
    lag: LagTracker,
}

struct Ends {
    source: Arc<dyn Source>,
    sink: Box<dyn Sink>,
}

impl Pipeline {
    pub fn new(config: StreamConfig, connect: Arc<dyn Connect>, owner: Owner) -> Self {
        Self {
            config,
            shards: Shards::default(),
            connect,
            owner,
            holder: fastrand::u64(..1 << 48),
            has_held_fence: AtomicBool::new(false),
            repair_status: watch::Sender::default(),
            writing: Mutex::default(),
            lag: LagTracker::default(),
        }
    }

    async fn primary(&self) -> Result<Arc<dyn Source>> {
        let source = self.connect.source(&self.config).await?;
        require_primary(&*source)?;
        Ok(source)
    }

    async fn ends(&self) -> Result<Ends> {
        let (source, sink) = futures::try_join!(self.primary(), self.connect.sink(&self.config))?;
        Ok(Ends { source, sink })
    }
}
