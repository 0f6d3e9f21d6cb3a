//! The reports of an incident. Each gives a verdict, its evidence, what changes, and the next command.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::json;

use super::args::Output;
use super::page::{Page, unwritable};
use super::reports::{listed, sentence, size, span, with_losses};
use super::window;
use crate::api::bounds::{WriteRate, describe_bounds};
use crate::api::pod::{Level, Pace, superseded};
use crate::config::StreamConfig;
use crate::engine::compare::{Comparison, Difference, TableCounts};
use crate::engine::resync::{Execution, Plan, STAGE_COMPLETE, Settlement};
use crate::error::Result;
use crate::retention::{Backlog, Trend, Verdict};
use crate::sink::View;
use crate::state::LedgerEntry;

pub const PLAN: &str = "cdc_resync_plan";
const ACTIONS: &str = "cdc_resync_actions.json";

const A_YEAR: u64 = 365 * 86_400;
/// A running worker that keeps up stays under this lag.
const NOTABLE_LAG_SECONDS: u64 = 30;

pub const VERDICT: &str = "Verdict";
pub const EVIDENCE: &str = "Evidence";
pub const NEXT: &str = "Next command";

/// The flags that the next command shares with this one, so that its report joins the record.
pub struct Invocation {
    flags: String,
    /// Then no command of Tidemark's runs or repairs the stream.
    is_guarded: bool,
}

impl Invocation {
    pub fn new(manifest: &Path, stream: Option<&str>, output: &Output) -> Self {
        let mut flags = flag("-f", manifest);
        flags.extend(stream.map(|name| flag("--stream", Path::new(name))));
        flags.extend(output.output_dir.as_deref().map(|folder| flag("--output-dir", folder)));
        Self { flags, is_guarded: false }
    }

    pub fn for_stream(self, config: &StreamConfig) -> Self {
        Self { is_guarded: config.external.is_some(), ..self }
    }

    fn of(&self, command: &str) -> String {
        format!("tidemark {command}{}", self.flags)
    }

    fn execute(&self, plan: &Plan, file: &Path) -> String {
        format!("{}{} --approve {}", self.of("resync execute"), flag("--plan", file), plan.digest)
    }
}

fn flag(name: &str, value: &Path) -> String {
    format!(" {name} {}", shell_word(&value.to_string_lossy()))
}

pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "-_./:=".contains(character));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn with_counts(page: Page, tables: &[TableCounts]) -> Page {
    let row =
        |TableCounts { name, source_rows, target_rows, differences: found, .. }: &TableCounts| {
            let [a, b, c, d, e] = [
                *source_rows,
                *target_rows,
                found.missing_in_target,
                found.extra_in_target,
                found.value_mismatch,
            ]
            .map(|count| count.to_string());
            [name.clone(), a, b, c, d, e]
        };
    page.grid(
        ["Table", "Source rows", "Target rows", "Missing", "Stale", "Changed"],
        tables.iter().map(row),
    )
}

fn with_views(page: Page, plan: &Plan) -> Page {
    let page = page.section("Views that depend on the target");
    let row = |View { name, kind, reads }: &View| {
        [name.clone(), reads.clone(), kind.consequence().to_owned()]
    };
    match plan.views.as_deref() {
        None => page.say("The sink would not list its views."),
        Some([]) => page.say("No view that this login can see depends on the targets."),
        Some(views) => page.grid(["View", "Reads", "After this plan it"], views.iter().map(row)),
    }
}

fn backlog(backlog: Backlog) -> String {
    match (backlog.trend, backlog.gone_in_seconds) {
        (_, Some(seconds)) => format!("shrinking, and gone in {}", span(seconds)),
        (Trend::CaughtUp, _) => "none to speak of".to_owned(),
        (Trend::Growing, _) => "growing".to_owned(),
        (Trend::Steady | Trend::Shrinking, _) => "not shrinking".to_owned(),
    }
}

fn outage(verdict: &Verdict) -> Option<String> {
    let outage = verdict.outage.as_ref()?;
    let length = span(outage.seconds);
    let answer = match outage.survives {
        Some(true) => format!("The stream would survive an outage of {length}."),
        Some(false) => format!("The stream would NOT survive an outage of {length}."),
        None => format!("Whether the stream would survive an outage of {length} is not known."),
    };
    let Some(bytes) = outage.retained_bytes else { return Some(answer) };
    let over = verdict.wal_budget_bytes.is_some_and(|budget| bytes > budget);
    let remark = match verdict.peak_bytes_per_second {
        Some(0) => ", but the source was quiet while sampled: ask again under load",
        _ if over => ", which is over its WAL budget",
        _ => "",
    };
    Some(format!("{answer} It would take {} of WAL on the source{remark}.", size(bytes)))
}

/// `stream` is None for an offline check.
pub fn check(stream: Option<&str>, verdict: &Verdict, invocation: &Invocation) -> Page {
    let level = json!(verdict.level);
    let title = format!("Retention: {} ({})", level.as_str().unwrap_or_default(), verdict.reason);
    let time_to_loss = match (verdict.level, verdict.time_to_loss_seconds) {
        (Level::Healthy | Level::AtRisk, Some(seconds)) => Some(span(seconds)),
        (Level::Healthy, None) if stream.is_some() => Some("no limit".to_owned()),
        _ => None,
    };
    let page = Page::new("cdc_retention_check", title, verdict)
        .section(VERDICT)
        .say(sentence(&verdict.message))
        .say(outage(verdict).unwrap_or_default())
        .drawing(window::draw(verdict));
    let page = verdict.warnings.iter().fold(page, |page, warning| {
        page.facts([
            ("Warning", Some(sentence(&warning.message))),
            ("Fix", Some(warning.fix.clone())),
        ])
    });
    let wal_budget =
        verdict.wal_budget_bytes.zip(verdict.time_to_wal_budget_seconds).map(|(bytes, left)| {
            match left {
                0 => format!("{}, reached", size(bytes)),
                A_YEAR.. => format!("{}, far off at this rate", size(bytes)),
                _ => {
                    format!("{}, reached in {} if the stream stopped now", size(bytes), span(left))
                }
            }
        });
    let page =
        with_losses(page, "Accepted loss", &verdict.accepted_losses).section(EVIDENCE).facts([
            ("Stream", Some(stream.unwrap_or("none: the offsets were given").to_owned())),
            ("Oldest available", verdict.min_available_offset.clone()),
            ("Committed offset", verdict.committed_offset.clone()),
            ("High watermark", verdict.high_watermark.clone()),
            ("Lag", verdict.lag_seconds.map(span)),
            ("Backlog", verdict.backlog.map(backlog)),
            (
                "Peak write rate",
                verdict.peak_bytes_per_second.map(|rate| format!("{} a second", size(rate))),
            ),
            ("Log retained", verdict.retained_bytes.map(size)),
            ("WAL budget", wal_budget),
            ("Time to loss", time_to_loss),
            ("Tables with a gap", listed(&verdict.tables_with_gap)),
            ("Held, and so stale", listed(&verdict.held_tables)),
        ]);
    let page = page.section(NEXT).say(sentence(&verdict.next_step));
    match verdict.level {
        Level::GapDetected | Level::AtRisk if invocation.is_guarded => page,
        Level::GapDetected => page.command(invocation.of("resync plan")),
        Level::Unknown if stream.is_some() => page.command(invocation.of("preflight")),
        Level::AtRisk if stream.is_some() => page.command(invocation.of("run")),
        _ if !verdict.accepted_losses.is_empty() => {
            page.say("To see what the accepted loss left behind:").command(invocation.of("compare"))
        }
        Level::Healthy if verdict.exit_code() != 0 => {
            page.say("Have the source keep more before the outage.")
        }
        Level::Healthy
            if let Some(lag) = verdict.lag_seconds.filter(|&lag| lag >= NOTABLE_LAG_SECONDS) =>
        {
            let lag = span(lag);
            page.say(format!("No history is lost, but the sink is up to {lag} behind. Check that the stream is running."))
        }
        Level::Healthy => page.say("There is nothing to do."),
        Level::AtRisk | Level::Unknown => page,
    }
}

pub fn comparison(
    stream: &str,
    comparison: &Comparison,
    losses: &Settlement,
    invocation: &Invocation,
) -> Page {
    let (tables, totals) = (comparison.counts(), comparison.totals());
    let unverified_rows = comparison.count_unverified_rows();
    let is_equal = totals.total() == 0 && unverified_rows == 0;
    let (title, verdict) = match totals.total() {
        0 if is_equal => {
            ("Source and target are equal".to_owned(), "has the source's rows, value for value")
        }
        0 => (
            format!("{unverified_rows} rows could not be verified"),
            "has no proved difference from the source, and is not proved equal to it",
        ),
        count => (format!("{count} rows differ"), "differs from the source"),
    };
    // Plans share these counts, and have no such key.
    let to_json = |counts: &TableCounts| {
        let mut json = json!(counts);
        json["unverifiedRows"] = counts.unverified_rows.into();
        json
    };
    let table_reports: Vec<_> = tables.iter().map(to_json).collect();
    let json = json!({"equal": is_equal, "tables": table_reports, "totals": totals, "unverifiedRows": unverified_rows, "acceptedLosses": losses.open, "clearedLosses": losses.cleared});
    let page = Page::new("cdc_compare", title, &json)
        .section(VERDICT)
        .say(format!("The target of {stream} {verdict}."));
    let page = with_losses(
        with_losses(page, "Accepted loss", &losses.open),
        "Now cleared",
        &losses.cleared,
    );
    let unverified = tables.iter().filter(|table| table.unverified_rows > 0).map(|table| {
        ("Unverified", Some(format!("{} rows of {}", table.unverified_rows, table.name)))
    });
    let page = with_counts(page.section(EVIDENCE), &tables).facts(unverified).section(NEXT);
    if is_equal {
        return page.say("There is nothing to repair.");
    }
    if totals.total() == 0 {
        return page
            .say("These rows kept changing, and the target never showed a version that the source had shown. Compare again when they change less often:")
            .command(invocation.of("compare --live"));
    }
    if invocation.is_guarded {
        return page.say("Changes that the tool has not applied yet count too. If it has caught up, have it take a new snapshot, and remove the stale rows.");
    }
    page.say("Changes that the stream has not applied yet count too. If it has caught up, plan the repair:")
        .command(invocation.of("resync plan"))
}

pub fn plan(plan: &Plan, invocation: &Invocation, folder: Option<&Path>) -> Page {
    let (totals, is_exported) = (plan.totals, !plan.exports.is_empty());
    let cause = match &plan.gap {
        Some(gap) => sentence(&gap.message),
        None if is_exported => {
            "The source was not asked: this plan rests on exported rows.".to_owned()
        }
        None => "There is no gap; this plan repairs drift.".to_owned(),
    };
    let kind = if plan.accepts_loss { "Plan to accept a loss" } else { "Resync plan" };
    let page = Page::new(PLAN, format!("{kind} {} for {}", plan.digest, plan.stream), plan)
        .section(VERDICT)
        .say(format!("{cause} {} rows differ.", totals.total()));
    let page = plan
        .warnings
        .iter()
        .fold(page, |page, warning| page.say(format!("Warning: {}", sentence(warning))));
    let page = with_counts(page.section(EVIDENCE), &plan.tables).facts([
        ("Source", Some(plan.source_identity.clone())),
        ("Rows from", listed(&plan.exports)),
        ("Oldest available", plan.min_available_offset.clone()),
        ("Committed offset", plan.committed_offset.clone()),
        ("High watermark", plan.high_watermark.clone()),
        ("Write rate", plan.write_rate.map(WriteRate::describe)),
        ("Keys to review", folder.map(|folder| folder.join(ACTIONS).display().to_string())),
    ]);
    let change = if plan.accepts_loss {
        "No row will be repaired. Promotion will move the offset over the gap, and the stream will show the loss until a comparison comes out clean.".to_owned()
    } else {
        format!(
            "Execution will read the live source, write the rows that differ ({} now) and delete the stale ones ({} now). No table is dropped, and the offset stays until the plan is promoted.",
            totals.upserts(),
            totals.extra_in_target
        )
    };
    let if_lost =
        is_exported.then(|| "the stream's own, if the source has given up its log".to_owned());
    let page = page.section("What will change").say(change).facts([
        ("Bounds", Some(describe_bounds(plan.bounds, plan.bounds_growth))),
        ("Slot to replace", plan.replaces_slot.clone().or(if_lost)),
    ]);
    let file = folder.unwrap_or(Path::new(".")).join(format!("{PLAN}.json"));
    with_views(page, plan)
        .section(NEXT)
        .say("Nothing has been written. To approve the plan:")
        .command(invocation.execute(plan, &file))
}

/// Written as it is read, since there may be more keys than fit in memory.
pub fn write_actions(folder: &Path, plan: &Plan, comparison: &Comparison) -> Result<()> {
    let path = folder.join(ACTIONS);
    let failed = |error| unwritable(&path, &error);
    let mut file = BufWriter::new(File::create(&path).map_err(failed)?);
    write!(file, "{{\"digest\": {}, \"actions\": [", json!(plan.digest)).map_err(failed)?;
    let mut separator = "";
    // A plan that accepts a loss lists the same keys: those that it leaves as they are.
    for (index, compared) in comparison.tables.iter().enumerate() {
        for difference in Difference::ALL {
            let action = match difference {
                _ if plan.accepts_loss => "none",
                Difference::Stale => "delete",
                Difference::Changed | Difference::Missing => "upsert",
            };
            let head = format!(
                "{{\"table\": {}, \"action\": \"{action}\", \"reason\": {}, \"key\": ",
                json!(compared.table.name),
                json!(difference)
            );
            comparison.for_each_key(index, difference, |key, _| {
                write!(
                    file,
                    "{}\n{head}{}}}",
                    std::mem::replace(&mut separator, ","),
                    compared.table.show_key(key)
                )
                .map_err(failed)
            })?;
        }
    }
    writeln!(file, "\n]}}").and_then(|()| file.flush()).map_err(failed)
}

pub fn execution(
    execution: &Execution,
    plan: &Plan,
    pace: Pace,
    invocation: &Invocation,
    plan_file: &Path,
) -> Page {
    let (state, verdict) = match &execution.stopped {
        Some(cause) => ("is not verified", sentence(&cause.message)),
        None if execution.accepts_loss => {
            ("accepts a loss", "Nothing was repaired or verified, as the plan says.".to_owned())
        }
        None => ("is verified", "The targets have the source's rows, value for value, but for changes that the log still holds.".to_owned()),
    };
    let title = format!("Resync {} {state}", execution.digest);
    let page = Page::new("cdc_resync_execution", title, execution).section(VERDICT).say(verdict);
    let caption = if execution.tables.is_empty() { "" } else { "Before this run wrote:" };
    let page = with_counts(page.section(EVIDENCE).say(caption), &execution.tables)
        .facts([("Stream", Some(plan.stream.clone())), ("Anchor", Some(execution.anchor.clone()))])
        .section("What changed")
        .facts([
            ("Applied by this run", Some(execution.applied.to_string())),
            ("Left", (!execution.accepts_loss).then(|| execution.remaining.to_string())),
            (
                "Under this plan",
                Some(format!("{} upserts and {} deletes", execution.upserts, execution.deletes)),
            ),
            ("Bounds", Some(describe_bounds(execution.bounds, None))),
        ]);
    let page = with_views(page, plan).section(NEXT);
    let Some(cause) = &execution.stopped else {
        return page
            .say("The offset has not moved. To move it to the anchor:")
            .command(invocation.of("resync promote") + &flag("--plan", plan_file));
    };
    let mut again = invocation.execute(plan, plan_file);
    let stage = pace.max_actions.filter(|_| cause.reason == STAGE_COMPLETE);
    again.extend(stage.map(|rows| format!(" --max-actions {rows}")));
    again.extend(pace.max_rows_per_second.map(|rows| format!(" --max-rows-per-second {rows}")));
    let is_over = superseded::ALL.contains(&cause.reason.as_str());
    page.say(format!("The offset has not moved. {}", sentence(&cause.remedy))).command(if is_over {
        invocation.of("resync plan")
    } else {
        again
    })
}

pub fn ending(entry: &LedgerEntry, plan: &Plan, invocation: &Invocation) -> Page {
    let fate = if entry.outcome == LedgerEntry::LOSS_ACCEPTED {
        "not in the target. The stream shows that until a comparison comes out clean"
    } else {
        "in the target only as their net effect"
    };
    let verdict = match (&entry.lost_from, &entry.lost_to) {
        (Some(from), Some(to)) => format!("The changes between {from} and {to} are {fate}."),
        (None, Some(to)) => format!("The changes up to {to} are {fate}."),
        _ => "The digest is spent. Tables with no gap stream on; the others need a new plan."
            .to_owned(),
    };
    let title = format!("Resync {}: {}", entry.digest, entry.outcome);
    let page = Page::new("cdc_resync_ledger_entry", title, entry)
        .section(VERDICT)
        .say(verdict)
        .section(EVIDENCE)
        .facts([
            ("Stream", Some(plan.stream.clone())),
            ("Gap", entry.cause.as_ref().map(|loss| sentence(&loss.message))),
            ("In the ledger since", Some(format!("{:.0}", entry.at))),
        ])
        .section("What changed")
        .facts([
            ("Tables", listed(&entry.tables)),
            ("Rows", Some(format!("{} upserts and {} deletes", entry.upserts, entry.deletes))),
            ("Offset", entry.lost_to.clone()),
        ]);
    with_views(page, plan).section(NEXT).say("To stream again:").command(invocation.of("run"))
}
