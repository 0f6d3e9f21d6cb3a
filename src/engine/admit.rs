//! Brings the state in line with the manifest and the catalog, before a worker moves any row.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::pending::{describe_unexplained_target, find_verification_cause};
use super::schema::evolve;
use super::survey::Survey;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Alteration, Position, Table};
use crate::retention::{HELD, Head, table_loss};
use crate::source::Anchor;
use crate::state::{Backfill, Doubt, Loss, Phase, STILL_READING, TableState};

/// The work of one session.
#[derive(Default)]
pub struct Admitted {
    pub following: Vec<Arc<Table>>,
    pub copying: Vec<Arc<Table>>,
    /// The tables whose copy starts now, under `anchor`.
    pub fresh: Vec<String>,
    pub anchor: Option<Anchor>,
}

/// A table whose target has been brought in line with the catalog.
struct Followed {
    table: Arc<Table>,
    is_altered: bool,
    /// Set if the table must be compared.
    verification_cause: Option<Loss>,
}

/// What a reader found that the log cannot bring up to date.
pub enum Lost {
    Nothing,
    Table(String, Loss),
    Everything(Loss),
    /// Only if a comparison fails, once the commit of this order has been applied.
    Perhaps(u128, Vec<(String, Loss)>),
}

impl Writer {
    /// `in_shards`: a copy is read by other processes, which do not share the anchor's snapshot.
    pub async fn admit(
        &mut self,
        survey: &Survey,
        lost: &Lost,
        in_shards: bool,
    ) -> Result<Admitted> {
        let held = survey.evidence.held.iter().map(|name| {
            (name.clone(), Loss::new(HELD, format!("Table {name} was held, and missed changes")))
        });
        let gaps = survey.gap.iter().flat_map(|gap| gap.tables.clone());
        let lost = match lost {
            Lost::Nothing => Vec::new(),
            Lost::Perhaps(order, tables) => {
                self.raise_doubts(*order, tables).await?;
                Vec::new()
            }
            Lost::Table(name, loss) => vec![(name.clone(), loss.clone())],
            Lost::Everything(loss) => {
                self.state.tables.keys().map(|name| (name.clone(), loss.clone())).collect()
            }
        };
        self.record_changed_targets(survey).await?;
        let mut tables = self.captured(survey).await?;
        let history = &survey.evidence.history;
        self.state.keeper = (!self.source.shares_log()).then(|| history.keeper.clone());
        let mut admitted = Admitted::default();
        let mut claimed = Vec::new();
        for table in tables.iter().filter(|table| survey.is_new(table)) {
            self.state
                .tables
                .insert(table.name.clone(), TableState::new(table, self.sink.target_name(table)?));
            claimed.push(table.name.clone());
        }
        for (name, loss) in lost.into_iter().chain(held).chain(gaps) {
            if let Some(table) = self.state.tables.get_mut(&name) {
                table.mark_stale(loss);
            }
        }
        tables.retain(|table| {
            !self.state.in_resync(&table.name) && self.state.tables[&table.name].loss().is_none()
        });
        let unverified = self.inspect_backlogs(survey, &mut tables).await?;
        if !unverified.is_empty() {
            self.raise_doubts(0, &unverified).await?;
        }
        let (new, known): (Vec<_>, Vec<_>) =
            tables.iter().cloned().partition(|table| survey.is_new(table));
        if !known.is_empty() {
            self.sink.look_ahead(&known).await?;
        }
        if !new.is_empty() {
            self.sink.create_ahead(&new).await?;
        }
        let mut active = Vec::new();
        let mut altered = BTreeSet::from_iter(claimed.iter().cloned());
        let mut verification_causes = Vec::new();
        for table in tables {
            if claimed.contains(&table.name) {
                self.prepare(&table, &[Alteration::Create]).await?;
                admitted.fresh.push(table.name.clone());
                active.push(table);
            } else if let Some(followed) = self.follow_schema(&table, survey).await? {
                altered.extend(followed.is_altered.then(|| table.name.clone()));
                verification_causes
                    .extend(followed.verification_cause.map(|loss| (table.name.clone(), loss)));
                active.push(followed.table);
            }
        }
        self.state.source_instance = Some(self.source.instance().to_owned());
        self.record_target_fingerprints(survey, &active, &altered).await?;
        self.schedule_verifications(&active, verification_causes).await?;
        for table in &active {
            if self.state.tables[&table.name].is_doubt_due() {
                self.run_pending_verification(table).await?;
            }
        }
        active.retain(|table| self.state.tables[&table.name].loss().is_none());
        if !admitted.fresh.is_empty() {
            let mut anchor = self.source.anchor(false).await?;
            anchor.snapshot.take_if(|_| in_shards);
            failpoint::pass("after-anchor");
            for name in &admitted.fresh {
                let table = self.table(name);
                table.position = Some(anchor.position.clone());
                table.copy_began = Some(jiff::Timestamp::now());
                table.replay_until = if anchor.snapshot.is_some() { 0 } else { STILL_READING };
            }
            admitted.anchor = Some(anchor);
        }
        let mut head = None;
        for table in active {
            self.start_backfill_if_due(&table.name)?;
            let state = &self.state.tables[&table.name];
            if state.phase == Phase::Copying {
                if !admitted.fresh.contains(&table.name) {
                    self.table(&table.name).replay_until = STILL_READING;
                }
                admitted.copying.push(table);
                continue;
            }
            // The last worker may have read the source again, and died before it could say so.
            if state.position.as_ref().is_some_and(|position| position.order < state.replay_until) {
                let order = match head {
                    Some(order) => order,
                    None => *head.insert(self.source.barrier().await?.order),
                };
                self.table(&table.name).replay_until = order;
            }
            admitted.following.push(table);
        }
        if Some(&self.state) != survey.stored.current().as_ref() {
            self.save_claiming(&claimed).await?;
        }
        if admitted.anchor.is_some() {
            self.require_unchanged(&admitted.copying).await?;
        }
        Ok(admitted)
    }

    /// One comparison serves all that has been logged by now. One that is pending waits only for this
    /// commit more, or doubts that keep coming would put it off for ever.
    async fn raise_doubts(&mut self, order: u128, tables: &[(String, Loss)]) -> Result<()> {
        let barrier = self.source.barrier().await?.order;
        for (name, loss) in tables {
            if let Some(table) = self.state.tables.get_mut(name) {
                let doubt = table.doubt.get_or_insert(Doubt { after: barrier, loss: loss.clone() });
                doubt.after = doubt.after.max(order + 1);
                table.replay_until = STILL_READING;
            }
        }
        Ok(())
    }

    /// Call it after taking an anchor, which may wait long. Values put into a column that was added
    /// meanwhile would be neither in the rows read nor in the log from the anchor.
    pub async fn require_unchanged(&self, tables: &[Arc<Table>]) -> Result<()> {
        let now = self.source.describe().await?;
        let is_unchanged = |table: &Arc<Table>| table.is_among(now.iter().flatten());
        tables.iter().all(is_unchanged).then_some(()).ok_or_else(changed_meanwhile)
    }

    /// Starts capture where it is off, which gives those tables their lineage.
    pub async fn captured(&self, survey: &Survey) -> Result<Vec<Arc<Table>>> {
        let before = survey.described()?;
        if !self.source.capture().await? {
            return Ok(before);
        }
        let mut now =
            self.source.describe().await?.into_iter().flatten().map(Arc::new).collect::<Vec<_>>();
        now.retain(|table| before.iter().any(|wanted| wanted.name == table.name));
        if now.len() == before.len() { Ok(now) } else { Err(changed_meanwhile()) }
    }

    /// Alters the target as the source was altered. None: the table has gone stale instead.
    async fn follow_schema(&mut self, found: &Table, survey: &Survey) -> Result<Option<Followed>> {
        let name = &found.name;
        let known = &self.state.tables[name];
        let evolution = evolve(known, found, |from, to| self.source.widens(from, to));
        if let Some(loss) = table_loss(name, &known.shape.lineage, Some(&found.shape.lineage))
            .or(evolution.loss.clone())
        {
            self.table(name).mark_stale(loss);
            return Ok(None);
        }
        let mut verification_cause =
            find_verification_cause(&self.state, &evolution, survey, &*self.source);
        let table = Arc::new(evolution.table);
        self.prepare(&table, &evolution.alterations).await?;
        if !evolution.alterations.is_empty() {
            tracing::info!(table = name, "followed a change of columns");
        }
        let next_order = self.state.tables[name].position.as_ref().map_or(0, |at| at.order);
        if self.written(name).is_some_and(|last| last.order() >= next_order)
            && self.state.has_other_instance(self.source.instance())
        {
            // No reader proves the changes that the target took past its checkpoint.
            verification_cause
                .get_or_insert_with(|| describe_unexplained_target(name, "a restart or restore"));
        }
        if self.is_ahead(name) {
            self.table(name).mark_stale(Loss::new(
                "TargetAhead",
                format!(
                    "The target of {name} is newer than its checkpoint, as after a partial restore"
                ),
            ));
        } else if let Some(loss) = self.join_branch(name, &survey.evidence.head.position).await? {
            self.table(name).mark_stale(loss);
        }
        if !evolution.new_parts.is_empty() {
            let after = self.source.barrier().await?.order;
            let state = self.table(name);
            let earlier: BTreeSet<_> =
                state.backfill.take().map(|backfill| backfill.parts).unwrap_or_default();
            let is_first_copy = state.phase == Phase::Copying && earlier.is_empty();
            state.backfill = Some(Backfill { parts: &earlier | &evolution.new_parts, after });
            // A backfill that is due narrows the copy to its partitions, and a first copy needs all.
            if is_first_copy && state.is_backfill_due() {
                state.backfill = None;
            }
            state.replay_until = STILL_READING;
        }
        let state = self.table(name);
        state.shape = table.shape.clone();
        let is_altered = !evolution.alterations.is_empty()
            || state.target_fingerprint.as_ref() != survey.target_fingerprints.get(&state.target);
        Ok(state.loss().is_none().then_some(Followed { table, is_altered, verification_cause }))
    }

    /// The survey proves only the oldest position, and a target can be further on, even past its
    /// checkpoint. Proves that too, then names the source's present branch, which all later rows are from.
    async fn join_branch(&mut self, name: &str, head: &Position) -> Result<Option<Loss>> {
        let Some(mut reach) = self.state.tables[name].position.clone() else { return Ok(None) };
        reach.order = reach.order.max(self.written(name).map_or(0, |last| last.order() + 1));
        if reach.branch == head.branch && reach.order <= head.order {
            return Ok(None);
        }
        let Head { position: head, forked, .. } = self.source.head(Some(&reach)).await?;
        if forked.is_some() || reach.order > head.order {
            let message = format!(
                "The target of {name} has changes that the source lost in a failover or restore"
            );
            return Ok(Some(Loss::new("TargetAhead", message)));
        }
        if let Some(position) = &mut self.table(name).position {
            position.branch = head.branch;
        }
        Ok(None)
    }

    fn start_backfill_if_due(&mut self, name: &str) -> Result<()> {
        if self.state.tables[name].is_backfill_due()
            && self.state.tables[name].phase == Phase::Streaming
        {
            self.begin_generation(name)?;
            self.table(name).phase = Phase::Copying;
        }
        Ok(())
    }
}

fn changed_meanwhile() -> Error {
    Error::transient("SchemaChanged", "A table changed while the stream started")
}
