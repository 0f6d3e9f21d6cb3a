//! The oplog of one replica set: a ring, of which a sharded cluster has one for each shard and one for
//! its config server.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::try_join_all;
use mongodb::bson::{Document, doc};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::MongoSource;
use super::client::{Client, Stamped};
use super::errors::{Expected, OVERTAKEN};
use super::time::Time;
use crate::error::{Class, Error, Result};

/// Of the entries since a position, so many are weighed; the rest is estimated.
const MOST_WEIGHED: u32 = 100_000;
const WEIGHING_LIMIT_MS: u32 = 3000;
const TRIES: usize = 5;

pub struct Oplog {
    /// Empty for a source that is one replica set.
    pub shard: String,
    client: Client,
}

#[derive(Debug, Clone, Copy)]
pub struct Oldest {
    pub time: Time,
    /// False while it is the first entry that the set ever had.
    pub has_rolled: bool,
}

/// An oplog as it stands for one position.
#[derive(Debug, Clone, Default)]
pub struct Fill {
    pub shard: String,
    pub capacity: u64,
    pub least_period: Duration,
    pub bytes_since: u64,
    /// Over all the entries that it has.
    pub mean_rate: f64,
    pub has_rolled: bool,
    /// Since its primary started.
    pub bytes_written: Option<u64>,
    pub reign: String,
}

impl Oplog {
    /// The oldest entries may be cut off just as they are read.
    async fn read<T: DeserializeOwned>(&self, command: Document) -> Result<Vec<T>> {
        for _ in 1..TRIES {
            match self.client.all("local", command.clone()).await {
                Err(error) if error.reason == OVERTAKEN => {}
                read => return read,
            }
        }
        self.client.all("local", command).await
    }

    pub async fn oldest(&self) -> Result<Oldest> {
        #[derive(Deserialize)]
        struct Entry {
            ts: Time,
            op: String,
            o: Option<Document>,
        }
        let command = doc! {
            "find": "oplog.rs",
            "sort": {"$natural": 1},
            "limit": 1,
            "projection": {"ts": 1, "op": 1, "o.msg": 1},
        };
        let Entry { ts, op, o } = self.read(command).await?.pop().expected()?;
        let is_first = op == "n" && o == Some(doc! {"msg": "initiating set"});
        Ok(Oldest { time: ts, has_rolled: !is_first })
    }

    pub async fn has_entry(&self, time: Time) -> Result<bool> {
        let command = doc! {
            "find": "oplog.rs",
            "filter": {"ts": time.bson()},
            "limit": 1,
            "projection": {"ts": 1},
        };
        Ok(!self.read::<Stamped>(command).await?.is_empty())
    }

    /// The newest entry that no failover can take back.
    pub async fn last_commit(&self) -> Result<Time> {
        let command = doc! {
            "find": "oplog.rs",
            "sort": {"$natural": -1},
            "limit": 1,
            "projection": {"ts": 1},
            "readConcern": {"level": "majority"},
        };
        Ok(self.read::<Stamped>(command).await?.pop().expected()?.ts)
    }

    /// The first committed entry at or after `time`, or else the newest. Only a forward scan seeks.
    pub async fn find_commit_near(&self, time: Time) -> Result<Time> {
        let command = doc! {
            "find": "oplog.rs",
            "filter": {"ts": {"$gte": time.bson()}},
            "limit": 1,
            "projection": {"ts": 1},
            "readConcern": {"level": "majority"},
        };
        match self.read::<Stamped>(command).await?.pop() {
            Some(entry) => Ok(entry.ts),
            None => self.last_commit().await,
        }
    }

    /// Changes with each election and each restart, and so with each restore.
    pub async fn get_primary_id(&self) -> Result<String> {
        Ok(self.client.hello().await?.reign())
    }

    /// Whether it reaches back to `time` and has no entry then.
    pub async fn lacks_entry(&self, time: Option<Time>) -> Result<bool> {
        let Some(time) = time else { return Ok(false) };
        // In this order, or an entry that is just being cut off would look as if it never was.
        if self.has_entry(time).await? {
            return Ok(false);
        }
        let oldest = self.oldest().await?;
        Ok(oldest.time < time || !oldest.has_rolled)
    }

    pub async fn fill(&self, since: Time) -> Result<Fill> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Storage {
            size: f64,
            max_size: f64,
            written: Option<f64>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            oplog_truncation: Option<Truncation>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Truncation {
            oplog_min_retention_hours: Option<f64>,
        }
        let fields = doc! {
            "size": "$storageStats.size",
            "maxSize": "$storageStats.maxSize",
            "written": "$storageStats.wiredTiger.cursor.insert key and value bytes",
        };
        let stats = vec![doc! {"$collStats": {"storageStats": {}}}, doc! {"$project": fields}];
        let storage: Storage = self.read(aggregate(stats)).await?.pop().expected()?;
        let status = doc! {"serverStatus": 1, "metrics": 0, "wiredTiger": 0, "locks": 0};
        let Status { oplog_truncation } = self.client.admin(status).await?;
        let hours = oplog_truncation.and_then(|it| it.oplog_min_retention_hours).unwrap_or(0.0);
        let (oldest, hello) = (self.oldest().await?, self.client.hello().await?);
        let newest = hello.last_write()?;
        let mean_rate = storage.size / seconds_between(oldest.time, newest).max(1.0);
        let bytes_since = self.bytes_between(since, newest, mean_rate).await?.min(storage.size);
        Ok(Fill {
            shard: self.shard.clone(),
            capacity: storage.max_size as u64,
            least_period: Duration::try_from_secs_f64(hours * 3600.0).unwrap_or(Duration::MAX),
            bytes_since: bytes_since as u64,
            mean_rate,
            has_rolled: oldest.has_rolled,
            bytes_written: storage.written.map(|bytes| bytes as u64),
            reign: hello.reign(),
        })
    }

    async fn bytes_between(&self, since: Time, newest: Time, mean_rate: f64) -> Result<f64> {
        #[derive(Deserialize)]
        struct Weighed {
            bytes: f64,
            count: u32,
            last: Time,
        }
        let mut command = aggregate(vec![
            doc! {"$match": {"ts": {"$gte": since.bson()}}},
            doc! {"$limit": MOST_WEIGHED},
            doc! {"$group": {
                "_id": null,
                "bytes": {"$sum": {"$bsonSize": "$$ROOT"}},
                "count": {"$sum": 1},
                "last": {"$max": "$ts"},
            }},
        ]);
        command.insert("maxTimeMS", WEIGHING_LIMIT_MS);
        match self.read(command).await.map(|mut found| found.pop()) {
            Ok(None) => Ok(0.0),
            Ok(Some(Weighed { bytes, count, .. })) if count < MOST_WEIGHED => Ok(bytes),
            Ok(Some(Weighed { bytes, last, .. })) => {
                Ok(bytes + mean_rate * seconds_between(last, newest))
            }
            Err(error) if error.class == Class::Transient => {
                Ok(mean_rate * seconds_between(since, newest))
            }
            Err(error) => Err(error),
        }
    }
}

fn aggregate(pipeline: Vec<Document>) -> Document {
    doc! {"aggregate": "oplog.rs", "pipeline": pipeline, "cursor": {}}
}

fn seconds_between(earlier: Time, later: Time) -> f64 {
    later.seconds().saturating_sub(earlier.seconds()).into()
}

impl MongoSource {
    /// A mongos does not show them, so a sharded cluster's take a connection each.
    pub(super) async fn oplogs(&self) -> Result<&[Oplog]> {
        let found = self.oplogs.get_or_init(|| self.find_oplogs()).await;
        found.as_deref().map_err(Error::clone)
    }

    async fn find_oplogs(&self) -> Result<Vec<Oplog>> {
        #[derive(Deserialize)]
        struct Map {
            map: HashMap<String, String>,
        }
        if !self.is_sharded {
            return Ok(vec![Oplog { shard: String::new(), client: self.client.clone() }]);
        }
        let mut shards = self.shards().await?;
        let Map { mut map } = self.client.admin(doc! {"getShardMap": 1}).await?;
        shards.extend(map.remove_entry("config"));
        let open = async |(shard, hosts): (String, String)| {
            let oplog = Oplog { shard, client: Client::new(self.address.at_shard(&hosts)?)? };
            match oplog.oldest().await {
                Ok(_) => Ok(oplog),
                Err(Error { message, .. }) => Err(Error::refused(
                    "OplogUnseen",
                    format!(
                        "The oplog of {} at {hosts} cannot be read, so there is no forecast. {message}",
                        oplog.shard
                    ),
                    "Let Tidemark reach each shard, and create its user there too, with the same password and the role clusterMonitor",
                )),
            }
        };
        try_join_all(shards.into_iter().map(open)).await
    }
}
