//! Finds and reads a target's own hashes, in bounded memory.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hashbrown::HashSet;
use redis::{Cmd, Value as Reply, cmd};
use xxhash_rust::xxh3::xxh3_128;

use super::errors::garbled;
use super::layout::Layout;
use super::node::READ;
use super::pack;
use super::servers::Servers;
use super::target::{Hash, Target};
use crate::error::Result;
use crate::model::{KeyRange, Row, RowStream, Rows, Value};
use crate::tasks::{Outlet, ahead, produce};

const PAGE_KEYS: usize = 1000;
/// A larger hash is read on its own, which bounds a page.
const LARGE_BYTES: usize = 8 << 10;
const RECENT_KEYS: usize = 50_000;

type Names = BoxStream<'static, Result<Vec<Vec<u8>>>>;

#[derive(Default)]
pub struct Hashes {
    keys: Rows,
    names_and_packed: Vec<(Vec<u8>, Vec<u8>)>,
    size: usize,
}

impl Hashes {
    pub fn iter(&self) -> impl Iterator<Item = Hash<'_>> {
        let all = self.keys.iter().zip(&self.names_and_packed);
        all.map(|(key, (name, packed))| Hash { name, key, packed })
    }

    /// Passes over a hash that is someone else's.
    fn add(&mut self, layout: &Layout, name: Vec<u8>, packed: Vec<u8>) -> Result<()> {
        if let Some(key) = parse_own_key(layout, &name, &packed)? {
            self.keys.push(key.get(0));
            self.size += packed.len();
            self.names_and_packed.push((name, packed));
        }
        Ok(())
    }

    async fn hand_over(&mut self, outlet: &mut Outlet<Self>) {
        if !self.keys.is_empty() {
            outlet.send(std::mem::take(self)).await;
        }
    }
}

/// The key of the row that this hash holds under `layout`. None: it is someone else's.
pub fn parse_own_key(layout: &Layout, name: &[u8], packed: &[u8]) -> Result<Option<Rows>> {
    let Some(key) = layout.parse(name) else { return Ok(None) };
    let mut is_own = true;
    if let Some(proof) = layout.proof(key.get(0).values().last().unwrap_or(Value::Null)) {
        is_own = false;
        pack::pairs(packed, |field, text| is_own |= (field, text) == proof).ok_or_else(garbled)?;
    }
    Ok(is_own.then_some(key))
}

/// When the server's table shrinks, SCAN gives again the keys just before its cursor.
#[derive(Default)]
struct Recent {
    newer: HashSet<u128>,
    older: HashSet<u128>,
}

impl Recent {
    fn is_new(&mut self, name: &[u8]) -> bool {
        if self.newer.len() == RECENT_KEYS {
            self.older = std::mem::take(&mut self.newer);
        }
        let digest = xxh3_128(name);
        self.newer.insert(digest) && !self.older.contains(&digest)
    }
}

impl Servers {
    /// No piece is empty.
    pub fn scan(self: &Arc<Self>, target: &Arc<Target>) -> BoxStream<'static, Result<Hashes>> {
        self.hashes(target, self.names(target.layout.pattern()))
    }

    pub fn scan_rows(self: &Arc<Self>, target: Arc<Target>, range: KeyRange) -> RowStream {
        let (mut names, of) = (self.names(target.layout.pattern()), target.clone());
        if !range.is_everything() {
            let narrow = move |mut page: Vec<Vec<u8>>| {
                page.retain(|name| {
                    of.layout.parse(name).is_some_and(|key| range.contains(&of.table, key.get(0)))
                });
                page
            };
            names = names.map_ok(narrow).boxed();
        }
        // The server finds the next page while this one is decoded.
        rows(self.hashes(&target, ahead(1, names)), target)
    }

    pub fn fetch(self: &Arc<Self>, target: Arc<Target>, keys: &Rows) -> RowStream {
        let name = |key: Row<'_>| {
            let mut name = Vec::new();
            target.layout.print(key.values(), &mut name).map(|()| name)
        };
        let names: Vec<_> = keys.iter().filter_map(name).collect();
        let pages = stream::iter(names).chunks(PAGE_KEYS).map(Ok).boxed();
        rows(self.hashes(&target, pages), target)
    }

    fn names(self: &Arc<Self>, pattern: String) -> Names {
        let servers = self.clone();
        produce(|mut outlet| async move {
            servers.require_settled().await?;
            for node in servers.nodes_in_use() {
                let (mut cursor, mut recent) = (0, Recent::default());
                loop {
                    let mut scan = cmd("SCAN");
                    scan.arg(cursor).arg(("MATCH", &pattern, "COUNT", PAGE_KEYS));
                    let mut names: Vec<Vec<u8>>;
                    (cursor, names) = node.ask::<(u64, _)>(&scan).await?;
                    names.retain(|name| recent.is_new(name));
                    outlet.send(names).await;
                    if cursor == 0 {
                        break;
                    }
                }
            }
            servers.require_settled().await
        })
    }

    fn hashes(
        self: &Arc<Self>,
        target: &Arc<Target>,
        mut pages: Names,
    ) -> BoxStream<'static, Result<Hashes>> {
        let (servers, target) = (self.clone(), target.clone());
        produce(|mut outlet| async move {
            let mut hashes = Hashes::default();
            while let Some(names) = pages.try_next().await? {
                let mut names: Vec<_> =
                    names.into_iter().map(|name| (servers.slot(&name), name)).collect();
                names.sort_by_key(|(slot, _)| *slot);
                let replies = servers.read(&names, LARGE_BYTES).await?;
                for (name, mut reply) in names.into_iter().zip(replies) {
                    if let Reply::Int(_) = reply {
                        let alone = servers.read(std::slice::from_ref(&name), usize::MAX).await?;
                        reply = alone.into_iter().next().ok_or_else(garbled)?;
                    }
                    match reply {
                        Reply::Nil => {}
                        Reply::BulkString(packed) => hashes.add(&target.layout, name.1, packed)?,
                        _ => return Err(garbled()),
                    }
                    if hashes.size > Rows::PIECE_BYTES {
                        hashes.hand_over(&mut outlet).await;
                    }
                }
                hashes.hand_over(&mut outlet).await;
            }
            Ok(())
        })
    }

    /// The names are sorted by their slots.
    async fn read(&self, names: &[(usize, Vec<u8>)], limit: usize) -> Result<Vec<Reply>> {
        let script = |group: &[(usize, Vec<u8>)]| -> (usize, Cmd) {
            let mut command = cmd("EVALSHA_RO");
            command.arg(READ.get_hash()).arg(group.len());
            group.iter().for_each(|(_, name)| _ = command.arg(&name[..]));
            command.arg(limit);
            (group[0].0, command)
        };
        let scripts = names.chunk_by(|one, other| one.0 == other.0).map(script).collect();
        let replies: Vec<_> =
            self.ask::<Vec<Reply>>(scripts).await?.into_iter().flatten().collect();
        if replies.len() == names.len() { Ok(replies) } else { Err(garbled()) }
    }
}

fn rows(pieces: BoxStream<'static, Result<Hashes>>, target: Arc<Target>) -> RowStream {
    pieces.map(move |hashes| target.decode(hashes?.iter())).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_a_scan_repeats_counts_once() {
        let mut recent = Recent::default();
        let mut is_new = |number: usize| recent.is_new(&number.to_le_bytes());
        assert!((0..RECENT_KEYS + 10).all(&mut is_new));
        assert!(!(RECENT_KEYS - 1000..RECENT_KEYS + 10).any(is_new));
    }
}
