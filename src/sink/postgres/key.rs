//! A target's unique index on the key: building it, and replacing it when the source's key changes.

use std::collections::{BTreeSet, HashMap};

use super::PostgresSink;
use super::ddl::TARGET_LOCKED;
use super::target::{Target, is_readable};
use crate::error::Result;
use crate::model::{Alteration, Column, Table};
use crate::pg::types::CatalogColumn;
use crate::pg::{Client, identifier, list, qualified};
use crate::sink::{Records, target_unfit};
use crate::tasks::Limit;

/// Numbers the rows that share a key. The first is the one that a resync keeps.
fn build_rank_sql(key_list: &str) -> String {
    format!("row_number() OVER (PARTITION BY {key_list} ORDER BY tableoid, ctid)")
}

impl Target {
    /// None: the target lacks one of them, or has it with a type that will be replaced.
    fn get_key_columns(&self, table: &Table) -> Option<Vec<&CatalogColumn>> {
        let find = |column: &Column| {
            self.column(table, &column.name).filter(|found| is_readable(found, column))
        };
        table.key_columns().map(find).collect()
    }

    /// The relation `t` for a scan, if the target has rows with the same key. All but the first of
    /// them have NULL in their key, so that a plan counts exactly the deletes that its execution makes.
    pub async fn build_deduplicated_relation(
        &self,
        client: &Client,
        table: &Table,
    ) -> Result<Option<String>> {
        // Rows that are only their key need no ranking: a comparison counts the repeats as extra.
        let is_ambiguous =
            !self.has_key_index(table) && table.columns().len() > table.shape.key.len();
        let Some(key) = self.get_key_columns(table).filter(|_| is_ambiguous) else {
            return Ok(None);
        };
        let (relation, key_list) = (self.aliased(), self.key_list(table));
        let sql = format!(
            "SELECT 'true'::text FROM {relation} GROUP BY {key_list} HAVING count(*) > 1 LIMIT 1"
        );
        if client.query_json::<bool>(Limit::Long, &sql, &[]).await?.is_empty() {
            return Ok(None);
        }
        let select = |column: &CatalogColumn| {
            let name = identifier(&column.name);
            if column.id == key[0].id {
                return format!(
                    "CASE WHEN {} = 1 THEN {name} END AS {name}",
                    build_rank_sql(&key_list)
                );
            }
            name
        };
        Ok(Some(format!("(SELECT {} FROM {relation}) t", list(self.columns.iter().map(select)))))
    }
}

impl PostgresSink {
    /// The key's column names in the stored state, which a resync updates only after `prepare`.
    async fn load_stored_key(&mut self, table: &Table) -> Result<Vec<String>> {
        if self.stored_keys.is_none() {
            let mut keys = HashMap::new();
            for (name, known) in
                self.read_stored().await?.state.into_iter().flat_map(|state| state.tables)
            {
                let key =
                    known.shape.key.iter().map(|&index| known.shape.columns[index].name.clone());
                keys.insert(name, key.collect());
            }
            self.stored_keys = Some(keys);
        }
        Ok(self.stored_keys.as_mut().and_then(|keys| keys.remove(&table.name)).unwrap_or_default())
    }

    /// The statements that drop the index on the table's former key. None: the key is in the same columns.
    pub(super) async fn build_drop_former_key_sql(
        &mut self,
        target: &Target,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Option<String>> {
        let former_names = self.load_stored_key(table).await?;
        let find_id = |name: &String| target.column(table, name).map(|found| found.id);
        let former_ids: BTreeSet<_> = former_names.iter().map(find_id).collect();
        let find_new_id = |column: &Column| {
            let renamed = alterations.iter().find_map(|alteration| match alteration {
                Alteration::Rename { from, to } if *to == column.name => target.column(table, from),
                _ => None,
            });
            let found = target.column(table, &column.name).or(renamed);
            found.filter(|found| is_readable(found, column)).map(|found| found.id)
        };
        let new_ids: BTreeSet<_> = table.key_columns().map(find_new_id).collect();
        let former_index = target.indexes.iter().find(|index| {
            former_ids == index.columns.iter().copied().map(Some).collect::<BTreeSet<_>>()
        });
        let Some(index) = former_index.filter(|_| former_ids != new_ids) else { return Ok(None) };

        let index_name = qualified(&target.name.schema, &index.name);
        let sql = "SELECT to_json(format('ALTER TABLE %s DROP CONSTRAINT %I',
                (pg_identify_object('pg_class'::regclass, conrelid, 0)).identity, conname))::text
            FROM pg_constraint WHERE contype = 'f' AND conindid = to_regclass($1) AND conparentid = 0";
        let drops: Vec<String> = self.client.json(sql, &[&index_name]).await?;
        if !drops.is_empty() {
            let cause = format!(
                "the table's key has changed, and foreign keys refer to its former key ({})",
                former_names.join(", ")
            );
            return Err(target_unfit(table, &target.name.to_string(), &cause, &drops.join("; ")));
        }
        Ok(Some(format!(
            "ALTER TABLE {} DROP CONSTRAINT IF EXISTS {}; DROP INDEX IF EXISTS {index_name};",
            target.name.sql(),
            identifier(&index.name)
        )))
    }

    /// Deletes the rows that no key can address: those with NULL in it, and all but the first with
    /// the same one. The approved plan has counted them as extra in the target.
    pub(super) async fn delete_rows_without_key(
        &mut self,
        target: &Target,
        table: &Table,
    ) -> Result<()> {
        let (relation, key_list) = (target.aliased(), target.key_list(table));
        let mut deletes = Vec::new();
        if target.get_key_columns(table).iter().flatten().any(|column| column.nullable) {
            deletes.push(format!("DELETE FROM {relation} WHERE num_nulls({key_list}) > 0"));
        }
        if !target.has_key_index(table) {
            deletes.push(format!(
                "DELETE FROM {relation} USING (SELECT tableoid AS relation, ctid AS tuple, {} AS rank FROM {relation}) ranked
                WHERE ranked.rank > 1 AND t.tableoid = ranked.relation AND t.ctid = ranked.tuple",
                build_rank_sql(&key_list)
            ));
        }
        if deletes.is_empty() {
            return Ok(());
        }
        self.begin_step().await?;
        let mut row_count = 0;
        for sql in &deletes {
            row_count +=
                self.client.call(Limit::Long, self.client.driver.execute_typed(sql, &[])).await?;
        }
        self.commit_records(Records::default()).await?;
        if row_count > 0 {
            tracing::info!(
                table = table.name,
                rows = row_count,
                "deleted rows with a NULL or repeated key"
            );
        }
        Ok(())
    }

    /// Builds the index first and then makes it the primary key, since ADD PRIMARY KEY alone would
    /// block the target's readers for the whole build.
    pub(super) async fn index_key(&mut self, table: &Table) -> Result<()> {
        let target = self.target(table);
        if target.has_key_index(table) {
            return Ok(());
        }
        let name = target.name.clone();
        let becomes_primary =
            !target.is_partitioned && !target.indexes.iter().any(|index| index.primary);
        let index_name = if !becomes_primary {
            String::new()
        } else if target.is_primary_key_name_free {
            identifier(&format!("{}_pkey", name.name))
        } else {
            format!("tidemark_{:016x}_pkey", fastrand::u64(..))
        };
        let create = format!(
            "CREATE UNIQUE INDEX {index_name} ON {} ({})",
            name.sql(),
            target.key_list(table)
        );
        self.alter_target(table, &create).await.map_err(|error| {
            if error.reason != "DataError" {
                return error;
            }
            target_unfit(
                table,
                &name.to_string(),
                "it has rows with the same key",
                "Resync the table",
            )
        })?;
        if becomes_primary {
            let promote =
                format!("ALTER TABLE {} ADD PRIMARY KEY USING INDEX {index_name}", name.sql());
            match self.alter_target(table, &promote).await {
                // The index alone serves the stream.
                Err(error) if error.reason == TARGET_LOCKED || error.reason == "DataError" => {
                    tracing::warn!(
                        reason = error.reason,
                        "{}; {name} keeps a unique index in place of a primary key",
                        error.message
                    );
                }
                result => result?,
            }
        }
        if let Some(target) = self.targets.get_mut(&table.name) {
            target.has_built_key_index = true;
        }
        self.commit_records(Records::default()).await
    }
}
