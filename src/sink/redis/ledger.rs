//! The hash `<prefix>_tidemark`: each stream's fence, state, checkpoint and ledger, and for each
//! target its key's columns. They are one key, so that eviction takes all of them or none.

use std::sync::Arc;

use redis::{Value as Reply, cmd};

use super::RedisSink;
use super::cluster::Counts;
use super::errors::{FENCED, garbled};
use super::layout::{KeyColumns, starting_with};
use super::node::take;
use super::pending::{Guard, Pending, Step};
use super::servers::Servers;
use super::target::Target;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::sink::{Records, decode_other_state, fenced};
use crate::state::{Fence, LedgerEntry, State, Stored, decode, encode};

pub const FENCE: &str = "fence";
pub const COUNTS: &str = "counts";
const STATE: &str = "state";
const CHECKPOINT: &str = "checkpoint";

fn target_field(target: &str) -> String {
    format!("target:{target}")
}

fn torn_field(target: &str) -> String {
    format!("torn:{target}")
}

fn torn_mark(target: &str) -> [String; 2] {
    [torn_field(target), "1".to_owned()]
}

/// None for a command with no arguments.
pub fn step(command: &str, arguments: impl IntoIterator<Item = String>) -> Option<Step> {
    Some([command.to_owned()].into_iter().chain(arguments).collect::<Step>())
        .filter(|step| step.len() > 1)
}

impl Servers {
    /// All from one moment. An empty record is none.
    async fn read_records(&self, fields: &[String]) -> Result<Vec<Option<String>>> {
        if fields.is_empty() {
            return Ok(Vec::new());
        }
        let records: Vec<Option<String>> =
            self.node_of_records().ask(cmd("HMGET").arg(&self.records).arg(fields)).await?;
        Ok(records.into_iter().map(|record| record.filter(|it| !it.is_empty())).collect())
    }

    pub async fn read_record(&self, field: String) -> Result<Option<String>> {
        self.read_records(&[field]).await?.pop().ok_or_else(garbled)
    }

    /// None for a target that was never made, or has gone.
    pub async fn read_targets(&self, targets: &[&str]) -> Result<Vec<Option<KeyColumns>>> {
        let fields: Vec<_> = targets.iter().map(|target| target_field(target)).collect();
        self.read_records(&fields)
            .await?
            .iter()
            .map(|it| it.as_deref().map(decode).transpose())
            .collect()
    }
}

impl RedisSink {
    pub(super) fn field(&self, record: &str) -> String {
        format!("{record}:{}", self.stream)
    }

    fn ledger_field(&self, digest: &str) -> String {
        self.field(&format!("ledger:{digest}"))
    }

    pub(super) async fn read_stored(&self) -> Result<Stored> {
        let records =
            self.servers.read_records(&[FENCE, STATE, CHECKPOINT].map(|it| self.field(it))).await?;
        let [fence, state, checkpoint] = &records[..] else { return Err(garbled()) };
        Stored::decode(fence.as_deref(), state.as_deref(), checkpoint.as_deref())
    }

    pub(super) async fn read_neighbours(&self) -> Result<Vec<(String, State)>> {
        let (start, mut cursor) = (format!("{STATE}:"), 0);
        let mut states = std::collections::BTreeMap::new();
        loop {
            let mut scan = cmd("HSCAN");
            scan.arg((
                &self.servers.records,
                cursor,
                "MATCH",
                starting_with(&start),
                "COUNT",
                1000,
            ));
            let page: Vec<(String, Vec<u8>)>;
            (cursor, page) = self.servers.node_of_records().ask::<(u64, _)>(&scan).await?;
            for (field, state) in page.into_iter().filter(|(it, _)| *it != self.field(STATE)) {
                let id = field.replacen(&start, "", 1);
                let state = decode_other_state(&id, &String::from_utf8_lossy(&state), || {
                    let checkpoint = format!("{CHECKPOINT}:{id}");
                    format!("HDEL {:?} {field:?} {checkpoint:?}", self.servers.records)
                })?;
                states.insert(id, state);
            }
            if cursor == 0 {
                return Ok(states.into_iter().collect());
            }
        }
    }

    pub(super) async fn read_ledger(&self, digest: &str) -> Result<Option<LedgerEntry>> {
        self.servers
            .read_record(self.ledger_field(digest))
            .await?
            .as_deref()
            .map(decode)
            .transpose()
    }

    pub(super) async fn insert_entry(&self, entry: &LedgerEntry) -> Result<()> {
        let field = self.ledger_field(&entry.digest);
        self.servers
            .node_of_records()
            .ask(cmd("HSETNX").arg((&self.servers.records, field, encode(entry))))
            .await
    }

    pub(super) async fn record_target(&self, target: &str, columns: &KeyColumns) -> Result<()> {
        self.change(step("HSET", [target_field(target), encode(columns)])).await
    }

    pub(super) async fn become_writer(
        &mut self,
        previous: Option<&Fence>,
        fence: &Fence,
    ) -> Result<()> {
        let contested =
            || Error::transient("FenceContested", "Another worker started at the same moment");
        let stored = self.servers.read_record(self.field(FENCE)).await?;
        if stored.as_deref().map(decode).transpose()?.as_ref() != previous {
            return Err(contested());
        }
        // The next write would cover the evidence up, so it is recorded with the fence.
        let standing = self.rows_to_checkpoint().await?;
        let state = if standing.is_eq() { None } else { self.read_stored().await?.state };
        let targets = state.iter().flat_map(|it| it.tables.values()).map(|it| it.target.as_str());
        let mut fields = vec![self.field(FENCE), encode(fence)];
        let mut steps = Vec::new();
        if standing.is_lt() {
            steps.extend(step("HDEL", targets.map(target_field)));
            fields.extend([self.field(COUNTS), encode(&Counts::default())]);
        } else {
            fields.extend(targets.flat_map(torn_mark));
        }
        steps.extend(step("HSET", fields));
        self.fence = stored.unwrap_or_default();
        match self.change(steps).await {
            Err(error) if error == fenced() => return Err(contested()),
            swapped => swapped?,
        }
        self.fence = encode(fence);
        self.delete_fence_copies().await
    }

    pub(super) async fn find_torn(&mut self, target: &str) -> Result<()> {
        let mark = self.servers.read_record(torn_field(target)).await?;
        self.torn.extend(mark.map(|_| target.to_owned()));
        Ok(())
    }

    fn tear(&mut self, targets: &[Arc<Target>]) -> Option<Step> {
        let new = targets.iter().filter(|target| self.torn.insert(target.name.clone()));
        step("HSET", new.flat_map(|target| torn_mark(&target.name)))
    }

    /// Comes before any change that the checkpoint does not come with.
    pub(super) async fn mark_torn(&mut self, targets: &[Arc<Target>]) -> Result<()> {
        match self.tear(targets) {
            None => Ok(()),
            marks => self.change(marks).await,
        }
    }

    pub(super) async fn commit_records(&mut self, records: Records<'_>) -> Result<()> {
        let Records { checkpoint, state, ledger } = records;
        let mut fields = Vec::new();
        if self.has_copied_fence {
            self.send_held().await?;
            // A state may cover the rows of the stream's shards too.
            if std::mem::take(&mut self.has_uncounted_rows) || state.is_some() {
                fields.extend([self.field(COUNTS), self.raise_counts().await?]);
            }
        }
        let held = std::mem::take(&mut self.held);
        // A script that fails halfway is not rolled back.
        let first = Vec::from_iter(self.tear(&held.targets));
        let mut mended = Default::default();
        if checkpoint.is_some() || state.is_some() {
            fields.extend([self.field(CHECKPOINT), checkpoint.map(encode).unwrap_or_default()]);
            mended = std::mem::take(&mut self.torn);
        }
        fields.extend(state.into_iter().flat_map(|state| [self.field(STATE), encode(state)]));
        fields
            .extend(ledger.into_iter().flat_map(|it| [self.ledger_field(&it.digest), encode(it)]));
        let last = [step("HSET", fields), step("HDEL", mended.iter().map(|it| torn_field(it)))];
        failpoint::pass("sink-midway");
        self.run(&first, held, &Vec::from_iter(last.into_iter().flatten())).await?;
        self.servers.node_of_records().wait_for_replicas().await
    }

    pub(super) async fn clear_state(&self) -> Result<()> {
        self.change(step("HDEL", [STATE, CHECKPOINT, COUNTS].map(|it| self.field(it)))).await
    }

    pub(super) async fn change(&self, steps: impl IntoIterator<Item = Step>) -> Result<()> {
        self.run(&[], Pending::default(), &Vec::from_iter(steps)).await
    }

    /// One script on the records, behind the fence.
    async fn run(&self, first: &[Step], mut rows: Pending, last: &[Step]) -> Result<()> {
        let (hash, field) = (&self.servers.records, &self.field(FENCE));
        let script =
            rows.script(&Guard { hash, field, value: &self.fence }, first, &rows.entries, last);
        rows.free_values();
        let replies = self.servers.send(vec![(self.servers.slot(hash.as_bytes()), script)]).await?;
        match replies.into_iter().next().ok_or_else(garbled)? {
            Reply::ServerError(error) if error.code() == FENCED => Err(fenced()),
            reply => rows.refusal(&rows.entries, &reply).map_or_else(|| take(reply), Err),
        }
    }
}
