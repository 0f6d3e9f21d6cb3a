//! What a position remembers of the history before it.
//!
//! Cluster time follows the clock, so a restored server is soon past any offset, and resumes a change
//! stream there without a word. A position therefore has the times of oplog entries that the stream
//! has seen. If an oplog reaches back to such a time and has no entry then, history was rewritten.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::MongoSource;
use super::oplog::Oplog;
use super::time::Time;
use crate::error::{Error, Result};
use crate::model::Position;
use crate::names::fingerprint;

/// How often each shard is asked while no change arrives.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// The newest committed entry of each oplog, by the fingerprint of its shard's name.
pub type ShardCommits = BTreeMap<String, Time>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Witness {
    /// The last entry that the stream passed. An event does not say which shard it is from.
    pub entry: Option<Time>,
    /// A shard can be restored alone. Empty for a replica set.
    pub commits: ShardCommits,
}

/// Puts positions on one branch of history.
#[derive(Debug, Clone)]
pub struct Branch {
    /// Of a replica set's primary.
    pub reign: String,
    /// Stands for the shards, since one that is removed takes its entries along.
    shards: String,
}

impl Branch {
    /// The witness is stored as `entry@shards`, then `@shard=commit` for each shard.
    pub fn position(&self, time: Time, Witness { entry, commits }: &Witness) -> Position {
        let entry = entry.map(|entry| entry.0.to_string()).unwrap_or_default();
        let commits = commits.iter().map(|(shard, commit)| format!("@{shard}={}", commit.0));
        let witness = format!("{entry}@{}{}", self.shards, commits.collect::<String>());
        Position { branch: self.reign.clone(), witness, ..time.position() }
    }

    pub fn witness_of(&self, position: &Position) -> Witness {
        let mut parts = position.witness.split('@');
        let (entry, shards) = (parts.next().and_then(|it| it.parse().ok()), parts.next());
        let commits = parts.filter_map(|part| {
            let (shard, commit) = part.split_once('=')?;
            Some((shard.to_owned(), Time(commit.parse().ok()?)))
        });
        let entry = entry.filter(|_| shards == Some(&self.shards)).map(Time);
        Witness { entry, commits: commits.collect() }
    }
}

/// Keeps each shard's remembered entry at or after the last change that the stream has from it.
pub struct ShardCommitTracker {
    /// Of the shards when reading began. None: they could not be asked.
    primary_ids: Option<Vec<String>>,
    /// Every shard's remembered entry is at or after this time.
    covered_until: Time,
    next_refresh: Instant,
    is_reachable: bool,
}

impl ShardCommitTracker {
    pub async fn new(source: &MongoSource) -> Result<Self> {
        Ok(Self {
            primary_ids: source.ask_oplogs(Oplog::get_primary_id).await?,
            covered_until: Time::default(),
            next_refresh: Instant::now(),
            is_reachable: true,
        })
    }

    /// Call it after each reply. `last_change` is at or after the reply's changes, if it has any.
    pub async fn refresh_commits(
        &mut self,
        source: &MongoSource,
        last_change: Option<Time>,
    ) -> Result<Option<ShardCommits>> {
        let is_outdated = self.is_reachable && last_change > Some(self.covered_until);
        if !is_outdated && Instant::now() < self.next_refresh {
            return Ok(None);
        }
        let commits = source.shard_commits().await?;
        let primary_ids = source.ask_oplogs(Oplog::get_primary_id).await?;
        self.next_refresh = Instant::now() + REFRESH_INTERVAL;
        self.is_reachable = commits.is_some() && primary_ids.is_some();
        let Some((commits, primary_ids)) = commits.zip(primary_ids) else { return Ok(None) };
        // A restored shard's entry would vouch for changes that it has lost.
        if *self.primary_ids.get_or_insert_with(|| primary_ids.clone()) != primary_ids {
            return Err(Error::transient("ServerError", "A shard of the source has a new primary"));
        }
        // A shard with no newer entry has no change up to `last_change` that is not covered.
        let oldest_commit = commits.values().min().copied();
        self.covered_until = oldest_commit.max(last_change).unwrap_or_default();
        Ok(Some(commits))
    }
}

impl MongoSource {
    pub(super) async fn branch(&self) -> Result<Branch> {
        if self.is_sharded {
            let shards = fingerprint(&self.shards().await?.into_keys().collect::<String>());
            return Ok(Branch { reign: String::new(), shards });
        }
        Ok(Branch { reign: self.client.hello().await?.reign(), shards: String::new() })
    }

    /// None: a shard cannot be asked.
    pub(super) async fn shard_commits(&self) -> Result<Option<ShardCommits>> {
        let found = self
            .ask_oplogs(async |oplog| Ok((fingerprint(&oplog.shard), oplog.last_commit().await?)));
        Ok(found.await?.map(ShardCommits::from_iter))
    }

    /// A position at `time` that remembers each oplog's entry there. None: a shard cannot be asked.
    pub(super) async fn build_position_near(&self, time: Time) -> Result<Option<Position>> {
        let found = self.ask_oplogs(async |oplog| {
            Ok((fingerprint(&oplog.shard), oplog.find_commit_near(time).await?))
        });
        let Some(commits) = found.await? else { return Ok(None) };
        let witness = Witness { entry: None, commits: commits.into_iter().collect() };
        Ok(Some(self.branch().await?.position(time, &witness)))
    }

    /// None: a shard cannot be asked.
    pub(super) async fn is_rewritten_before(&self, position: &Position) -> Result<Option<bool>> {
        let Witness { entry, commits } = &self.branch().await?.witness_of(position);
        let lacks = self.ask_oplogs(async |oplog| {
            let own = commits.get(&fingerprint(&oplog.shard)).copied();
            Ok((oplog.lacks_entry(*entry).await?, oplog.lacks_entry(own).await?))
        });
        Ok(lacks.await?.map(|lacks| {
            lacks.iter().all(|&(entry, _)| entry) || lacks.iter().any(|&(_, own)| own)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_witness_reads_back_but_for_an_entry_that_may_have_left_with_its_shard() {
        let branch = |shards: &str| Branch { reign: String::new(), shards: shards.to_owned() };
        let commits = ShardCommits::from([("a1".into(), Time(5)), ("b2".into(), Time(6))]);
        let witness = Witness { entry: Some(Time(7)), commits };
        let position = branch("two").position(Time(8), &witness);
        assert_eq!(position.witness, "7@two@a1=5@b2=6");
        assert_eq!(branch("two").witness_of(&position), witness);
        assert_eq!(branch("one").witness_of(&position), Witness { entry: None, ..witness });

        let stored = |text: &str| Position { witness: text.to_owned(), ..Position::default() };
        assert_eq!(branch("").witness_of(&stored("7@")).entry, Some(Time(7)));
        assert_eq!(branch("").witness_of(&stored("")), Witness::default());
    }
}
