//! What a stream leaves on its source.

use std::convert::Infallible;
use std::time::Duration;

use super::Pipeline;
use crate::error::{Error, Result};
use crate::source::{
    CheckpointStatus, Inventory, PublicationInfo, SinkEvidence, SlotInfo, SlotState, Source,
    Standing,
};
use crate::tasks::{Limit, within};

const GUARD_PACE: Duration = Duration::from_secs(5);

/// A stream that has a manifest.
pub struct Declared {
    pub id: String,
    pub slot: String,
    pub publication: String,
    pub suspended: bool,
}

impl Pipeline {
    /// A sink that cannot be reached only leaves more slots unexplained.
    pub async fn inventory(&self, declared: &[Declared]) -> Result<Inventory> {
        let mut inventory = self.connect.source(&self.config).await?.inventory().await?;
        let neighbours = async { self.connect.sink(&self.config).await?.neighbours().await };
        let checkpointed = neighbours.await.unwrap_or_else(|error| {
            tracing::warn!("cannot ask the sink which streams it has: {}", error.message);
            Vec::new()
        });
        for slot in inventory.slots.iter_mut().filter(|slot| !slot.left_behind) {
            let is_its = |it: &&Declared| {
                it.slot == slot.name && slot.stream.as_ref().is_none_or(|id| *id == it.id)
            };
            let manifest = declared.iter().find(is_its);
            slot.stream = slot.stream.take().or(manifest.map(|it| it.id.clone()));
            let can_resume = checkpointed.iter().any(|(id, _)| slot.stream.as_ref() == Some(id));
            slot.state = match (slot.state, manifest) {
                (SlotState::Orphan, Some(it)) if it.suspended => SlotState::Suspended,
                (SlotState::Orphan, Some(_)) => SlotState::Stopped,
                (SlotState::Orphan, None) if can_resume => SlotState::Resumable,
                (state, _) => state,
            };
            slot.drop_sql
                .take_if(|_| !matches!(slot.state, SlotState::Orphan | SlotState::Resumable));
        }
        let is_local = |slot: &&SlotInfo| slot.database.as_ref() == Some(&inventory.database);
        let local_slots: Vec<_> = inventory.slots.iter().filter(is_local).collect();
        for publication in &mut inventory.publications {
            let stream = publication.stream.as_ref();
            let is_declared = |manifest: &Declared| {
                manifest.publication == publication.name || Some(&manifest.id) == stream
            };
            if declared.iter().any(is_declared)
                || checkpointed.iter().any(|(id, _)| Some(id) == stream)
                || local_slots.iter().any(|slot| may_read_publication(slot, publication))
            {
                publication.drop_sql = None;
            }
        }
        Ok(inventory)
    }

    /// Carries `giveUpSlotAt` out, also while the sink is down. Says what it did, if anything.
    pub async fn give_up_log_if_too_large(&self) -> Result<Option<String>> {
        let Some(limit) = self.config.budget.give_up_at else { return Ok(None) };
        let source = self.primary().await?;
        let history = source.history().await?;
        if history.limits.retained_bytes.is_none_or(|bytes| bytes < limit) {
            return Ok(None);
        }
        let load = async {
            let sink = self.connect.sink(&self.config).await?;
            sink.load().await.map(|stored| (sink, stored))
        };
        let (standing, evidence) = match within(Limit::Quick, "sink", load).await.flatten() {
            Ok((sink, stored)) => {
                self.require_ownership(&stored)?;
                let evidence =
                    self.collect_sink_evidence(&*sink, &history, stored.current().as_ref());
                if evidence.checkpoint == CheckpointStatus::Missing {
                    return Ok(None);
                }
                (Standing::Running, evidence)
            }
            Err(_) => (Standing::New, self.collect_unreachable_sink_evidence()),
        };
        source.require_bound_sink(&evidence).await?;
        Ok(source.give_up_log(standing).await?.then(|| {
            let (slot, limit) = (&history.keeper, bytesize::ByteSize(limit));
            let message = format!("Gave up the slot {slot} to save the source: it had reached spec.retention.giveUpSlotAt, {limit}");
            tracing::warn!(reason = "SlotGivenUp", "{message}");
            message
        }))
    }

    /// For where no probes run.
    pub async fn guard_source(&self) -> Infallible {
        loop {
            if let Err(error) = self.give_up_log_if_too_large().await {
                tracing::warn!(
                    reason = error.reason,
                    "cannot hold the slot to giveUpSlotAt: {error}"
                );
            }
            tokio::time::sleep(GUARD_PACE).await;
        }
    }

    /// Lists the steps that remove this stream's own objects, and takes them if `apply` is set.
    /// Targets and the ledger stay. Taking over, it goes on without a sink that cannot be reached.
    pub async fn clean_up(&self, apply: bool) -> Result<Vec<String>> {
        let source = self.primary().await?;
        let mut sink = match self.connect.sink(&self.config).await {
            Ok(sink) => sink,
            Err(_) if self.owner.take_over => {
                require_own_slot(&*source, &self.collect_unreachable_sink_evidence()).await?;
                return source.clean_up(Standing::New, apply).await;
            }
            Err(mut error) => {
                error.remedy = "The sink records who owns the stream. To clean up the source without it, add `--take-over`".to_owned();
                return Err(error);
            }
        };
        let history = source.history().await?;
        let stored = sink.load().await?;
        self.require_ownership(&stored)?;
        let evidence = self.collect_sink_evidence(&*sink, &history, stored.current().as_ref());
        require_own_slot(&*source, &evidence).await?;
        let is_its_source = evidence.checkpoint != CheckpointStatus::Missing;
        if apply && is_its_source {
            self.take_fence(&mut *sink, &stored).await?;
        }
        let mut steps = source
            .clean_up(if is_its_source { Standing::Running } else { Standing::New }, apply)
            .await?;
        if is_its_source {
            steps.push("remove the checkpoint from the sink".to_owned());
            if apply {
                sink.forget().await?;
            }
        }
        Ok(steps)
    }
}

/// The server does not record which publications a slot is read with.
fn may_read_publication(slot: &SlotInfo, publication: &PublicationInfo) -> bool {
    if slot.state == SlotState::Orphan {
        return false;
    }
    if publication.stream.is_some() {
        return slot.stream == publication.stream;
    }
    publication.owner.is_none() || slot.owner.is_none() || slot.owner == publication.owner
}

/// Fails with `SlotUnproven`, the one reason for which a cleanup leaves a slot in place.
async fn require_own_slot(source: &dyn Source, sink: &SinkEvidence) -> Result<()> {
    source.require_bound_sink(sink).await.map_err(|error| {
        if error.reason == "SlotTaken" {
            Error { reason: "SlotUnproven".to_owned(), ..error }
        } else {
            error
        }
    })
}
