//! The reports of the commands that are no step in an incident; [`super::records`] has the others.

use std::time::Duration;

use serde_json::json;

use super::page::Page;
use crate::api::pod::{AcceptedLoss, WorkerStatus};
use crate::model::{Finding, Severity};
use crate::source::{Inventory, SlotState};

pub fn sentence(text: &str) -> String {
    if text.is_empty() || text.ends_with(['.', ';', '?']) {
        text.to_owned()
    } else {
        format!("{text}.")
    }
}

pub fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    Some(names.into_iter().map(String::as_str).collect::<Vec<_>>().join(", "))
        .filter(|names| !names.is_empty())
}

/// To the two largest units.
pub fn span(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds))
        .to_string()
        .split(' ')
        .take(2)
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn with_losses(page: Page, label: &'static str, losses: &[AcceptedLoss]) -> Page {
    page.facts(losses.iter().map(|loss| (label, Some(sentence(&loss.to_string())))))
}

pub fn preflight(findings: &[Finding], passed: bool) -> Page {
    let title = if passed { "Preflight passed" } else { "Preflight failed" };
    findings.iter().fold(
        Page::new("cdc_preflight", title, &json!({"passed": passed, "findings": findings})),
        |page, finding| {
            let severity = if finding.severity == Severity::Error { "Error" } else { "Warning" };
            page.facts([
                (severity, Some(sentence(&finding.message))),
                ("Fix", Some(finding.fix.clone()).filter(|fix| !fix.is_empty())),
            ])
        },
    )
}

pub fn run(status: &WorkerStatus, caught_up: bool) -> Page {
    let WorkerStatus { committed_offset, rows_copied, changes_applied, waiting_tables, .. } =
        status;
    let json = json!({"caughtUp": caught_up, "committedOffset": committed_offset, "rowsCopied": rows_copied, "changesApplied": changes_applied, "waitingTables": waiting_tables, "acceptedLosses": status.accepted_losses});
    let page =
        Page::new("cdc_run", if caught_up { "Caught up" } else { "Stopped" }, &json).facts([
            ("Committed offset", committed_offset.clone()),
            ("Rows copied", Some(rows_copied.to_string())),
            ("Changes applied", Some(changes_applied.to_string())),
            ("Not streamed", listed(waiting_tables)),
        ]);
    with_losses(page, "Accepted loss", &status.accepted_losses)
}

pub fn inventory(inventory: &Inventory) -> Page {
    let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
    let owner = |tool, stream: &Option<String>| or_dash(stream.as_deref().or(tool));
    let slots = inventory.slots.iter().map(|slot| {
        let retained = slot.retained_bytes.map(|bytes| size(bytes.max(0) as u64));
        let [database, plugin, retained, status] =
            [&slot.database, &slot.plugin, &retained, &slot.wal_status]
                .map(|it| or_dash(it.as_deref()));
        let state = or_dash(json!(slot.state).as_str());
        [
            slot.name.clone(),
            owner(slot.owner, &slot.stream),
            state,
            database,
            plugin,
            retained,
            status,
        ]
    });
    let publications = inventory.publications.iter().map(|it| {
        let tables = if it.all_tables { "all".to_owned() } else { it.tables.join(", ") };
        [it.name.clone(), owner(it.owner, &it.stream), tables]
    });
    let most = inventory.max_slots.map(|most| format!(" of {most}")).unwrap_or_default();
    let title = format!(
        "Slots: {}{most}. Publications: {}.",
        inventory.slots_used,
        inventory.publications.len()
    );
    let mut page = Page::new("cdc_slots", title, inventory)
        .grid(["Slot", "Owner", "State", "Database", "Plugin", "WAL held", "WAL status"], slots)
        .grid(["Publication", "Owner", "Tables"], publications);
    for slot in &inventory.slots {
        let Some(drop_sql) = &slot.drop_sql else { continue };
        let name = &slot.name;
        page = if slot.state == SlotState::Resumable {
            page.say(format!(
                "The slot {name} has a checkpoint in the sink, and no stream in the file. If that stream is gone for good, run `tidemark cleanup` with its manifest."
            ))
        } else {
            let why = if slot.left_behind {
                "dates from when this standby was the primary, and blocks slot sync. To drop it"
            } else {
                "has no reader, and no stream in the file or its sink needs it. If its owner is gone for good"
            };
            page.say(format!("The slot {name} {why}:")).command(drop_sql.clone())
        };
    }
    for publication in
        inventory.publications.iter().filter(|publication| publication.owner.is_some())
    {
        if let Some(drop_sql) = &publication.drop_sql {
            let why =
                "has no stream, and no slot of its owner's in use. If that owner is gone for good";
            page = page
                .say(format!("The publication {} {why}:", publication.name))
                .command(drop_sql.clone());
        }
    }
    page
}

pub fn cleanup(steps: &[String], applied: bool) -> Page {
    let (title, label) = match (steps, applied) {
        ([], _) => ("This stream has nothing to clean up", ""),
        (_, true) => ("Cleaned up. Targets and the ledger are as they were", "Done"),
        (_, false) => ("Nothing was changed. Add --yes to clean up", "Would"),
    };
    Page::new("cdc_cleanup", title, &json!({"applied": applied, "steps": steps}))
        .facts(steps.iter().map(|step| (label, Some(step.clone()))))
}
