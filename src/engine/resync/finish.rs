//! The ends of a plan: promoted, cancelled or superseded. Each marks its digest spent.

use super::{PLAN_AGAIN, outdated, spent};
use crate::api::pod::superseded;
use crate::engine::Pipeline;
use crate::engine::survey::Survey;
use crate::engine::writer::{Writer, commit};
use crate::error::{Class, Error, Result};
use crate::retention::{stream_loss, table_loss};
use crate::sink::Records;
use crate::state::{LedgerEntry, Phase, Resync, State, earliest};

const CANCELLED: &str = "Cancelled";

fn entry(digest: &str, outcome: &str, resync: Option<Resync>) -> LedgerEntry {
    let (tables, upserts, deletes) =
        resync.map(|resync| (resync.tables, resync.upserts, resync.deletes)).unwrap_or_default();
    LedgerEntry { tables, upserts, deletes, ..LedgerEntry::new(digest, outcome) }
}

fn require_verified(state: Option<&State>, digest: &str) -> Result<()> {
    match state.and_then(|state| state.resync.as_ref()) {
        Some(resync) if resync.digest == digest && (resync.verified || resync.accepts_loss) => {
            Ok(())
        }
        _ => Err(Error::refused(
            "NotVerified",
            format!("The plan {digest} has not been executed and verified"),
            "Run `tidemark resync execute` until it reports verified",
        )),
    }
}

impl Pipeline {
    /// Moves the plan's tables, and only those, to its anchor.
    pub async fn promote(&self, digest: &str) -> Result<LedgerEntry> {
        let ends = self.ends().await?;
        let survey = self.survey(&ends).await?;
        if let Some(entry) = ends.sink.ledger_entry(digest).await? {
            return Err(spent(&entry));
        }
        require_verified(survey.state(), digest)?;
        let (mut writer, survey) = self.become_writer(ends, survey).await?;
        require_verified(survey.state(), digest)?;
        writer.require_anchor(&survey).await?;

        let resync = writer.resync().clone();
        let state = &mut writer.state;
        let from =
            earliest(resync.tables.iter().filter_map(|name| state.tables[name].position.as_ref()))
                .map(|position| position.text.clone());
        let cause = resync.tables.iter().find_map(|name| state.tables[name].loss()).cloned();
        for (_, table) in state.tables.iter_mut().filter(|(name, _)| resync.tables.contains(*name))
        {
            (table.phase, table.position, table.written, table.backfill) =
                (Phase::Streaming, Some(resync.anchor.clone()), None, None);
            (table.doubt, table.copy_began) = (None, None);
            table.deferred_verification = None;
            table.accepted_loss = resync.accepts_loss.then(|| digest.to_owned());
        }
        if resync.tables.len() == state.tables.len() {
            state.as_of = resync.anchored_at;
        }
        (state.source, state.resync) = (resync.source.clone(), None);
        let outcome =
            if resync.accepts_loss { LedgerEntry::LOSS_ACCEPTED } else { LedgerEntry::PROMOTED };
        let entry = LedgerEntry {
            cause,
            lost_from: from,
            lost_to: Some(resync.anchor.text.clone()),
            ..entry(digest, outcome, Some(resync))
        };
        writer.save_with(Some(&entry)).await?;
        Ok(entry)
    }

    /// How the plan ended, if it has.
    pub async fn ledger_entry(&self, digest: &str) -> Result<Option<LedgerEntry>> {
        self.connect.sink(&self.config).await?.ledger_entry(digest).await
    }

    /// Needs no source. Tables that had no gap go on from where they were, replaying over what was
    /// repaired; the others stay stale.
    pub async fn cancel(&self, digest: &str) -> Result<LedgerEntry> {
        let mut sink = self.connect.sink(&self.config).await?;
        if let Some(entry) = sink.ledger_entry(digest).await? {
            return Ok(entry);
        }
        let seen = sink.load().await?;
        let mut state = self.take_fence(&mut *sink, &seen).await?.current();
        let entry = entry(
            digest,
            CANCELLED,
            state.as_mut().and_then(|state| state.resync.take_if(|resync| resync.digest == digest)),
        );
        if let Some(ended_meanwhile) = sink.ledger_entry(digest).await? {
            return Ok(ended_meanwhile);
        }
        commit(
            &mut *sink,
            Records { checkpoint: None, state: state.as_ref(), ledger: Some(&entry) },
        )
        .await?;
        Ok(entry)
    }
}

impl Writer {
    pub(super) async fn end_resync(&mut self, outcome: &str) -> Result<()> {
        let digest = self.resync().digest.clone();
        let entry = entry(&digest, outcome, self.state.resync.take());
        self.save_with(Some(&entry)).await
    }

    pub(super) async fn lose_anchor(&mut self, cause: &str) -> Error {
        let error = Error::new(
            Class::NeedsResync,
            superseded::ANCHOR_LOST,
            format!("The plan's anchor is lost. {cause}"),
            PLAN_AGAIN,
        );
        self.end_resync(&error.reason).await.err().unwrap_or(error)
    }

    /// Ends the plan unless the log still continues from its anchor, for each of its tables.
    pub(super) async fn require_anchor(&mut self, survey: &Survey) -> Result<()> {
        let (resync, evidence) = (self.resync().clone(), &survey.evidence);
        let history = &evidence.history;
        let is_gone = |name: &String| {
            evidence.held.contains(name)
                || self
                    .state
                    .tables
                    .get(name)
                    .is_none_or(|table| evidence.vanished.contains(&table.target))
        };
        if resync.tables.iter().any(is_gone) {
            let error = outdated(&resync.digest);
            return self.end_resync(&error.reason).await.and(Err(error));
        }
        let head =
            self.source.head((resync.source == history.identity).then_some(&resync.anchor)).await?;
        let mut tables = history.tables.iter().filter(|table| resync.tables.contains(&table.name));
        let loss = stream_loss(&resync.source, &resync.anchor, history, &head).or_else(|| {
            tables.find_map(|table| {
                table_loss(
                    &table.name,
                    &self.state.tables[&table.name].shape.lineage,
                    table.lineage.as_ref(),
                )
                .or_else(|| history.floor.table_loss(&table.name, &resync.anchor))
            })
        });
        match loss {
            Some(loss) => Err(self.lose_anchor(&loss.message).await),
            None => Ok(()),
        }
    }
}
