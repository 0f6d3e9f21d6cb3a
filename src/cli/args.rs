//! Commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

use crate::retention::offline::Backend;

pub const EXIT_CODES: &str =
    "Exit codes: 0 fine; 1 the data needs attention; 2 could not tell, bad input or refused.";
const CONNECTIONS: &str = "Commands with -f connect to TIDEMARK_SOURCE_URL and TIDEMARK_SINK_URL.
Those from status to verify work through a cluster, also as `kubectl tidemark`.";

/// Change-data-capture streams that never lose a change in silence.
#[derive(Debug, Parser)]
#[command(name = "tidemark", version, after_help = format!("{CONNECTIONS}\n{EXIT_CODES}"))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// How much to log on standard error: off, error, warn, info or debug.
    #[arg(long, global = true, env = "TIDEMARK_LOG", default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
    /// How long to wait for a batch to be read or written before trying again. By default 2m.
    #[arg(long, global = true, env = "TIDEMARK_TIME_LIMIT", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub time_limit: Option<Duration>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    #[command(flatten)]
    Plugin(super::plugin::Command),
    /// Print the script that completes `tidemark` in a shell.
    Completion { shell: clap_complete::Shell },
    /// Run the controllers in a cluster.
    Operator(crate::controller::Options),
    /// Do the task that the operator gave this pod.
    #[command(hide = true)]
    Pod,
    /// List every missing setting and right, each with its fix. Read-only.
    Preflight(Common),
    /// Copy the tables, then stream their changes. Exits 1 on a gap.
    Run {
        #[command(flatten)]
        writing: Writing,
        /// Exit once all that was committed before the start is in the sink.
        #[arg(long)]
        until_caught_up: bool,
    },
    /// Say whether history continues from the committed offset, and for how long it will. Read-only.
    Check(Check),
    /// Compare source and targets by value. Exits 1 if any row differs; if none does, clears an accepted loss.
    Compare {
        #[command(flatten)]
        common: Common,
        /// The stream is running: wait for it, and count no change in flight as a difference.
        #[arg(long)]
        live: bool,
    },
    /// Repair targets after a gap or drift.
    #[command(subcommand)]
    Resync(Resync),
    /// List the source's replication slots and publications, and whose they are. Read-only.
    ///
    /// Give it all your streams, so that it takes none of their slots for an orphan.
    Slots(Common),
    /// Remove this stream's slot, publication and checkpoint. Targets stay.
    Cleanup {
        #[command(flatten)]
        writing: Writing,
        /// Do it. Without this, only say what would be removed.
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum Resync {
    /// Compare, and make a plan to approve. Changes no database.
    Plan {
        #[command(flatten)]
        common: Common,
        /// Plan for this table only; can be repeated. By default the tables with a gap, or else all.
        #[arg(long = "table", value_name = "NAME")]
        tables: Vec<String>,
        /// Make no plan if more rows differ, and keep its bounds within this.
        #[arg(long, value_name = "N")]
        max_rows: Option<u64>,
        /// Take a table's rows from this JSON array or JSON Lines file, and do not connect to the
        /// source. With several tables, give one after each --table.
        #[arg(long, value_name = "FILE")]
        rows_json: Vec<PathBuf>,
        /// Plan to repair nothing, and to move the offset over the gap with the targets as they are.
        #[arg(long, conflicts_with = "rows_json")]
        accept_loss: bool,
        /// The least time over which to measure the source's write rate. By default
        /// spec.resync.sampleWindow, or else 5s.
        #[arg(long, env = "TIDEMARK_SAMPLE_WINDOW", value_parser = humantime::parse_duration, value_name = "TIME")]
        sample_window: Option<Duration>,
    },
    /// Repair and verify. Never moves the offset. Exits 1 while work is left.
    Execute {
        #[command(flatten)]
        planned: Planned,
        /// The plan's digest.
        #[arg(long, value_name = "DIGEST")]
        approve: String,
        /// Stop after this many rows. Run it again to go on.
        #[arg(long, value_name = "N")]
        max_actions: Option<u64>,
        /// Write or delete no more rows than this in a second.
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        max_rows_per_second: Option<u64>,
    },
    /// Move the offset to the anchor of a verified plan, or of one that accepts a loss.
    Promote(Planned),
    /// End a plan without promoting it, and mark its digest spent.
    Cancel(Planned),
}

#[derive(Debug, Args)]
pub struct Common {
    /// A YAML or JSON file with a CdcStream, or - for standard input.
    #[arg(short, long, alias = "filename")]
    pub file: PathBuf,
    /// Which CdcStream, if the file has several.
    #[arg(long, value_name = "NAME")]
    pub stream: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Writing {
    #[command(flatten)]
    pub common: Common,
    /// Take the stream over from the cluster that owns it.
    #[arg(long)]
    pub take_over: bool,
}

#[derive(Debug, Args)]
pub struct Planned {
    #[command(flatten)]
    pub writing: Writing,
    /// The path of cdc_resync_plan.json.
    #[arg(long)]
    pub plan: PathBuf,
}

#[derive(Debug, Clone, Args)]
pub struct Output {
    /// Of the report on standard output.
    #[arg(short = 'o', long, alias = "output", value_enum, default_value = "text")]
    pub format: Format,
    /// Also write the report here, as JSON and as Markdown.
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Debug, Args)]
pub struct Check {
    /// A YAML or JSON file with a CdcStream, or - for standard input.
    #[arg(
        short,
        long,
        alias = "filename",
        required_unless_present = "offline",
        conflicts_with = "offline"
    )]
    pub file: Option<PathBuf>,
    /// Which CdcStream, if the file has several.
    #[arg(long, value_name = "NAME")]
    pub stream: Option<String>,
    /// Exit 0 only if history would last were the stream down this long from now, else 1.
    #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
    pub outage: Option<Duration>,
    /// How long to watch the write rate and the backlog.
    #[arg(long, env = "TIDEMARK_SAMPLE", default_value = "2s", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub sample: Duration,
    /// With `external`: a file that carries what one check saw to the next. Without it, neither an
    /// offset that stands still nor a gap that the tool has moved over can be seen.
    #[arg(long, conflicts_with = "offline", value_name = "FILE")]
    pub memory: Option<PathBuf>,
    /// Decide from three offsets, with no connection.
    #[arg(long, requires_all = ["backend", "committed_offset", "min_available_offset", "high_watermark"])]
    pub offline: bool,
    /// Whose offsets they are.
    #[arg(long, value_enum, requires = "offline")]
    pub backend: Option<Backend>,
    /// All up to here has been applied.
    #[arg(long, requires = "offline", value_name = "OFFSET")]
    pub committed_offset: Option<String>,
    /// The oldest that the source still has.
    #[arg(long, requires = "offline", value_name = "OFFSET")]
    pub min_available_offset: Option<String>,
    /// The end of the source's log.
    #[arg(long, requires = "offline", value_name = "OFFSET")]
    pub high_watermark: Option<String>,
    /// How long the source keeps a change, for the time to loss.
    #[arg(long, requires = "offline", value_name = "N")]
    pub retention_seconds: Option<u64>,
    /// The age of the committed offset. By default taken from its time, or else estimated from its position.
    #[arg(long, requires = "offline", value_name = "N")]
    pub lag_seconds: Option<u64>,
    /// A time to loss below this is at_risk. By default 12 hours, as a manifest's three parts add up.
    #[arg(long, requires = "retention_seconds", value_name = "N")]
    pub budget_seconds: Option<u64>,
    #[command(flatten)]
    pub output: Output,
}

impl Command {
    pub fn output(&self) -> Option<&Output> {
        let common = match self {
            Self::Operator(_) | Self::Pod | Self::Completion { .. } => return None,
            Self::Plugin(command) => return Some(&command.options().output),
            Self::Check(check) => return Some(&check.output),
            Self::Preflight(common)
            | Self::Compare { common, .. }
            | Self::Slots(common)
            | Self::Resync(Resync::Plan { common, .. }) => common,
            Self::Run { writing, .. } | Self::Cleanup { writing, .. } => &writing.common,
            Self::Resync(
                Resync::Execute { planned, .. }
                | Resync::Promote(planned)
                | Resync::Cancel(planned),
            ) => &planned.writing.common,
        };
        Some(&common.output)
    }
}
