//! Binds the slot to one sink, so that a copy of the manifest cannot read, replace or drop it.
//!
//! The binding is part of the [`Claim`] in the publication's comment. If the publication is someone
//! else's, the claim is the comment of an empty large object, which any role may create.

use serde::Deserialize;

use super::PostgresSource;
use super::publication::Claim;
use super::slot::Slot;
use crate::error::{Error, Result};
use crate::pg::literal;
use crate::source::{CheckpointStatus, SinkEvidence};
use crate::tasks::Limit;

/// A large object counts only if its owner may use slots, so that no other role can block a stream.
const COMMENTS: &str = "SELECT json_build_object('object', object, 'publication', publication,
        'large_object', large_object, 'owned', pg_has_role(owner, 'USAGE'), 'text', comment)::text
    FROM (
        SELECT format('PUBLICATION %I', pubname), pubname, NULL::int8, pubowner, obj_description(oid, 'pg_publication')
        FROM pg_publication
        UNION ALL
        SELECT 'LARGE OBJECT ' || objoid, NULL, objoid::int8, lomowner, description
        FROM pg_description JOIN pg_largeobject_metadata m ON m.oid = objoid
        WHERE classoid = 'pg_catalog.pg_largeobject'::regclass AND EXISTS (SELECT FROM pg_roles r
            WHERE r.oid = lomowner AND (rolsuper OR rolreplication) OR rolname = 'rds_replication' AND pg_has_role(lomowner, r.oid, 'MEMBER'))
    ) comments (object, publication, large_object, owner, comment)
    WHERE comment LIKE '%tidemarkStream%' ORDER BY object";

#[derive(Deserialize)]
struct Comment {
    /// As `COMMENT ON` takes it.
    object: String,
    publication: Option<String>,
    large_object: Option<u32>,
    owned: bool,
    text: String,
}

impl Comment {
    fn build_update(&self, claim: &Claim) -> String {
        build_comment(&self.object, claim)
    }
}

pub fn build_comment(object: &str, claim: &Claim) -> String {
    format!("COMMENT ON {object} IS {};", literal(&serde_json::json!(claim).to_string()))
}

impl PostgresSource {
    async fn list_claims(&self) -> Result<Vec<(Comment, Claim)>> {
        let comments: Vec<Comment> = self.client.json(COMMENTS, &[]).await?;
        let parse = |comment: Comment| {
            let claim = serde_json::from_str(&comment.text).ok()?;
            Some((comment, claim))
        };
        Ok(comments.into_iter().filter_map(parse).collect())
    }

    pub(super) fn build_claim(&self) -> Claim {
        Claim {
            tidemark_stream: self.settings.stream.clone(),
            slot: self.settings.slot.clone(),
            sink: self.sink.get().cloned(),
        }
    }

    pub(super) fn find_local_slot<'a>(&self, slots: &'a [Slot], name: &str) -> Option<&'a Slot> {
        let database = Some(&self.pool.server.database);
        slots.iter().find(|slot| slot.slot_name == name && slot.database.as_ref() == database)
    }

    /// A claim has no effect once its slot is dropped.
    pub(super) async fn check_binding(&self, sink: &SinkEvidence) -> Result<()> {
        let settings = &self.settings;
        let (mut claims, slots) = futures::try_join!(self.list_claims(), self.slots())?;
        let slot = self.find_local_slot(&slots, &settings.slot);
        let has_checkpoint =
            matches!(sink.checkpoint, CheckpointStatus::Behind | CheckpointStatus::Current);
        claims.retain(|(comment, claim)| {
            // A new stream would also change the tables of a publication that another slot reads.
            let shares_publication =
                !has_checkpoint && comment.publication.as_ref() == Some(&settings.publication);
            // `rival` reports the publications of other streams.
            (comment.publication.is_none() || claim.tidemark_stream == settings.stream)
                && (claim.slot == settings.slot || shares_publication)
                && self.find_local_slot(&slots, &claim.slot).is_some()
        });
        if claims.iter().any(|(_, claim)| claim.sink.is_some()) {
            claims.retain(|(_, claim)| claim.sink.is_some());
        }
        let is_active = slot.is_some_and(|slot| slot.active_pid.is_some());
        let is_own = |claim: &Claim| match &claim.sink {
            Some(bound) => claim.tidemark_stream == settings.stream && sink.matches(bound),
            // An earlier release wrote this claim. The sink with the checkpoint is the owner.
            None => match sink.checkpoint {
                CheckpointStatus::Missing => false,
                CheckpointStatus::Behind => !is_active,
                CheckpointStatus::Current | CheckpointStatus::Unknown => true,
            },
        };
        match claims.first() {
            Some((comment, claim)) if !claims.iter().any(|(_, claim)| is_own(claim)) => {
                let transferred = Claim {
                    tidemark_stream: settings.stream.clone(),
                    slot: claim.slot.clone(),
                    sink: Some(sink.identity.clone()),
                };
                Err(Error::refused(
                    "SlotTaken",
                    format!(
                        "The slot {} belongs to the stream {} with another sink",
                        claim.slot, claim.tidemark_stream
                    ),
                    format!(
                        "Check the sink's URL. Give a second copy of a manifest its own spec.streamId, slot and publication. \
                         Only if this sink replaces the other, which then gets no more changes, stop the other's worker and run on the source: {}",
                        comment.build_update(&transferred)
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Records the writer's sink. Call it only after `check_binding` has passed.
    pub(super) async fn write_binding(&self) -> Result<()> {
        let expected = self.build_claim();
        let Some(sink) = &expected.sink else { return Ok(()) };
        let mut claims = self.list_claims().await?;
        claims.retain(|(comment, claim)| {
            // The manifest named another slot before.
            let is_renamed = comment.publication.as_ref() == Some(&self.settings.publication)
                && claim.sink.as_ref().is_some_and(|bound| bound.state_id == sink.state_id);
            let is_own =
                comment.publication.is_none() || claim.tidemark_stream == expected.tidemark_stream;
            is_own && (claim.slot == expected.slot || is_renamed)
        });
        let outdated = claims.iter().filter(|(comment, claim)| comment.owned && *claim != expected);
        let statements: String =
            outdated.map(|(comment, _)| comment.build_update(&expected)).collect();
        if !statements.is_empty() {
            return self.alter(&statements).await;
        }
        if claims.iter().any(|(_, claim)| *claim == expected) {
            return Ok(());
        }
        match self.create_large_object(&expected).await {
            Err(error) if error.reason == "PermissionDenied" => {
                tracing::warn!(
                    reason = "SlotUnbound",
                    "The slot {} cannot be bound to its sink, so a copy of the manifest could take it. Fix: GRANT EXECUTE ON FUNCTION lo_create(oid) TO {};",
                    expected.slot,
                    crate::pg::identifier(&self.pool.server.user)
                );
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn create_large_object(&self, claim: &Claim) -> Result<()> {
        let client = self.acquire_client().await?;
        client.run(Limit::Quick, "BEGIN READ WRITE; SET LOCAL synchronous_commit = local").await?;
        let oid: u32 = client.json_one("SELECT lo_create(0)::text", &[]).await?;
        let object = format!("LARGE OBJECT {oid}");
        // pg_dump fails on a large object that it may not read.
        let sql =
            format!("{} GRANT SELECT ON {object} TO PUBLIC; COMMIT", build_comment(&object, claim));
        client.run(Limit::Quick, &sql).await?;
        self.pool.give_back(client);
        Ok(())
    }

    /// The OIDs of the large objects that hold this stream's claim and that the role may remove.
    pub(super) async fn list_large_objects(&self) -> Result<Vec<u32>> {
        let is_own = |(comment, claim): &(Comment, Claim)| {
            comment.owned
                && claim.tidemark_stream == self.settings.stream
                && claim.slot == self.settings.slot
        };
        let claims = self.list_claims().await?.into_iter().filter(is_own);
        Ok(claims.filter_map(|(comment, _)| comment.large_object).collect())
    }
}
