//! A target whose hashes are named after a former key of its table.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::layout::{KeyColumns, Layout};
use super::pending::Pending;
use super::read::parse_own_key;
use super::servers::Servers;
use super::target::Target;
use super::{RedisSink, another_key};
use crate::error::Result;
use crate::model::{Alteration, RowStream, Rows, Value};

impl Servers {
    /// `target` with the names that `former_key` gives its rows.
    pub fn build_former_target(&self, target: &Target, former_key: &KeyColumns) -> Target {
        let layout = Layout::new(&self.prefix, &target.name, former_key);
        Target { layout, ..Target::new(&self.prefix, &target.table) }
    }

    /// A row with no values for each hash that only `former` owns. A plan counts it as extra.
    pub fn scan_former_rows(self: &Arc<Self>, target: Arc<Target>, former: Target) -> RowStream {
        let pieces = self.scan(&Arc::new(former)).map(move |hashes| {
            let mut rows = Rows::default();
            for hash in hashes?.iter() {
                if parse_own_key(&target.layout, hash.name, hash.packed)?.is_none() {
                    rows.push_values(target.table.columns().iter().map(|_| Value::Omitted));
                }
            }
            Ok(rows)
        });
        pieces.boxed()
    }
}

impl RedisSink {
    /// Deletes what [`Servers::scan_former_rows`] reports. The resync then writes the rows anew.
    pub(super) async fn delete_former_rows(
        &mut self,
        target: &Arc<Target>,
        former_key: &KeyColumns,
    ) -> Result<()> {
        let former = Arc::new(self.servers.build_former_target(target, former_key));
        let mut pieces = self.servers.scan(&former);
        while let Some(hashes) = pieces.try_next().await? {
            let mut deletes = Pending::default();
            deletes.targets.push(target.clone());
            for hash in hashes.iter() {
                if parse_own_key(&target.layout, hash.name, hash.packed)?.is_none() {
                    deletes.put_texts(hash.name, &[])?;
                }
            }
            self.send(deletes).await?;
        }
        Ok(())
    }

    /// Moves each hash to its new name, after the key's columns were renamed or reordered. The old
    /// name goes last, so that a repeat after a crash completes the move.
    pub(super) async fn move_rows(
        &mut self,
        target: &Arc<Target>,
        former_key: &KeyColumns,
        alterations: &[Alteration],
    ) -> Result<()> {
        let mut former = self.servers.build_former_target(target, former_key);
        for alteration in alterations {
            if let Alteration::Rename { from, to } = alteration
                && let Some(&index) = target.columns.get(to.as_bytes())
            {
                former.columns.insert(from.clone().into_bytes(), index);
            }
        }
        let find_former_index = |column: &usize| {
            let is_same =
                |(name, _): &(String, _)| former.columns.get(name.as_bytes()) == Some(column);
            former_key.key.iter().position(is_same)
        };
        let order: Option<Vec<_>> = target.table.shape.key.iter().map(find_former_index).collect();
        let order = order.filter(|order| order.len() == former_key.key.len());
        let order = order.ok_or_else(|| another_key(target, &former.layout))?;
        // The values in the old names have the old kinds, which may be narrower.
        let parts = target.table.key_columns().zip(&order);
        let key = parts.map(|(column, &index)| (column.name.clone(), former_key.key[index].1));
        let layout =
            Layout::new(&self.servers.prefix, &target.name, &KeyColumns { key: key.collect() });

        let former = Arc::new(former);
        let mut pieces = self.servers.scan(&former);
        while let Some(hashes) = pieces.try_next().await? {
            let (mut puts, mut deletes) = (Pending::default(), Pending::default());
            puts.targets.push(target.clone());
            deletes.targets.push(target.clone());
            let (mut name, mut texts) = (Vec::new(), Vec::new());
            for hash in hashes.iter() {
                name.clear();
                let key = order.iter().map(|&index| hash.key.value(index));
                layout
                    .print(key, &mut name)
                    .expect("a key that was parsed from a name has no NULL");
                if name != hash.name {
                    former.unpack(hash.packed, &mut texts)?;
                    puts.put_texts(&name, &texts)?;
                    deletes.put_texts(hash.name, &[])?;
                }
            }
            self.send(puts).await?;
            self.send(deletes).await?;
        }
        Ok(())
    }
}
