//! A read-only look at both ends: the evidence for a gap, and the tables as they are now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Ends, Pipeline};
use crate::error::{Error, Result};
use crate::model::{Position, Table};
use crate::retention::{Evidence, Gap, find_gap};
use crate::source::{Source, Standing};
use crate::state::{Loss, State, Stored, TableState};
use crate::tasks::few_at_once;

pub struct Survey {
    pub stored: Stored,
    /// Its state has only the manifest's tables, and only with their present targets.
    pub evidence: Evidence,
    pub gap: Option<Gap>,
    /// The tables that are not held, in the manifest's order.
    pub tables: Vec<Result<Arc<Table>>>,
    /// Of the targets in the state, by their names.
    pub target_fingerprints: BTreeMap<String, String>,
}

impl Survey {
    pub fn state(&self) -> Option<&State> {
        self.evidence.state.as_ref()
    }

    pub fn described(&self) -> Result<Vec<Arc<Table>>> {
        self.tables.iter().cloned().collect()
    }

    pub fn is_new(&self, table: &Table) -> bool {
        self.state().is_none_or(|state| !state.tables.contains_key(&table.name))
    }

    pub fn has_changed_target(&self, table: &TableState) -> bool {
        let found = self.target_fingerprints.get(&table.target);
        table.target_fingerprint.as_ref().is_some_and(|known| Some(known) != found)
    }

    pub fn standing(&self) -> Standing {
        match (&self.stored.state, &self.gap) {
            (None, _) => Standing::New,
            (_, Some(gap)) if gap.replaces_keeper => Standing::Replacing,
            _ => Standing::Running,
        }
    }
}

impl Pipeline {
    /// A gap must show twice. A first copy that begins between two reads makes a checkpoint seem to
    /// have no slot, or rows no checkpoint.
    pub(super) async fn survey(&self, ends: &Ends) -> Result<Survey> {
        let first = self.look(ends).await?;
        if first.gap.is_some() { self.look(ends).await } else { Ok(first) }
    }

    async fn look(&self, Ends { source, sink }: &Ends) -> Result<Survey> {
        let (history, described) = source.history_and_tables().await?;
        let stored = sink.load().await?;
        let configured = || history.tables.iter().zip(&self.config.tables);
        let held: BTreeSet<_> = configured()
            .filter(|(_, config)| config.hold)
            .map(|(table, _)| table.name.clone())
            .collect();
        let mut targets = BTreeMap::new();
        for table in described.iter().flatten() {
            if targets.insert(&table.name, sink.target_name(table)?).is_some() {
                return Err(Error::refused(
                    "TableTwice",
                    format!("spec.tables names {} twice", table.name),
                    "Keep one of the two",
                ));
            }
        }
        let mut state = stored.current();
        if let Some(state) = &mut state {
            let wanted = |name: &String| history.tables.iter().any(|table| table.name == *name);
            state.tables.retain(|name, table| {
                wanted(name) && targets.get(name).is_none_or(|target| *target == table.target)
            });
        }
        let known =
            |name: &String| state.as_ref().is_some_and(|state| state.tables.contains_key(name));
        let new: Vec<_> = described
            .iter()
            .flatten()
            .filter(|table| !known(&table.name) && !held.contains(&table.name))
            .collect();
        let mut occupied = BTreeSet::new();
        if !new.is_empty() {
            let neighbours = sink.neighbours().await?;
            // A slot that a DBA made has no owner on the source.
            let has_keeper = |other: &State| {
                other.source == history.identity && other.keeper.as_ref() == Some(&history.keeper)
            };
            if let Some((owner, _)) = neighbours.iter().find(|(_, other)| has_keeper(other)) {
                let message = format!("The slot {} belongs to the stream {owner}", history.keeper);
                let remedy =
                    "Give this stream a slot of its own, or run `tidemark cleanup` for the other";
                return Err(Error::refused("SlotTaken", message, remedy));
            }
            for table in &new {
                let target = &targets[&table.name];
                if let Some((other, _)) =
                    targets.iter().find(|(name, other)| *other == target && ***name != table.name)
                {
                    let message =
                        format!("{} and {other} have the same target, {target}", table.name);
                    return Err(Error::refused(
                        "TargetTaken",
                        message,
                        "Give one of them another `target`",
                    ));
                }
                if sink.instance() == Some(source.instance())
                    && history.tables.iter().any(|table| table.name == *target)
                {
                    let message =
                        format!("The target {target} is one of the stream's own source tables");
                    return Err(Error::refused(
                        "TargetTaken",
                        message,
                        "Point the sink at another database, or give the table another `target`",
                    ));
                }
                require_free(target, &neighbours)?;
            }
            let has_rows = few_at_once(new.iter().map(|table| sink.has_rows(table))).await?;
            let full = new.iter().zip(has_rows).filter(|&(_, has_rows)| has_rows);
            occupied.extend(full.map(|(table, _)| table.name.clone()));
        }
        let expected: Vec<_> = state
            .iter()
            .flat_map(|state| state.tables.values())
            .map(|table| table.target.as_str())
            .collect();
        let since =
            state.as_ref().filter(|state| state.source == history.identity).and_then(State::needed);
        let unheld_targets: Vec<_> = (state.iter().flat_map(|state| &state.tables))
            .filter(|(name, _)| !held.contains(*name))
            .map(|(_, table)| table.target.as_str())
            .collect();
        let (vanished, target_fingerprints, mut head) = futures::try_join!(
            sink.absent(&expected),
            sink.fingerprint_targets(&unheld_targets),
            source.head(since)
        )?;
        if let Some((state, since)) = state.as_ref().zip(since)
            && head.forked.is_none()
        {
            head.forked = find_later_fork(&**source, state, since).await?;
        }
        let tables = described
            .into_iter()
            .zip(&self.config.tables)
            .filter(|(_, config)| !config.hold)
            .map(|(table, _)| table.map(Arc::new))
            .collect();
        let evidence = Evidence {
            history,
            state,
            head,
            occupied,
            vanished: vanished.into_iter().collect(),
            held,
        };
        Ok(Survey { stored, gap: find_gap(&evidence), evidence, tables, target_fingerprints })
    }
}

/// A reader proves only the position that it starts from, `since`. A table that was copied or
/// resynced alone has a later one, which a restore can have lost.
async fn find_later_fork(
    source: &dyn Source,
    state: &State,
    since: &Position,
) -> Result<Option<Loss>> {
    let later_positions: BTreeMap<_, _> = (state.tables.values())
        .filter(|table| table.loss().is_none())
        .filter_map(|table| table.position.as_ref())
        .filter(|position| position.order > since.order && position.branch == since.branch)
        .map(|position| (position.order, position))
        .collect();
    for position in later_positions.into_values() {
        let head = source.head(Some(position)).await?;
        // On another branch, admission gives the gap to just the tables that have it.
        if head.forked.is_some() && head.position.branch == position.branch {
            return Ok(head.forked);
        }
    }
    Ok(None)
}

pub fn require_free(target: &str, neighbours: &[(String, State)]) -> Result<()> {
    match neighbours
        .iter()
        .find(|(_, state)| state.tables.values().any(|table| table.target == target))
    {
        Some((owner, _)) => Err(Error::refused(
            "TargetTaken",
            format!("The target {target} belongs to the stream {owner}"),
            "Give the table another `target`, or run `tidemark cleanup` for that stream",
        )),
        None => Ok(()),
    }
}
