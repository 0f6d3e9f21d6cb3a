//! Commands and cursors, each under a time limit. All go to the primary, whatever the URL prefers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{self, Document, RawDocument, doc};
use mongodb::error::ErrorKind;
use mongodb::event::EventHandler;
use mongodb::event::sdam::SdamEvent;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::address::Address;
use super::errors::{Expected, classify};
use super::time::Time;
use crate::error::{Error, Result};
use crate::tasks::{Limit, within};

#[derive(Clone)]
pub struct Client {
    driver: mongodb::Client,
    /// The driver tells why it found no server only in an event.
    heartbeat_failure: Arc<Mutex<Option<Error>>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub is_writable_primary: bool,
    pub max_wire_version: i32,
    pub set_name: Option<String>,
    msg: Option<String>,
    election_id: Option<ObjectId>,
    topology_version: Option<Process>,
    last_write: Option<LastWrite>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    process_id: ObjectId,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LastWrite {
    op_time: Stamped,
    majority_op_time: Option<Stamped>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Stamped {
    pub ts: Time,
}

impl Hello {
    pub fn is_router(&self) -> bool {
        self.msg.as_deref() == Some("isdbgrid")
    }

    /// Changes with each election and each restart.
    pub fn reign(&self) -> String {
        let process = self.topology_version.as_ref().map(|it| it.process_id);
        process.into_iter().chain(self.election_id).map(ObjectId::to_hex).collect()
    }

    pub fn last_write(&self) -> Result<Time> {
        Ok(self.last_write.as_ref().expected()?.op_time.ts)
    }

    /// The last write that a majority has.
    pub fn last_commit(&self) -> Time {
        let commit = self.last_write.as_ref().and_then(|it| it.majority_op_time.as_ref());
        commit.map(|it| it.ts).unwrap_or_default()
    }
}

impl Client {
    /// Connects only when first used.
    pub fn new(mut address: Address) -> Result<Self> {
        let heartbeat_failure = Arc::new(Mutex::new(None));
        let noted = heartbeat_failure.clone();
        address.options.sdam_event_handler = Some(EventHandler::callback(move |event| {
            let failure = match event {
                SdamEvent::ServerHeartbeatFailed(event) => Some(classify(&event.failure)),
                SdamEvent::ServerHeartbeatSucceeded(_) => None,
                _ => return,
            };
            *noted.lock().expect("no holder panics") = failure;
        }));
        Ok(Self { driver: address.open()?, heartbeat_failure })
    }

    async fn call<T>(
        &self,
        limit: Limit,
        call: impl Future<Output = mongodb::error::Result<T>>,
    ) -> Result<T> {
        within(limit, "source", call).await?.map_err(|error| {
            let found_none = matches!(*error.kind, ErrorKind::ServerSelection { .. });
            let failure = self.heartbeat_failure.lock().expect("no holder panics").clone();
            failure.filter(|_| found_none).unwrap_or_else(|| classify(&error))
        })
    }

    pub async fn admin<T: DeserializeOwned>(&self, command: Document) -> Result<T> {
        let admin = self.driver.database("admin");
        let reply = self.call(Limit::Quick, admin.run_command(command).into_future()).await?;
        bson::deserialize_from_document(reply).expected()
    }

    pub async fn hello(&self) -> Result<Hello> {
        self.admin(doc! {"hello": 1}).await
    }

    /// `batch` and `wait` are for the replies after the first.
    pub async fn cursor(
        &self,
        limit: Limit,
        database: &str,
        mut command: Document,
        batch: Option<u32>,
        wait: Option<Duration>,
    ) -> Result<Replies> {
        // Overrides the cluster's `defaultMaxTimeMS`, under which a long scan would never end.
        if !command.contains_key("maxTimeMS") {
            command.insert("maxTimeMS", 0);
        }
        let database = self.driver.database(database);
        let mut options = mongodb::options::RunCursorCommandOptions::default();
        (options.batch_size, options.max_time) = (batch, wait);
        let opening = database.run_cursor_command(command).with_options(options).batch();
        Ok(Replies { client: self.clone(), cursor: self.call(limit, Box::pin(opening)).await? })
    }

    /// The few documents that a command finds.
    pub async fn all<T: DeserializeOwned>(
        &self,
        database: &str,
        command: Document,
    ) -> Result<Vec<T>> {
        let mut replies = self.cursor(Limit::Quick, database, command, None, None).await?;
        let mut all = Vec::new();
        while let Some(reply) = replies.next().await? {
            for document in documents(&reply)? {
                all.push(bson::deserialize_from_slice(document?.as_bytes()).expected()?);
            }
        }
        Ok(all)
    }
}

pub struct Replies {
    client: Client,
    cursor: RawBatchCursor,
}

impl Replies {
    pub async fn next(&mut self) -> Result<Option<RawBatch>> {
        self.next_within(Limit::Bulk).await
    }

    pub async fn next_within(&mut self, limit: Limit) -> Result<Option<RawBatch>> {
        let next = async { self.cursor.next().await.transpose() };
        self.client.call(limit, next).await
    }
}

pub fn documents(reply: &RawBatch) -> Result<impl Iterator<Item = Result<&RawDocument>> + Send> {
    let items = reply.doc_slices().expected()?.into_iter();
    Ok(items.map(|item| item.expected()?.as_document().expected()))
}

/// A read that sees every write up to `time`, and none that could still be rolled back.
pub fn committed_after(time: Time) -> Document {
    doc! {"level": "majority", "afterClusterTime": time.bson()}
}
