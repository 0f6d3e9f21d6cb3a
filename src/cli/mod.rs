//! The command line. The pods run the same engine through `tidemark pod`.

mod args;
mod commands;
mod completion;
mod memory;
mod multicall;
mod page;
mod plugin;
mod pod;
mod records;
mod reports;
mod termination_message;
mod window;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::args::{Arguments, Command};
use self::multicall::Invoked;
use crate::engine::Pipeline;

/// How long a repair that is told to stop may take over the rows that it is writing.
const GRACE: Duration = Duration::from_secs(5);

pub fn main() -> ExitCode {
    memory::configure();
    // The drivers link two providers between them, and rustls will not choose.
    crate::endpoint::crypto_provider().install_default().expect("none is installed yet");
    let Arguments { command, log_level, time_limit } = match multicall::read() {
        Invoked::ToRun(arguments) => *arguments,
        Invoked::ToComplete(words) => return run(completion::answer_kubectl(words)),
    };
    time_limit.into_iter().for_each(crate::tasks::Limit::set_bulk);
    start_logging(log_level, matches!(command, Command::Operator(_) | Command::Pod));
    // It is large, and each move would take that much more of the stack.
    run(Box::pin(commands::dispatch(command)))
}

fn run(work: impl Future<Output = u8>) -> ExitCode {
    // A node's many cores would each get a thread, and a stream has work for only a few.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .on_thread_park(memory::before_thread_sleeps)
        .enable_all()
        .build()
        .expect("the runtime starts");
    let code = runtime.block_on(async {
        tokio::select! {
            code = work => code,
            never = memory::keep_giving_back() => never,
        }
    });
    runtime.shutdown_background();
    ExitCode::from(code)
}

fn start_logging(level: LevelFilter, as_json: bool) {
    // The drivers' own lines can quote statements, and with them row values.
    let targets = Targets::new()
        .with_target("tidemark", level)
        .with_target("kube", LevelFilter::WARN.min(level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::progress::LogWriter)
        .with_target(false);
    let lines = if as_json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(std::io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(lines.with_filter(targets)).init();
}

/// Runs `work` until SIGINT or SIGTERM. All of the engine's work can be dropped at any point.
async fn until_stopped<T>(work: impl Future<Output = T>) -> Option<T> {
    let [mut interrupt, mut terminate] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| signal(kind).expect("signals can be caught"));
    tokio::select! {
        done = work => Some(done),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    }
}

/// The same, but a repair gets to write the rows that it has already counted against its bounds.
async fn until_stopped_between_writes<T>(
    pipeline: &Pipeline,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = std::pin::pin!(work);
    if let Some(done) = until_stopped(&mut work).await {
        return Some(done);
    }
    tokio::select! {
        biased;
        _ = tokio::time::timeout(GRACE, pipeline.between_writes()) => None,
        done = work => Some(done),
    }
}
