//! Runs each command and returns its exit code.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::args::{Check, Command, Common, Format, Output, Planned, Resync, Writing};
use super::page::{make_folder, print, unwritable};
use super::records::{self, Invocation};
use super::{completion, plugin, pod, reports, until_stopped, until_stopped_between_writes};
use crate::api::input_limits::{MAX_FILE_MIB, check_json_limits};
use crate::api::pod::{Pace, WorkerStatus};
use crate::api::{CdcStream, manifest};
use crate::config::{Budget, SourceConfig};
use crate::drivers::Drivers;
use crate::engine::resync::{Export, Plan, PlanRequest};
use crate::engine::{Declared, Owner, Pipeline, Until};
use crate::error::{Class, Error, Result};
use crate::guard::{Guard, own};
use crate::model::Severity;
use crate::retention::Verdict;
use crate::retention::offline::{self, Outlook};

const OWNER: &str = "command-line";
const FILE_LIMIT_MIB: u64 = MAX_FILE_MIB as u64;

pub async fn dispatch(command: Command) -> u8 {
    let output = command.output().cloned();
    let format = output.as_ref().map_or(Format::Text, |output| output.format);
    // Before the work, so that a long job does not end in a report that cannot be written.
    let folder =
        output.and_then(|output| output.output_dir).map_or(Ok(()), |folder| make_folder(&folder));
    let outcome = match folder {
        Ok(()) => run(command).await,
        Err(error) => Err(error),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error} [{}]", error.reason);
        match (format, &error.key) {
            (Format::Json, key) => {
                let key = key.as_deref().and_then(|key| serde_json::from_str::<serde_json::Value>(key).ok());
                let error = serde_json::json!({"reason": error.reason, "message": error.message, "remedy": error.remedy, "key": key});
                print(&format!("{:#}\n", serde_json::json!({ "error": error })));
            }
            (_, Some(key)) => print(&format!("{}\nThe row's key: {key}\n", error.message)),
            (_, None) => {}
        }
        error.exit_code()
    })
}

async fn run(command: Command) -> Result<u8> {
    match command {
        Command::Operator(options) => {
            let stop = async { until_stopped(std::future::pending::<()>()).await.unwrap_or(()) };
            crate::controller::run(options, stop).await.map(|()| 0)
        }
        Command::Plugin(command) => plugin::run(command).await,
        Command::Completion { shell } => {
            print(&completion::script(shell));
            Ok(0)
        }
        Command::Pod => pod::run().await,
        Command::Preflight(common) => {
            let pipeline = common.any_pipeline()?;
            let findings = match Guard::of(&pipeline.config) {
                Some(guard) => guard.preflight().await,
                None => pipeline.preflight().await,
            };
            let passed = findings.iter().all(|finding| finding.severity != Severity::Error);
            reports::preflight(&findings, passed).emit(&common.output)?;
            Ok(if passed { 0 } else { 2 })
        }
        Command::Run { writing, until_caught_up } => {
            stream(&writing, if until_caught_up { Until::CaughtUp } else { Until::Stopped }).await
        }
        Command::Check(arguments) => check(arguments).await,
        Command::Compare { common, live } => {
            let pipeline = if live { common.pipeline() } else { common.any_pipeline() }?;
            let (comparison, losses) =
                if live { pipeline.compare_live().await? } else { pipeline.compare().await? };
            let invocation = common.invocation().for_stream(&pipeline.config);
            records::comparison(&pipeline.config.id, &comparison, &losses, &invocation)
                .emit(&common.output)?;
            Ok(match (comparison.totals().total(), comparison.count_unverified_rows()) {
                (0, 0) => 0,
                (0, _) => 2,
                _ => 1,
            })
        }
        Command::Resync(command) => resync(command).await,
        Command::Slots(common) => slots(common).await,
        Command::Cleanup { writing, yes } => {
            reports::cleanup(&writing.pipeline()?.clean_up(yes).await?, yes)
                .emit(&writing.common.output)
                .map(|()| 0)
        }
    }
}

async fn stream(writing: &Writing, until: Until) -> Result<u8> {
    let (pipeline, status) = (writing.pipeline()?, watch::Sender::new(WorkerStatus::default()));
    let guarded = async {
        tokio::select! {
            ended = pipeline.run(until, &status) => ended,
            never = pipeline.guard_source() => match never {},
        }
    };
    let finished = until_stopped(guarded).await.transpose()?.is_some();
    reports::run(&status.borrow(), finished).emit(&writing.common.output)?;
    Ok(if finished || until == Until::Stopped { 0 } else { 2 })
}

async fn check(arguments: Check) -> Result<u8> {
    let Check { file, stream, output, .. } = &arguments;
    let (verdict, config) = match &arguments {
        Check {
            backend: Some(backend),
            committed_offset: Some(committed),
            min_available_offset: Some(floor),
            high_watermark: Some(head),
            ..
        } => {
            let offsets = [committed, floor, head].map(String::as_str);
            (offline::judge_ahead(*backend, offsets, &arguments.outlook())?, None)
        }
        Check { sample, .. } => {
            let file = file.as_deref().unwrap_or(Path::new("-"));
            let pipeline = pipeline_of(&manifest::parse(&read(file)?, stream.as_deref())?, false)?;
            let verdict = match (Guard::of(&pipeline.config), &arguments.memory) {
                (Some(guard), file) => check_guarded(&guard, *sample, file.as_deref()).await?,
                (None, None) => pipeline.check(*sample, &mut Default::default()).await,
                (None, Some(_)) => {
                    let message = "--memory is for a stream with `external`";
                    return Err(Error::refused("NotGuarded", message, "Leave it out"));
                }
            };
            (verdict, Some(pipeline.config))
        }
    };
    let verdict = arguments.outage.into_iter().fold(verdict, Verdict::with_outage);
    let manifest = file.as_deref().unwrap_or(Path::new("MANIFEST"));
    let invocation = Invocation::new(manifest, stream.as_deref(), output);
    let invocation = config.iter().fold(invocation, Invocation::for_stream);
    records::check(config.as_ref().map(|it| &*it.id), &verdict, &invocation).emit(output)?;
    Ok(verdict.exit_code())
}

async fn check_guarded(
    guard: &Guard<'_>,
    sample: Duration,
    file: Option<&Path>,
) -> Result<Verdict> {
    let earlier = file.filter(|file| file.exists()).map(read).transpose()?;
    let is_memory = |text: &str| check_json_limits(text).is_ok() && Guard::is_memory(text);
    if let Some((file, _)) = file.zip(earlier.as_ref().filter(|text| !is_memory(text))) {
        let message = format!("{} is not the memory of an earlier check", file.display());
        return Err(Error::refused("BadMemory", message, "Name another file, or remove it"));
    }
    let (verdict, memory) = guard.check(sample, earlier.as_deref()).await;
    if let Some(file) = file {
        // Half a file would forget a gap.
        let draft = file.with_added_extension("new");
        let written = std::fs::write(&draft, memory).and_then(|()| std::fs::rename(&draft, file));
        written.map_err(|error| unwritable(file, &error))?;
    }
    Ok(verdict)
}

async fn slots(common: Common) -> Result<u8> {
    let text = read(&common.file)?;
    let mut streams = manifest::parse_all(&text)?;
    let declare = |stream: &CdcStream| {
        let SourceConfig::Postgres { slot, publication, .. } = stream.config().ok()?.source else {
            return None;
        };
        Some(Declared { id: stream.id(), slot, publication, suspended: stream.spec.suspend })
    };
    let declared: Vec<_> = streams.iter().filter_map(declare).collect();
    // The connection is the environment's, so any of them will do.
    streams.retain(|stream| stream.spec.source.postgres.is_some() && stream.spec.sink.is_some());
    let chosen = match (streams.into_iter().next(), common.stream.as_deref()) {
        (Some(first), None) => first,
        (_, name) => manifest::parse(&text, name)?,
    };
    let inventory = pipeline_of(&own(chosen)?, false)?.inventory(&declared).await?;
    reports::inventory(&inventory).emit(&common.output).map(|()| 0)
}

/// Pairs each `--rows-json` with its `--table`.
fn exports(tables: Vec<String>, files: Vec<PathBuf>) -> Result<Vec<Export>> {
    if tables.len().max(1) != files.len() {
        let message = format!("There are {} --table and {} --rows-json", tables.len(), files.len());
        return Err(Error::refused(
            "BadExport",
            message,
            "Put `--table NAME` before each `--rows-json`",
        ));
    }
    let mut tables = tables.into_iter();
    Ok(files.into_iter().map(|file| Export { table: tables.next(), file }).collect())
}

async fn resync(command: Resync) -> Result<u8> {
    match command {
        Resync::Plan { common, tables, max_rows, rows_json, accept_loss, sample_window } => {
            let mut pipeline = common.pipeline()?;
            pipeline.config.sample_window = sample_window.unwrap_or(pipeline.config.sample_window);
            let (plan, comparison) = if rows_json.is_empty() {
                pipeline.plan(&PlanRequest { tables, max_rows, accept_loss }).await?
            } else {
                pipeline.plan_from_exports(&exports(tables, rows_json)?, max_rows).await?
            };
            // A plan that is only printed as text could never be executed.
            let here = (common.output.format != Format::Json).then(|| ".".into());
            let output = Output {
                output_dir: common.output.output_dir.clone().or(here),
                ..common.output.clone()
            };
            if let Some(folder) = &output.output_dir {
                records::write_actions(folder, &plan, &comparison)?;
            }
            records::plan(&plan, &common.invocation(), output.output_dir.as_deref())
                .emit(&output)
                .map(|()| 0)
        }
        Resync::Execute { planned, approve, max_actions, max_rows_per_second } => {
            let (pipeline, plan) = planned.load()?;
            if approve.trim() != plan.digest {
                let message = format!(
                    "--approve is not the digest of the plan in {}, so nothing was done",
                    planned.plan.display()
                );
                return Err(Error::refused(
                    "WrongDigest",
                    message,
                    "Review the plan, and pass the digest that it states",
                ));
            }
            let ticket = plan.as_reviewed();
            let pace = Pace { max_actions, max_rows_per_second, max_actions_in_all: None };
            let executing = pipeline.execute(&ticket, &plan.digest, pace);
            let execution =
                until_stopped_between_writes(&pipeline, executing).await.unwrap_or_else(|| {
                    let (message, remedy) =
                        ("The repair was stopped", "Execute the plan again to go on");
                    Err(Error::new(Class::NeedsResync, "Interrupted", message, remedy))
                })?;
            let common = &planned.writing.common;
            records::execution(&execution, &plan, pace, &common.invocation(), &planned.plan)
                .emit(&common.output)?;
            Ok(execution.stopped.is_some().into())
        }
        Resync::Promote(ref planned) | Resync::Cancel(ref planned) => {
            let (pipeline, plan) = planned.load()?;
            let entry = match command {
                Resync::Promote(_) => pipeline.promote(&plan.digest).await?,
                _ => pipeline.cancel(&plan.digest).await?,
            };
            let common = &planned.writing.common;
            records::ending(&entry, &plan, &common.invocation()).emit(&common.output).map(|()| 0)
        }
    }
}

fn read(path: &Path) -> Result<String> {
    let unreadable = |cause: String| {
        Error::refused(
            "FileUnreadable",
            format!("{} cannot be read: {cause}", path.display()),
            "Check the path",
        )
    };
    let (limit, mut bytes) = (FILE_LIMIT_MIB << 20, Vec::new());
    let input: std::io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    input
        .and_then(|input| input.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() as u64 > limit {
        return Err(unreadable(format!("it is larger than {FILE_LIMIT_MIB} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn pipeline_of(stream: &CdcStream, take_over: bool) -> Result<Pipeline> {
    Ok(Pipeline::new(
        stream.config()?,
        Arc::new(Drivers),
        Owner { name: OWNER.to_owned(), take_over },
    ))
}

impl Common {
    fn manifest(&self) -> Result<CdcStream> {
        manifest::parse(&read(&self.file)?, self.stream.as_deref())
    }

    fn pipeline(&self) -> Result<Pipeline> {
        pipeline_of(&own(self.manifest()?)?, false)
    }

    fn any_pipeline(&self) -> Result<Pipeline> {
        pipeline_of(&self.manifest()?, false)
    }

    fn invocation(&self) -> Invocation {
        Invocation::new(&self.file, self.stream.as_deref(), &self.output)
    }
}

impl Check {
    fn outlook(&self) -> Outlook {
        let [retention, lag, budget] =
            [self.retention_seconds, self.lag_seconds, self.budget_seconds]
                .map(|seconds| seconds.map(Duration::from_secs));
        let whole = |longest_outage| Budget {
            longest_outage,
            catch_up: Duration::ZERO,
            safety_margin: Duration::ZERO,
            ..Budget::default()
        };
        let budget = budget.map(whole).unwrap_or_default();
        Outlook { retention, lag, budget, now: Some(jiff::Timestamp::now()) }
    }
}

impl Writing {
    fn pipeline(&self) -> Result<Pipeline> {
        pipeline_of(&own(self.common.manifest()?)?, self.take_over)
    }
}

impl Planned {
    fn load(&self) -> Result<(Pipeline, Plan)> {
        let bad = |cause: String| {
            Error::refused(
                "BadPlanFile",
                format!("{} {cause}", self.plan.display()),
                "Pass the cdc_resync_plan.json that `tidemark resync plan` wrote for this stream",
            )
        };
        let pipeline = self.writing.pipeline()?;
        let text = read(&self.plan)?;
        check_json_limits(&text).map_err(|cause| bad(format!("is not a plan: it {cause}")))?;
        let plan: Plan =
            serde_json::from_str(&text).map_err(|error| bad(format!("is not a plan: {error}")))?;
        if plan.stream != pipeline.config.id {
            return Err(bad(format!(
                "is a plan for the stream {}, not {}",
                plan.stream, pipeline.config.id
            )));
        }
        Ok((pipeline, plan))
    }
}
