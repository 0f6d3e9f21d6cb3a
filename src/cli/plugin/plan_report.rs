//! A ResyncPlan as a report, in the sections that `resync plan` has.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::Cluster;
use crate::api::bounds::{WriteRate, describe_bounds};
use crate::api::plan::{Counts, Phase, ResyncPlanStatus};
use crate::api::pod::Bounds;
use crate::api::stream::Promotion;
use crate::api::{CdcStream, ResyncPlan};
use crate::cli::page::Page;
use crate::cli::records::{EVIDENCE, NEXT, PLAN, VERDICT};
use crate::cli::reports::{listed, sentence};
use crate::controller::conditions::{self, READY};

pub fn is_approved(plan: &ResyncPlan) -> bool {
    let digest = plan.status.as_ref().and_then(|status| status.digest.as_ref());
    plan.phase().is_under_way()
        || plan.spec.approval.as_ref().is_some_and(|it| Some(&it.digest) == digest)
}

pub fn page(cluster: &Cluster, plan: &ResyncPlan, stream: Option<&CdcStream>) -> Page {
    let page = review(plan, stream).section(NEXT);
    let ready = plan.status.as_ref().and_then(|status| conditions::find(&status.conditions, READY));
    match (plan.phase(), ready) {
        (Phase::AwaitingApproval, _) if !is_approved(plan) => {
            let digest =
                plan.status.as_ref().and_then(|status| status.digest.clone()).unwrap_or_default();
            page.say("Nothing has been written. To approve the plan:")
                .command(format!("{} --digest {digest}", cluster.command("approve", plan)))
        }
        (_, Some(ready)) if ready.reason == "AwaitingPromotion" => page
            .say("The offset has not moved. To move it to the anchor:")
            .command(cluster.command("promote", plan)),
        (_, Some(ready)) => page.say(&ready.message),
        (_, None) => page.say("The operator has not seen this plan yet."),
    }
}

/// All that an approver should know.
pub fn review(plan: &ResyncPlan, stream: Option<&CdcStream>) -> Page {
    let (spec, status) = (&plan.spec, plan.status.clone().unwrap_or_default());
    let kind = if spec.accept_loss { "Plan to accept a loss" } else { "Resync plan" };
    let title = format!(
        "{kind} {} for {}/{}",
        plan.name_any(),
        plan.namespace().unwrap_or_default(),
        spec.stream_ref.name
    );
    let verdict = status.counts.map(|counts| {
        let cause = status
            .gap
            .as_deref()
            .map_or("There is no gap; this plan repairs drift.".to_owned(), sentence);
        format!("{cause} {} rows differed.", total(counts))
    });
    let approver = spec
        .approval
        .as_ref()
        .filter(|it| Some(&it.digest) == status.digest.as_ref())
        .and_then(|it| it.by.clone());
    let page = Page::new(PLAN, title, &as_json(plan))
        .section(VERDICT)
        .say(verdict.unwrap_or_default())
        .facts([
            ("Phase", Some(format!("{:?}", plan.phase()))),
            ("Digest", status.digest.clone()),
            ("Approved by", approver),
            ("Tables asked for", listed(&spec.tables)),
        ]);
    let page = status
        .warnings
        .iter()
        .fold(page, |page, it| page.say(format!("Warning: {}", sentence(it))));
    let Some(counts) = status.counts else { return page };

    let page =
        with_change(with_counts(page.section(EVIDENCE), &status, counts), plan, &status, stream);
    if status.views.is_empty() {
        return page;
    }
    page.section("Views that depend on the target")
        .facts(status.views.iter().map(|view| ("View", Some(view.clone()))))
}

/// The answer to `approve` and `promote`.
pub fn receipt(cluster: &Cluster, plan: &ResyncPlan, outcome: &str) -> Page {
    let held =
        if plan.spec.suspend { "It does nothing while its spec.suspend is set." } else { "" };
    Page::new(
        "cdc_resync_consent",
        format!("ResyncPlan {} {outcome}", plan.name_any()),
        &as_json(plan),
    )
    .say(held)
    .say("To see where it stands:")
    .command(cluster.command("plan", plan))
}

fn with_counts(page: Page, status: &ResyncPlanStatus, all: Counts) -> Page {
    let row = |name: &str, counts: Counts| {
        let [missing, stale, changed] =
            [counts.missing_in_target, counts.extra_in_target, counts.value_mismatch]
                .map(|it| it.to_string());
        [name.to_owned(), missing, stale, changed]
    };
    // The status names only the tables that differ most.
    let tables = status.table_count.unwrap_or_default() as usize;
    let sum = (tables > 1 || status.tables.is_empty())
        .then(|| row(&format!("All {tables} of the plan"), all));
    let rows = status.tables.iter().map(|table| row(&table.name, table.counts));
    page.grid(["Table", "Missing", "Stale", "Changed"], rows.chain(sum))
}

fn with_change(
    page: Page,
    plan: &ResyncPlan,
    status: &ResyncPlanStatus,
    stream: Option<&CdcStream>,
) -> Page {
    let spec = &plan.spec;
    let change = match (plan.phase().is_final(), spec.accept_loss) {
        (true, _) => "",
        (_, true) => {
            "No row will be repaired. The offset will move over the gap, and the missed changes stay lost."
        }
        (_, false) => {
            "The repair reads the live source, writes the rows that differ and deletes the stale ones. No table is dropped."
        }
    };
    let promotion = stream.filter(|_| !plan.phase().is_final()).map(|stream| {
        match stream.spec.resync.promotion {
            Promotion::Manual if !spec.promote => "waits for a person".to_owned(),
            _ => "follows by itself".to_owned(),
        }
    });
    let bounds =
        status.bounds.map(|it| Bounds { max_upserts: it.max_upserts, max_deletes: it.max_deletes });
    page.section(if plan.phase().is_final() { "What changed" } else { "What will change" })
        .say(change)
        .facts([
            ("Write rate", status.write_rate.map(WriteRate::describe)),
            ("Bounds", bounds.map(|bounds| describe_bounds(bounds, status.bounds_growth))),
            ("Stage ends after", spec.max_actions.map(|rows| format!("{rows} rows"))),
            ("Rate", spec.max_rows_per_second.map(|rows| format!("at most {rows} rows a second"))),
            ("Suspended", spec.suspend.then(|| "yes".to_owned())),
            ("Slot to replace", status.replaces_slot.clone()),
            ("Promotion", promotion),
            (
                "Progress",
                status
                    .progress
                    .as_ref()
                    .map(|it| format!("{} rows repaired, {} left", it.applied, it.remaining)),
            ),
            (
                "Written",
                status
                    .applied
                    .as_ref()
                    .map(|it| format!("{} upserts and {} deletes", it.upserts, it.deletes)),
            ),
            ("Offset before", status.promoted.as_ref().and_then(|it| it.from.clone())),
            ("Offset after", status.promoted.as_ref().map(|it| it.to.clone())),
        ])
}

fn total(counts: Counts) -> u64 {
    counts.missing_in_target + counts.extra_in_target + counts.value_mismatch
}

/// The status at the top, so that `digest`, `tables` and `bounds` are where `resync plan` has them.
fn as_json(plan: &ResyncPlan) -> Value {
    let mut json =
        json!(ResyncPlanStatus { ticket: None, ..plan.status.clone().unwrap_or_default() });
    json["name"] = plan.name_any().into();
    json["namespace"] = plan.namespace().into();
    json["spec"] = json!(plan.spec);
    json
}
