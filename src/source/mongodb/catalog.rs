//! Which of the manifest's collections exist, and whether they are still the same ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mongodb::bson::{Binary, doc};
use serde::Deserialize;

use super::MongoSource;
use super::collection::Collection;
use super::time::Time;
use crate::error::{Error, Result};
use crate::model::{Lineage, Table};

#[derive(Debug, Clone, Deserialize)]
pub struct Entry {
    pub name: String,
    #[serde(rename = "type")]
    kind: String,
    options: Options,
    info: Info,
}

#[derive(Debug, Clone, Deserialize)]
struct Options {
    #[serde(rename = "changeStreamPreAndPostImages")]
    images: Option<Switch>,
}

#[derive(Debug, Clone, Deserialize)]
struct Switch {
    enabled: bool,
}

#[derive(Debug, Clone, Deserialize)]
struct Info {
    uuid: Option<Binary>,
}

#[derive(Deserialize)]
struct Shard {
    #[serde(rename = "_id")]
    name: String,
    host: String,
    #[serde(rename = "topologyTime")]
    topology_time: Option<Time>,
}

impl Entry {
    pub fn has_images(&self) -> bool {
        self.options.images.as_ref().is_some_and(|it| it.enabled)
    }

    pub fn lineage(&self) -> Lineage {
        let id = self.info.uuid.as_ref().map(|uuid| hex::encode(&uuid.bytes)).unwrap_or_default();
        Lineage { id, ..Lineage::default() }
    }
}

/// The names of some collections, by their database.
pub fn by_database<'a>(
    collections: impl IntoIterator<Item = &'a Collection>,
) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for collection in collections {
        names.entry(&*collection.database).or_default().push(&*collection.bare_name);
    }
    names
}

pub fn require_collection<'a>(wanted: &Collection, entry: Option<&'a Entry>) -> Result<&'a Entry> {
    let name = &wanted.name;
    match entry {
        Some(entry) if entry.kind == "collection" => Ok(entry),
        Some(Entry { kind, .. }) => Err(Error::refused(
            "NotACollection",
            format!("{name} is a {kind}, for which MongoDB has no change stream"),
            "Stream plain collections only",
        )),
        None => Err(Error::refused(
            "TableMissing",
            format!("There is no collection {name}"),
            "Correct its name in spec.tables, case included, or create it with db.createCollection",
        )),
    }
}

impl MongoSource {
    pub(super) async fn entries_in(&self, database: &str, names: &[&str]) -> Result<Vec<Entry>> {
        let command = doc! {"listCollections": 1, "filter": {"name": {"$in": names}}};
        self.client.all(database, command).await
    }

    /// In the manifest's order.
    pub(super) async fn entries(&self) -> Result<Vec<Option<Entry>>> {
        let mut found = HashMap::new();
        for (database, names) in by_database(&*self.collections) {
            let entries = self.entries_in(database, &names).await?;
            found.extend(entries.into_iter().map(|it| ((database, it.name.clone()), it)));
        }
        let entry = |it: &Collection| found.get(&(&*it.database, it.bare_name.clone())).cloned();
        Ok(self.collections.iter().map(entry).collect())
    }

    pub(super) async fn tables(&self) -> Result<Vec<Result<Table>>> {
        // A shard that leaves takes its oplog along, and a change stream does not say so. When one
        // of these labels goes, the engine compares by value.
        let shards = self.list_shards().await?;
        let labels = BTreeSet::from_iter(shards.iter().map(|shard| shard.name.clone()));
        // Removing a shard also moves the `topologyTime` of one that stays, which shows a shard that
        // both joined and left unseen.
        let markers = BTreeMap::from_iter(shards.iter().filter_map(|shard| {
            Some((format!("topology at shard {}", shard.name), shard.topology_time?.0.to_string()))
        }));
        let table = |(wanted, entry): (&Collection, Option<Entry>)| {
            let lineage = require_collection(wanted, entry.as_ref())?.lineage();
            Ok(wanted.table(Lineage {
                labels: labels.clone(),
                markers: markers.clone(),
                ..lineage
            }))
        };
        Ok(self.collections.iter().zip(self.entries().await?).map(table).collect())
    }

    /// The address of each shard by its name. A replica set has none.
    pub(super) async fn shards(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.list_shards().await?.into_iter().map(|shard| (shard.name, shard.host)).collect())
    }

    async fn list_shards(&self) -> Result<Vec<Shard>> {
        #[derive(Deserialize)]
        struct List {
            shards: Vec<Shard>,
        }
        if !self.is_sharded {
            return Ok(Vec::new());
        }
        let List { shards } = self.client.admin(doc! {"listShards": 1}).await?;
        Ok(shards)
    }
}
