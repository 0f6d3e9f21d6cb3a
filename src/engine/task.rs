//! The operator's tasks, with their results as [`crate::api::pod`] lays down.

use std::time::Duration;

use super::Pipeline;
use super::resync::{Plan, PlanRequest, STAGE_COMPLETE, Ticket};
use crate::api::bounds::format_headroom;
use crate::api::pod::{
    Done, ExecutionResult, Level, Outcome, PlanResult, ProbeResult, PromotionResult,
    RepairProgress, TableDifferences, Task,
};
use crate::error::Error;
use crate::retention::{Floor, Samples};
use crate::sink::View;
use crate::state::LedgerEntry;

const SAMPLE: Duration = Duration::from_secs(2);

impl Pipeline {
    /// Any task but [`Task::Work`] and [`Task::Shard`].
    pub async fn perform(&self, task: Task) -> Outcome {
        Ok(match task {
            Task::Work | Task::Shard { .. } => unreachable!("these have no outcome"),
            Task::Probe { memory } => Done::Probed(self.probe_as_job(memory).await),
            Task::Verify => {
                let (comparison, _) = self.compare_live().await?;
                let drifted =
                    comparison.counts().into_iter().filter(|it| it.differences.total() > 0);
                let tables = drifted.map(|table| table.name).collect();
                Done::Verified {
                    drifted_rows: comparison.totals().total(),
                    unverified_rows: comparison.count_unverified_rows(),
                    tables,
                }
            }
            Task::Inspect => {
                let history = self.primary().await?.history().await?;
                let exists = !matches!(history.floor, Floor::Absent(_));
                Done::Inspected { exists, retained_bytes: history.limits.retained_bytes }
            }
            Task::Plan { tables, max_rows, accept_loss } => {
                let (plan, _) = self.plan(&PlanRequest { tables, max_rows, accept_loss }).await?;
                let describe = |View { name, kind, reads }: &View| {
                    format!("{name} reads {reads}, and {}", kind.consequence())
                };
                let views = plan.views.iter().flatten().map(describe).collect();
                let table_count = plan.tables.len() as u32;
                let mut tables: Vec<_> = plan
                    .tables
                    .into_iter()
                    .map(|table| TableDifferences {
                        name: table.name,
                        differences: table.differences,
                    })
                    .collect();
                tables.sort_by_key(|table| std::cmp::Reverse(table.differences.total()));
                let Plan { digest, ticket, gap, replaces_slot, totals, bounds, warnings, .. } =
                    plan;
                Done::Planned(PlanResult {
                    digest,
                    ticket,
                    gap,
                    replaces_slot,
                    table_count,
                    totals,
                    tables,
                    bounds,
                    bounds_growth: plan.bounds_growth,
                    write_rate: plan.write_rate,
                    headroom: Some(format_headroom(self.config.headroom_rows)),
                    views,
                    warnings,
                })
            }
            Task::Execute { ticket, digest, pace } => {
                let ticket = Ticket::parse(&ticket).ok_or_else(|| {
                    Error::refused(
                        "BadAssignment",
                        "The plan's ticket is damaged",
                        "Delete the plan",
                    )
                })?;
                let execution = self.execute(&ticket, &digest, pace).await?;
                if execution.stopped.as_ref().is_some_and(|cause| cause.reason == STAGE_COMPLETE) {
                    let applied = execution.upserts + execution.deletes;
                    return Ok(Done::Staged(RepairProgress {
                        applied,
                        remaining: execution.remaining,
                    }));
                }
                execution.stopped.map_or(Ok(()), Err)?;
                Done::Executed(ExecutionResult {
                    upserts: execution.upserts,
                    deletes: execution.deletes,
                    anchor: execution.anchor,
                })
            }
            Task::Promote { digest } => {
                // An earlier pod of this Job may have died between promoting and saying so.
                let entry = match self.ledger_entry(&digest).await? {
                    Some(entry) if entry.lost_to.is_some() => entry,
                    _ => self.promote(&digest).await?,
                };
                promoted(entry)
            }
            Task::Cancel { digest } => match self.cancel(&digest).await? {
                too_late if too_late.lost_to.is_some() => promoted(too_late),
                _ => Done::Cancelled,
            },
            Task::Cleanup => self.clean_up(true).await.map(|_| Done::CleanedUp)?,
        })
    }

    async fn probe_as_job(&self, memory: Option<String>) -> ProbeResult {
        let remembered = memory.and_then(|memory| serde_json::from_str(&memory).ok());
        let mut samples: Samples = remembered.unwrap_or_default();
        let mut verdict = self.check(SAMPLE, &mut samples).await;
        let mut warnings = verdict.warnings_in_words();
        let mut gave_up = None;
        if verdict
            .retained_bytes
            .zip(self.config.budget.give_up_at)
            .is_some_and(|(is, limit)| is >= limit)
        {
            match self.give_up_log_if_too_large().await {
                Ok(Some(message)) => {
                    // A sink that hangs must not use up the Job's time twice.
if verdict.level != Level::Unknown {
verdict = self.check(Duration::ZERO, &mut samples).await;
}
                    gave_up = Some(message);
                }
                Ok(None) => warnings.push("The slot is past giveUpSlotAt, and stays since nothing proves that it is this stream's".to_owned()),
                Err(error) => warnings.push(format!("The slot could not be given up: {error}")),
            }
        }
        ProbeResult {
            warnings,
            gave_up,
            ..verdict.into_result(serde_json::to_string(&samples).ok())
        }
    }
}

fn promoted(entry: LedgerEntry) -> Done {
    Done::Promoted(PromotionResult { from: entry.lost_from, to: entry.lost_to.unwrap_or_default() })
}
