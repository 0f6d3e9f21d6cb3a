//! A change stream's replies, each with the time before which nothing more can come.
//!
//! That time is its resume token's, which moves on while the collections are quiet. The changes of one
//! transaction share a time and may fill many replies, so a time is whole only when a later one shows,
//! or when a replica set has nothing more to send. A mongos that sends nothing may just be waiting.

use std::time::Duration;

use futures::channel::oneshot;
use futures::stream::BoxStream;
use mongodb::bson::{Bson, Document, doc};
use mongodb::raw_batch_cursor::RawBatch;

use super::MongoSource;
use super::catalog::by_database;
use super::client::{Replies, documents};
use super::collection::Collection;
use super::errors::Expected;
use super::time::Time;
use super::witness::{ShardCommitTracker, ShardCommits};
use crate::config::FullDocument;
use crate::error::{Error, Result};
use crate::tasks::{Limit, Outlet, ahead, produce};

const EVENTS_PER_REPLY: u32 = 5000;
/// Large documents fill a reply of 16 MiB, and then only one is held at a time.
const LARGE_REPLY_BYTES: usize = 5 << 20;
/// The last change before a pause is held back for this long.
const WAIT: Duration = Duration::from_millis(150);
/// For the shards to object to a time.
const OBJECTION_WAIT: Duration = Duration::from_secs(1);

pub struct Poll {
    pub reply: RawBatch,
    /// Every change before this has come.
    pub reached: Time,
    /// An oplog entry that the stream has just passed, where the reply shows none.
    pub passed: Option<Time>,
    /// Each shard's newest entry, from just after the reply.
    pub commits: Option<ShardCommits>,
    /// Tells the poller, by being dropped, that the reply's memory is free.
    _in_use: oneshot::Sender<()>,
}

impl MongoSource {
    /// As narrow as covers the collections, since each wider scope takes a wider right.
    fn watch_command(&self, collections: &[&Collection], from: Option<Time>) -> (String, Document) {
        let names = by_database(collections.iter().copied());
        let mut options = Document::new();
        options.extend(from.map(|from| ("startAtOperationTime".to_owned(), from.bson().into())));
        if self.full_document == FullDocument::PostImage {
            // `required` would not say which collection lacks an image.
            options.insert("fullDocument", "whenAvailable");
        }
        let (database, scope) = match collections {
            [only] => (&*only.database, Bson::from(&only.bare_name)),
            [first, ..] if names.len() == 1 => (&*first.database, 1.into()),
            _ => {
                options.insert("allChangesForCluster", true);
                ("admin", 1.into())
            }
        };
        let mut pipeline = vec![doc! {"$changeStream": options}];
        if collections.len() > 1 {
            let either_end = names.iter().flat_map(|(database, names)| {
                ["ns", "to"].map(|end| doc! {format!("{end}.db"): database, format!("{end}.coll"): {"$in": names}})
            });
            pipeline.push(doc! {"$match": {"$or": either_end.collect::<Vec<_>>()}});
        }
        // Beside a document, what changed in it could take an event past the size of a reply.
        pipeline.push(doc! {"$project": {"updateDescription": 0}});
        (
            database.to_owned(),
            doc! {"aggregate": scope, "pipeline": pipeline, "cursor": {"batchSize": 0}},
        )
    }

    /// Also returns the first reply, which is empty and proves nothing.
    async fn watch(
        &self,
        collections: &[&Collection],
        from: Option<Time>,
        (batch, wait): (u32, Duration),
    ) -> Result<(RawBatch, Replies)> {
        let (database, command) = self.watch_command(collections, from);
        let mut replies =
            self.client.cursor(Limit::Quick, &database, command, Some(batch), Some(wait)).await?;
        Ok((replies.next().await?.expected()?, replies))
    }

    /// One mongos may not have heard of another's writes, but opening a stream makes it ask each shard.
    pub(super) async fn cluster_time(&self) -> Result<Time> {
        let (reply, _) = self.watch(&self.watched(), None, (1, WAIT)).await?;
        let gossip = reply.as_raw_document().get_document("$clusterTime").expected()?;
        Ok(gossip.get_timestamp("clusterTime").expected()?.into())
    }

    pub(super) async fn try_watching(&self) -> Result<()> {
        self.watch(&self.watched(), None, (1, WAIT)).await.map(drop)
    }

    /// An error may prove a gap. Only the reader proves that there is none.
    pub(super) async fn try_resuming(&self, from: Time) -> Result<()> {
        let (_, mut replies) = self.watch(&self.watched(), Some(from), (1, OBJECTION_WAIT)).await?;
        replies.next().await.map(drop)
    }

    pub(super) fn watched(&self) -> Vec<&Collection> {
        let streamed: Vec<_> = self.streamed().collect();
        if streamed.is_empty() { self.collections.iter().collect() } else { streamed }
    }

    /// The next reply is fetched while this one is decoded. `collections` are places in the manifest,
    /// and `reign` is that of the primary whose history was proved.
    pub(super) fn polls(
        &self,
        collections: Vec<usize>,
        from: Time,
        reign: String,
    ) -> BoxStream<'static, Result<Poll>> {
        let this = self.clone();
        ahead(1, produce(async move |out| this.poll(&collections, from, &reign, out).await))
    }

    async fn poll(
        &self,
        collections: &[usize],
        from: Time,
        reign: &str,
        mut out: Outlet<Poll>,
    ) -> Result<()> {
        let collections: Vec<_> =
            collections.iter().map(|&index| &self.collections[index]).collect();
        let mut tracker = None;
        if self.is_sharded {
            tracker = Some(ShardCommitTracker::new(self).await?);
        }
        let (_, mut replies) =
            self.watch(&collections, Some(from), (EVENTS_PER_REPLY, WAIT)).await?;
        let (mut committed, mut reached) = (self.last_commit_under(reign).await?, from);
        loop {
            let Some(reply) = self.next_reply(&mut replies, reign).await? else { break };
            let (token, mut passed) = (token_time(&reply)?, None);
            let has_changes = documents(&reply)?.next().is_some();
            let mut commits = None;
            if let Some(tracker) = &mut tracker {
                commits = tracker.refresh_commits(self, has_changes.then_some(token)).await?;
            } else if !has_changes {
                let before =
                    std::mem::replace(&mut committed, self.last_commit_under(reign).await?);
                // The first token is the time asked for, whether or not the oplog has got there.
                if token >= reached && (token > from || token <= before) {
                    reached = token.next();
                    passed = self.has_entry(token).await?.then_some(token);
                }
            }
            reached = reached.max(token);
            let is_large = reply.as_raw_document().as_bytes().len() > LARGE_REPLY_BYTES;
            let (_in_use, freed) = oneshot::channel();
            out.send(Poll { reply, reached, passed, commits, _in_use }).await;
            if is_large {
                _ = freed.await;
            }
        }
        Err(Error::transient("ServerError", "The source closed the change stream"))
    }

    /// Going through a backlog of other collections' writes may take a live server any time.
    async fn next_reply(&self, replies: &mut Replies, reign: &str) -> Result<Option<RawBatch>> {
        let mut reply = std::pin::pin!(replies.next_within(Limit::Long));
        loop {
            match tokio::time::timeout(Limit::Quick.into(), &mut reply).await {
                Ok(reply) => return reply,
                Err(_) => self.last_commit_under(reign).await?,
            };
        }
    }

    /// A deposed primary goes on answering a cursor, with nothing new.
    async fn last_commit_under(&self, reign: &str) -> Result<Time> {
        let hello = self.client.hello().await?;
        if self.is_sharded || hello.reign() == reign {
            return Ok(hello.last_commit());
        }
        Err(Error::transient("ServerError", "The source has a new primary"))
    }
}

fn token_time(reply: &RawBatch) -> Result<Time> {
    let cursor = reply.as_raw_document().get_document("cursor").expected()?;
    let token = cursor.get_document("postBatchResumeToken").expected()?;
    Time::of_token(token.get_str("_data").expected()?).expected()
}
