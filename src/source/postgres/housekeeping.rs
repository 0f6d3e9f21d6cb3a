//! Lists slots and publications, and drops the stream's own.

use super::PostgresSource;
use super::publication::Publication;
use super::slot::{Evict, Slot};
use crate::error::{Error, Result};
use crate::names;
use crate::pg::{identifier, literal};
use crate::source::{Inventory, PublicationInfo, SlotInfo, SlotState, Standing};

const TIDEMARK: &str = "Tidemark";
/// How each tool begins the names of its slots and publications, unless told otherwise.
const TOOLS: [(&str, &str); 7] = [
    ("tidemark_", TIDEMARK),
    ("rvn_cdc_s_", "RavenDB"),
    ("rvn_cdc_p_", "RavenDB"),
    ("debezium", "Debezium"),
    ("dbz_", "Debezium"),
    ("peerflow_slot_", "PeerDB"),
    ("peerflow_pub_", "PeerDB"),
];

fn owner(name: &str, stream: Option<&String>) -> Option<&'static str> {
    let by_name = || TOOLS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, tool)| *tool);
    stream.map(|_| TIDEMARK).or_else(by_name)
}

fn drop_slot(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot({});", literal(name))
}

fn drop_publication(name: &str) -> String {
    format!("DROP PUBLICATION IF EXISTS {};", identifier(name))
}

impl PostgresSource {
    pub(super) async fn slots_and_publications(&self) -> Result<Inventory> {
        let publications = self.publications().await?;
        let claims: Vec<_> = publications.iter().filter_map(Publication::claim).collect();
        let slot = |slot: Slot| {
            let (name, standby) = (slot.slot_name.clone(), self.pool.server.standby);
            let claim = claims.iter().find(|claim| claim.slot == name);
            let stream = claim.map(|claim| claim.tidemark_stream.clone());
            SlotInfo {
                owner: owner(&name, stream.as_ref()),
                stream,
                state: match slot.active_pid {
                    Some(_) => SlotState::Active,
                    None if standby && slot.synced == Some(true) => SlotState::Synced,
                    None if slot.plugin.is_none() => SlotState::Physical,
                    None => SlotState::Orphan,
                },
                left_behind: standby && slot.is_left_behind(&self.settings.slot),
                database: slot.database,
                plugin: slot.plugin,
                active: slot.active_pid.is_some(),
                retained_bytes: slot.retained_bytes,
                wal_status: slot.wal_status,
                drop_sql: Some(drop_slot(&name)),
                name,
            }
        };
        let publication = |publication: Publication| {
            let stream = publication.claim().map(|claim| claim.tidemark_stream);
            let members = publication.members.iter();
            PublicationInfo {
                owner: owner(&publication.name, stream.as_ref()),
                stream,
                tables: members.map(|member| names::join(&member.schema, &member.name)).collect(),
                all_tables: publication.all_tables,
                drop_sql: Some(drop_publication(&publication.name)),
                name: publication.name,
            }
        };
        let slots: Vec<_> = self.slots().await?.into_iter().map(slot).collect();
        let most = "SELECT current_setting('max_replication_slots')";
        Ok(Inventory {
            database: self.pool.server.database.clone(),
            slots_used: slots.len(),
            max_slots: self.client.json_one(most, &[]).await?,
            slots,
            publications: publications.into_iter().map(publication).collect(),
        })
    }

    /// A publication that Tidemark did not make is not its own, nor is a slot in another database.
    async fn own_objects(&self, standing: Standing) -> Result<(Option<Slot>, Option<Publication>)> {
        let publications = self.publications().await?;
        if let Some(rival) = self.rival(&publications) {
            return Err(rival);
        }
        let publication = publications.into_iter().find(|publication| {
            publication.name == self.settings.publication && self.is_mine(publication)
        });
        let claim = publication.as_ref().and_then(Publication::claim);
        let is_claimed = claim.as_ref().is_some_and(|claim| claim.slot == self.settings.slot);
        let slots = self.slots().await?;
        let slot = self.find_local_slot(&slots, &self.settings.slot);
        let slot = slot.filter(|_| is_claimed || standing == Standing::Running).cloned();
        // A copy of the manifest with another slot and another sink may have created it.
        let is_shared = claim.is_some_and(|claim| {
            !is_claimed
                && claim.sink.is_some()
                && self.find_local_slot(&slots, &claim.slot).is_some()
        });
        Ok((slot, publication.filter(|_| !is_shared)))
    }

    pub(super) async fn drop_own_slot(&self, standing: Standing) -> Result<bool> {
        match self.own_objects(standing).await? {
            (Some(_), _) => self.drop_slot(Evict::Anyone).await.map(|()| true),
            (None, _) => Ok(false),
        }
    }

    pub(super) async fn drop_own_objects(
        &self,
        standing: Standing,
        apply: bool,
    ) -> Result<Vec<String>> {
        let (slot, publication) = self.own_objects(standing).await?;
        let name = &self.settings.slot;
        let found = self
            .slot()
            .await?
            .filter(|it| it.database.as_ref() == Some(&self.pool.server.database));
        // With no checkpoint here, it may serve a copy of this manifest that has another sink.
        if let Some(found) = found
            .filter(|it| slot.is_none() || standing == Standing::New && it.active_pid.is_some())
        {
            let cause = if found.active_pid.is_some() {
                "something is reading it"
            } else {
                "Tidemark has no record of making it"
            };
            return Err(Error::refused(
                "SlotUnproven",
                format!("The slot {name} stays: the sink has no checkpoint for it, and {cause}"),
                format!("Check the sink's URL. If nothing needs the slot: {}", drop_slot(name)),
            ));
        }
        if apply {
            self.terminate_writer_sessions().await;
        }
        let mut steps = Vec::new();
        if let Some(Slot { slot_name, active_pid, .. }) = slot {
            steps.extend(
                active_pid.map(|pid| format!("end the WAL sender {pid}, which has the slot")),
            );
            steps.push(format!("drop the slot {slot_name}"));
            if apply {
                self.drop_slot(Evict::Anyone).await?;
            }
        }
        if let Some(Publication { name, .. }) = publication {
            steps.push(format!("drop the publication {name}"));
            if apply {
                self.alter(&drop_publication(&name)).await?;
            }
        }
        for oid in self.list_large_objects().await? {
            steps.push(format!("remove the large object {oid}, which binds the slot to its sink"));
            if apply {
                self.alter(&format!("SELECT lo_unlink({oid});")).await?;
            }
        }
        Ok(steps)
    }
}
