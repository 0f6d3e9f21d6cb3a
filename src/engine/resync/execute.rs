//! Repairs the rows that differ, within the plan's bounds, and verifies. It never moves an offset.

use std::sync::Arc;

use serde::Serialize;

use super::plan::Basis;
use super::repair::Throttle;
use super::{PLAN_AGAIN, Ticket, outdated, spent};
use crate::api::pod::{Bounds, Pace, WorkerState, superseded};
use crate::engine::Pipeline;
use crate::engine::compare::{Comparison, TableCounts};
use crate::engine::pending::describe_target_change;
use crate::engine::preflight::require_passed;
use crate::engine::schema::evolve;
use crate::engine::shards::{Crew, Split};
use crate::engine::survey::Survey;
use crate::engine::verify::unexplained;
use crate::engine::writer::Writer;
use crate::error::{Class, Error, Result};
use crate::failpoint;
use crate::model::{Alteration, Table};
use crate::sink::Sink;
use crate::source::{Source, Subscription};
use crate::state::{Doubt, Loss, Resync, TableState};

/// The reason of an execution that its [`Pace`] stopped.
pub const STAGE_COMPLETE: &str = "StageComplete";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    pub digest: String,
    /// Always false: only a promotion moves the offset.
    pub committed: bool,
    pub verified: bool,
    /// The plan repairs and verifies nothing, and can be promoted all the same.
    pub accepts_loss: bool,
    /// Rows written or deleted by this run.
    pub applied: u64,
    /// Rows that are known to differ still.
    pub remaining: u64,
    /// Counted against the bounds, over all runs of the plan.
    pub upserts: u64,
    pub deletes: u64,
    /// With their growth so far.
    pub bounds: Bounds,
    pub anchor: String,
    /// What this run found before it wrote.
    pub tables: Vec<TableCounts>,
    /// Why it cannot be promoted.
    pub stopped: Option<Error>,
}

impl Execution {
    /// Of a run that has done nothing.
    fn of(resync: &Resync) -> Self {
        Self {
            digest: resync.digest.clone(),
            committed: false,
            verified: resync.verified,
            accepts_loss: resync.accepts_loss,
            applied: 0,
            remaining: 0,
            upserts: resync.upserts,
            deletes: resync.deletes,
            bounds: resync.compute_current_bounds(),
            anchor: resync.anchor.text.clone(),
            tables: Vec::new(),
            stopped: None,
        }
    }
}

impl Pipeline {
    /// Run again, it goes on under the same anchor. A digest that does not fit changes nothing.
    pub async fn execute(&self, ticket: &Ticket, digest: &str, pace: Pace) -> Result<Execution> {
        let ends = self.ends().await?;
        let survey = self.survey_or_explain(&ends).await?;
        self.require_valid(ticket, digest, &survey, &*ends.source, &*ends.sink).await?;
        require_passed(&self.findings(&ends, &survey).await?)?;
        let (mut writer, survey) = self.become_writer(ends, survey).await?;
        let tables =
            if self.require_valid(ticket, digest, &survey, &*writer.source, &*writer.sink).await? {
                writer.resume_resync(&survey).await?
            } else {
                writer.begin_resync(&survey, ticket, digest).await?
            };

        if writer.resync().accepts_loss {
            return Ok(Execution::of(writer.resync()));
        }

        let mut crew = self.hire_writers(&mut writer).await?;
        let mut comparison = match &mut crew {
            Some(crew) => {
                let split = |table: &Arc<Table>| {
                    Split::new(table, writer.state.tables[&table.name].generation, None)
                };
                crew.assign(&*writer.source, tables.iter().map(split).collect()).await?;
                crew.compare(false).await?
            }
            None => Comparison::of(&*writer.source, &*writer.sink, &tables).await?,
        };
        let (found, resync) = (comparison.totals(), writer.resync().clone());
        let Bounds { max_upserts, max_deletes } = resync.compute_current_bounds();
        let (upserts, deletes) =
            (resync.upserts + found.upserts(), resync.deletes + found.extra_in_target);
        let (mut applied, mut remaining) = (0, found.total());
        let stopped = if upserts > max_upserts || deletes > max_deletes {
            let message = format!(
                "The repair would take {upserts} upserts and {deletes} deletes, past the approved bounds of {max_upserts} and {max_deletes}, so it stopped before writing"
            );
            let advice = if resync.bounds_growth.is_some() {
                "The source changed more than the plan's write rate or its maxRows allows, so check the new plan for a mass update or delete"
            } else {
                "For bounds that follow the source's write rate, remove spec.resync.headroomRows"
            };
            let remedy = format!("{PLAN_AGAIN}. {advice}");
            Some(Error::new(Class::NeedsResync, superseded::BOUNDS_EXCEEDED, message, remedy))
        } else {
            let unspent = pace
                .max_actions_in_all
                .map(|all| all.saturating_sub(resync.upserts + resync.deletes));
            let allowed = pace.max_actions.into_iter().chain(unspent).fold(u64::MAX, u64::min);
            let throttle = Throttle::new(allowed, remaining, pace.max_rows_per_second);
            (applied, remaining) = match &mut crew {
                Some(crew) => self.repair_in_shards(&mut writer, crew, throttle).await?,
                None => self.repair(&mut writer, &mut comparison, throttle).await?,
            };
            if remaining > 0 {
                Some(Error::new(
                    Class::NeedsResync,
                    STAGE_COMPLETE,
                    format!("{remaining} rows are left to repair"),
                    "Execute the plan again",
                ))
            } else {
                self.repair_status.send_modify(|status| status.state = WorkerState::Verifying);
                // A comparison that found nothing is its own verification.
                remaining = if found.total() == 0 {
                    0
                } else {
                    writer.verify(&tables, crew.as_mut()).await?
                };
                let remedy = "Look for another writer or a trigger on the target, then execute the plan again";
                let message = format!(
                    "{remaining} rows still differ after the repair, and the source's log does not explain them"
                );
                (remaining > 0)
                    .then(|| Error::new(Class::NeedsResync, "VerificationFailed", message, remedy))
            }
        };
        if let Some(crew) = crew {
            crew.close().await?;
            writer.state.shards = 0;
        }
        failpoint::pass("before-verdict");
        writer.resync().verified = stopped.is_none();
        let execution = Execution::of(writer.resync());
        match &stopped {
            Some(error) if error.reason == superseded::BOUNDS_EXCEEDED => {
                writer.end_resync(&error.reason).await?
            }
            _ => writer.save().await?,
        }
        Ok(Execution { applied, remaining, tables: comparison.counts(), stopped, ..execution })
    }

    /// Returns whether the plan has already begun.
    async fn require_valid(
        &self,
        ticket: &Ticket,
        digest: &str,
        survey: &Survey,
        source: &dyn Source,
        sink: &dyn Sink,
    ) -> Result<bool> {
        if let Some(entry) = sink.ledger_entry(digest).await? {
            return Err(spent(&entry));
        }
        if survey
            .state()
            .and_then(|state| state.resync.as_ref())
            .is_some_and(|resync| resync.digest == digest)
        {
            return Ok(true);
        }
        if ticket.digest(&self.config.id, survey, sink)? == digest {
            ticket.require_fit(survey, source).map(|()| false)
        } else {
            Err(outdated(digest))
        }
    }
}

impl Writer {
    pub(super) fn resync(&mut self) -> &mut Resync {
        self.state.resync.as_mut().expect("a resync is under way")
    }

    async fn begin_resync(
        &mut self,
        survey: &Survey,
        ticket: &Ticket,
        digest: &str,
    ) -> Result<Vec<Arc<Table>>> {
        if self.state.resync.is_some() {
            self.end_resync("ReplacedByAnotherPlan").await?;
        }
        self.record_vanished_targets(survey).await?;
        self.record_changed_targets(survey).await?;
        let mut chosen = ticket.choose(&self.captured(survey).await?);
        // A resync compares every one of its tables, so it needs only the columns' former names.
        self.inspect_backlogs(survey, &mut chosen).await?;
        let anchor = self
            .source
            .anchor(survey.gap.as_ref().is_some_and(|gap| gap.replaces_keeper))
            .await?
            .position;
        let anchored_at = jiff::Timestamp::now();
        failpoint::pass("after-anchor");
        self.require_unchanged(&chosen).await?;
        if let Some(loss) = survey.gap.as_ref().and_then(|gap| gap.whole.as_ref()) {
            self.state.tables.values_mut().for_each(|table| table.mark_stale(loss.clone()));
        }
        let (mut tables, mut claimed) = (Vec::new(), Vec::new());
        self.sink.look_ahead(&chosen).await?;
        for found in chosen {
            let name = &found.name;
            let mut loss = survey.gap.as_ref().and_then(|gap| gap.tables.get(name)).cloned();
            if survey.is_new(&found) {
                self.state
                    .tables
                    .insert(name.clone(), TableState::new(&found, self.sink.target_name(&found)?));
                claimed.push(name.clone());
                loss = loss.or(Some(Loss::new(
                    "CopyUnfinished",
                    format!("Table {name} is being filled by a resync"),
                )));
            }
            // Should the plan be cancelled, the table goes on from its old position only if the log alone could have.
            let evolution =
                evolve(&self.state.tables[name], &found, |from, to| self.source.widens(from, to));
            let is_unsure = evolution.needs_verifying || !evolution.new_parts.is_empty();
            let unfinished = || {
                let message = format!("Table {name} was altered just before a resync took it over");
                Loss::new("ResyncUnfinished", message)
            };
            if let Some(loss) = loss.or(evolution.loss).or(is_unsure.then(unfinished)) {
                self.table(name).mark_stale(loss);
            }
            if survey.has_changed_target(&self.state.tables[name]) {
                let table = self.table(name);
                let loss = describe_target_change(name, &table.target);
                table.doubt.get_or_insert(Doubt { after: anchor.order, loss });
            }
            let mut alterations = [&[Alteration::Create], &evolution.alterations[..]].concat();
            alterations
                .extend((ticket.basis == Basis::AcceptedLoss).then_some(Alteration::KeepRows));
            self.prepare(&evolution.table, &alterations).await?;
            self.sink.seal(&evolution.table).await?;
            self.begin_generation(name)?;
            self.table(name).shape = evolution.table.shape.clone();
            tables.push(Arc::new(evolution.table));
        }
        let names = tables.iter().map(|table| table.name.clone()).collect();
        self.record_target_fingerprints(survey, &tables, &names).await?;
        self.state.resync = Some(Resync {
            digest: digest.to_owned(),
            source: survey.evidence.history.identity.clone(),
            anchor,
            anchored_at,
            tables: names,
            bounds: ticket.bounds(),
            bounds_growth: ticket.get_bounds_growth(),
            upserts: 0,
            deletes: 0,
            verified: false,
            accepts_loss: ticket.basis == Basis::AcceptedLoss,
        });
        self.save_claiming(&claimed).await?;
        Ok(tables)
    }

    /// Once a target is made again, nothing but this record says that it is empty.
    async fn record_vanished_targets(&mut self, survey: &Survey) -> Result<()> {
        let before = self.state.clone();
        for (name, loss) in survey.gap.iter().flat_map(|gap| &gap.tables) {
            if let Some(table) = self.state.tables.get_mut(name)
                && survey.evidence.vanished.contains(&table.target)
            {
                table.mark_stale(loss.clone());
            }
        }
        if self.state == before { Ok(()) } else { self.save().await }
    }

    async fn resume_resync(&mut self, survey: &Survey) -> Result<Vec<Arc<Table>>> {
        self.require_anchor(survey).await?;
        let (mut chosen, mut tables) = (survey.described()?, Vec::new());
        chosen.retain(|table| self.state.in_resync(&table.name));
        self.sink.look_ahead(&chosen).await?;
        for found in chosen {
            let shape = self.state.tables[&found.name].shape.clone();
            if !shape.matches(&found.shape) {
                let error = outdated(&self.resync().digest);
                return self.end_resync(&error.reason).await.and(Err(error));
            }
            let table = Table { shape, ..(*found).clone() };
            self.prepare(&table, &[]).await?;
            self.sink.seal(&table).await?;
            tables.push(Arc::new(table));
        }
        Ok(tables)
    }

    async fn verify(&mut self, tables: &[Arc<Table>], crew: Option<&mut Crew>) -> Result<u64> {
        let Resync { source, anchor, .. } = self.resync().clone();
        let count = async {
            if let Some(crew) = crew {
                return crew.unexplained(&anchor).await;
            }
            let subscribe =
                |table: &Arc<Table>| Subscription { table: table.clone(), from: anchor.order };
            let found = Comparison::of(&*self.source, &*self.sink, tables).await?;
            let tables = tables.iter().map(subscribe).collect();
            Ok(unexplained(&*self.source, &found, &source, &anchor, tables, None)
                .await?
                .into_iter()
                .sum())
        };
        match count.await {
            Err(error) if error.class == Class::NeedsResync => {
                Err(self.lose_anchor(&error.message).await)
            }
            count => count,
        }
    }
}
