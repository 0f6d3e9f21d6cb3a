//! The [`Source`] of a [`Database`]. Where drivers may differ, it does as PostgreSQL's does.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryFutureExt;
use futures::stream::{self, StreamExt};

use super::database::{Database, KEYS, Relation, Slot, TABLES, index_of, part_of};
use super::process::{Link, dropped};
use super::rows::{self, Key};
use super::world::World;
use crate::config::StreamConfig;
use crate::error::{Class, Error, Result};
use crate::model::{
    Batch, Change, Checkpoint, Cursor, Finding, NativeType, Op, Position, RowStream, Rows, Table,
};
use crate::retention::{Floor, Gap, Head, History, Limits, TableHistory, stream_loss};
use crate::source::{
    Anchor, Feedback, Inventory, Log, LogEvent, Scope, Source, Standing, Subscription,
};
use crate::state::Loss;

#[derive(Clone)]
pub struct MemorySource {
    link: Link,
    tables: Vec<usize>,
}

impl MemorySource {
    pub fn new(link: Link, config: &StreamConfig) -> Self {
        Self { link, tables: config.tables.iter().map(|table| index_of(&table.name)).collect() }
    }

    async fn ask<T>(&self, name: &str, ask: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        self.link.call(name, |world| ask(&world.databases[self.link.process.database])).await
    }

    /// For the calls that may change the server.
    async fn change<T>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Database) -> Result<T>,
    ) -> Result<T> {
        let process = &self.link.process;
        let checked = |world: &mut World| {
            world.check_source_change(process, name);
            world.log_grew.notify_waiters();
            work(&mut world.databases[process.database])
        };
        self.link.call(name, checked).await
    }

    fn history_of(&self, database: &Database) -> History {
        let table = |&table: &usize| TableHistory {
            name: TABLES[table].to_owned(),
            lineage: Some(database.current(table).lineage()),
        };
        History {
            identity: database.identity.to_owned(),
            keeper: "slot".to_owned(),
            floor: match database.slot {
                Slot::Absent => Floor::Absent(Loss::new("SlotMissing", "There is no slot")),
                Slot::Lost => Floor::Lost(Loss::new("SlotLost", "The log was purged")),
                Slot::Confirmed(order) => Floor::At(database.position(order), "SlotAhead"),
            },
            tables: self.tables.iter().map(table).collect(),
            limits: Limits::default(),
        }
    }
}

fn head_of(database: &Database, since: Option<&Position>) -> Head {
    let forked = since.filter(|since| !database.has(since));
    Head {
        position: database.position(database.head()),
        bytes_written: None,
        forked: forked.map(|_| Loss::new("HistoryForked", "The source left that timeline")),
    }
}

fn select(relation: &Relation, table: &Table, keys: &[Key]) -> Result<Rows> {
    if relation.id.to_string() != table.shape.lineage.id {
        return Err(Error::transient("SchemaChanged", "The table changed while it was being read"));
    }
    let found = keys.iter().filter_map(|key| relation.rows.get(key));
    Ok(rows::pack(found.map(|row| rows::fitted(row, table.columns().len(), rows::fill))))
}

#[async_trait]
impl Source for MemorySource {
    fn instance(&self) -> &str {
        "source"
    }

    async fn preflight(&self, _: Standing) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn describe(&self) -> Result<Vec<Result<Table>>> {
        let describe = |database: &Database| {
            Ok(self
                .tables
                .iter()
                .map(|&at| Ok(database.current(at).describe(TABLES[at])))
                .collect())
        };
        self.ask("describe", describe).await
    }

    fn widens(&self, from: &NativeType, to: &NativeType) -> bool {
        from == to
    }

    async fn history(&self) -> Result<History> {
        self.ask("history", |database| Ok(self.history_of(database))).await
    }

    async fn head(&self, since: Option<&Position>) -> Result<Head> {
        self.ask("head", |database| Ok(head_of(database, since))).await
    }

    /// Not a call that can fail: it comes once a second, and decides nothing.
    async fn sample_log_end(&self) -> Result<Checkpoint> {
        let process = &self.link.process;
        let position = head_of(&process.world.lock().databases[process.database], None).position;
        Ok(Checkpoint { position, as_of: jiff::Timestamp::MAX })
    }

    async fn barrier(&self) -> Result<Position> {
        self.change("barrier", |database| Ok(database.position(database.head()))).await
    }

    async fn capture(&self) -> Result<bool> {
        self.change("capture", |_| Ok(fastrand::u8(..4) == 0)).await
    }

    async fn anchor(&self, replace: bool) -> Result<Anchor> {
        if replace {
            self.change("replace the slot", drop_slot).await?;
        }
        let create = |database: &mut Database| {
            database.is_committing = false;
            if database.slot == Slot::Absent {
                database.slot = Slot::Confirmed(database.head());
            }
            Ok(database.position(database.head()))
        };
        let position = self.change("anchor", create).await?;
        let snapshot = self.link.process.world.lock().has_snapshots.then(|| position.text.clone());
        Ok(Anchor { position, snapshot, guard: Box::new(()) })
    }

    fn scan(&self, table: Arc<Table>, scope: Scope) -> RowStream {
        let (this, index) = (self.clone(), index_of(&table.name));
        let pieces = async move {
            let begin = |database: &Database| {
                Ok(Arc::clone(match &scope.snapshot {
                    Some(order) => database.at(order.parse().unwrap(), index),
                    None => database.visible(index),
                }))
            };
            let first = this.ask("scan the source", begin).await?;
            let is_wanted = |key: &Key| {
                let part = first.parts[part_of(*key)].unwrap_or_default().to_string();
                scope.parts.as_ref().is_none_or(|parts| parts.contains(&part))
            };
            let mut keys: Vec<_> = KEYS.filter(is_wanted).collect();
            fastrand::shuffle(&mut keys);
            let snapshot = this.link.process.world.lock().has_snapshots.then_some(first);
            let pieces: Vec<_> = keys.chunks(fastrand::usize(2..9)).map(<[_]>::to_vec).collect();
            Ok(stream::iter(pieces).then(move |keys| {
                let (this, table, snapshot) = (this.clone(), table.clone(), snapshot.clone());
                async move {
                    let read = |database: &Database| {
                        select(snapshot.as_ref().unwrap_or(database.visible(index)), &table, &keys)
                    };
                    this.ask("scan on", read).await
                }
            }))
        };
        pieces.try_flatten_stream().boxed()
    }

    async fn fetch(&self, table: &Table, keys: &Rows) -> Result<RowStream> {
        let (index, keys) = (index_of(&table.name), rows::unpack_keys(keys));
        let fetch = |database: &Database| select(database.visible(index), table, &keys);
        Ok(stream::iter([Ok(self.ask("fetch from the source", fetch).await?)]).boxed())
    }

    async fn read_log(
        &self,
        identity: &str,
        from: &Position,
        tables: Vec<Subscription>,
    ) -> Result<Log> {
        let take_slot = |database: &mut Database| {
            database.reader += 1;
            let (history, head) = (self.history_of(database), head_of(database, Some(from)));
            match (stream_loss(identity, from, &history, &head), database.slot) {
                (Some(Loss { reason, message }), _) => {
                    Err(Error::new(Class::NeedsResync, &reason, message, Gap::NEXT_STEP))
                }
                // Asked for a position that it has passed, a slot skips ahead without an error.
                (None, Slot::Confirmed(order)) => Ok((database.reader, order.max(from.order))),
                (None, _) => Err(dropped()),
            }
        };
        let (number, next) = self.change("read the log", take_slot).await?;
        let hold = Hold { link: self.link.clone(), number };
        let reader = Reader { hold: hold.clone(), tables, next, ready: VecDeque::new() };
        let events =
            stream::try_unfold(reader, async |mut reader| Ok(Some((reader.next().await?, reader))));
        Ok(Log { events: events.boxed(), feedback: Box::new(hold) })
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    async fn clean_up(&self, _: Standing, apply: bool) -> Result<Vec<String>> {
        if apply {
            self.change("clean up", drop_slot).await?;
        }
        Ok(Vec::new())
    }
}

fn drop_slot(database: &mut Database) -> Result<()> {
    database.reader += 1;
    database.slot = Slot::Absent;
    Ok(())
}

/// One reader's hold on the slot.
#[derive(Clone)]
struct Hold {
    link: Link,
    number: u32,
}

impl Hold {
    fn database<'a>(&self, world: &'a mut World) -> Result<&'a mut Database> {
        let database = &mut world.databases[self.link.process.database];
        if database.reader == self.number { Ok(database) } else { Err(dropped()) }
    }
}

#[async_trait]
impl Feedback for Hold {
    async fn acknowledge(&self, position: &Position) -> Result<()> {
        let confirm = |world: &mut World| {
            if let Slot::Confirmed(order) = &mut self.database(world)?.slot {
                *order = position.order.max(*order);
            }
            world.check_acknowledgement(&self.link, position);
            Ok(())
        };
        self.link.call("acknowledge", confirm).await
    }

    async fn close(&self) {}
}

struct Reader {
    hold: Hold,
    tables: Vec<Subscription>,
    next: u128,
    ready: VecDeque<LogEvent>,
}

impl Reader {
    async fn next(&mut self) -> Result<LogEvent> {
        let hold = self.hold.clone();
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            let log_grew = hold.link.process.world.lock().log_grew.clone();
            let grown = log_grew.notified();
            let read = |world: &mut World| hold.database(world).map(|it| self.decode_commit(it));
            if !hold.link.call("read on", read).await? {
                grown.await;
            }
        }
    }

    /// Cuts the next commit into batches at random. False: there is none.
    fn decode_commit(&mut self, database: &Database) -> bool {
        let Some(commit) = database.since(self.next).first() else { return false };
        let (mut batch, mut ordinals) = (Batch::default(), [0; TABLES.len()]);
        for logged in &commit.changes {
            let cursor = Cursor::new(commit.order, ordinals[logged.table]);
            ordinals[logged.table] += 1;
            let is_its = |it: &Subscription| it.table.name == TABLES[logged.table];
            let Some(index) = self.tables.iter().position(is_its) else { continue };
            let Subscription { table, from } = &self.tables[index];
            let lineage = &table.shape.lineage;
            // A change of shape shows at the table's next change; older changes fit the newer shape.
            if !commit.tables[logged.table].is_still(lineage)
                && !database.current(logged.table).is_still(lineage)
            {
                self.ready.push_back(LogEvent::ShapeChanged);
                return true;
            }
            if commit.order < *from || !lineage.parts.contains(&logged.part.to_string()) {
                continue;
            }
            let delta = batch.deltas.entry(index).or_default();
            delta.changes.push(Change { op: logged.op, cursor });
            let row = rows::fitted(&logged.row, table.columns().len(), rows::fill);
            rows::push(&mut delta.rows, &row);
            if logged.op != Op::Move && fastrand::u8(..3) == 0 {
                self.ready.push_back(LogEvent::Batch(std::mem::take(&mut batch)));
            }
        }
        self.next = commit.order + 1;
        // So far ahead that the real clock never shows in a lag.
        let as_of = jiff::Timestamp::MAX;
        batch.end = Some(Checkpoint { position: database.position(self.next), as_of });
        self.ready.push_back(LogEvent::Batch(batch));
        true
    }
}
