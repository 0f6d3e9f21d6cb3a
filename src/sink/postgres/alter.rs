//! Creates a target, and alters its columns as the source's were altered.

use super::PostgresSink;
use super::ledger::DDL_LOCK;
use super::names::{choose_column_name, shorten_name};
use super::rejections::is_invalid_text;
use super::target::{Target, TargetName, can_hold, is_text_in_bytea, type_for};
use crate::error::Result;
use crate::model::{Alteration, Column, Kind, Table};
use crate::pg::rows::{Array, choose_wire_kind, unnest};
use crate::pg::types::holds;
use crate::pg::{identifier, list};
use crate::sink::{Records, require_may_create};
use crate::tasks::Limit;

fn build_rename_sql(target: &Target, from: &str, to: &str) -> String {
    let (name, from, to) = (target.name.sql(), identifier(from), identifier(to));
    format!("ALTER TABLE {name} RENAME COLUMN {from} TO {to};")
}

impl PostgresSink {
    pub(super) async fn shape_target(
        &mut self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Target> {
        let found = match self.foreseen.remove(&table.name) {
            Some(foreseen) => foreseen,
            None => Target::find(&self.client, table).await?,
        };
        // An existing target that may be created is an empty one, or that of an approved resync.
        let is_refilled = found.is_some()
            && alterations.contains(&Alteration::Create)
            && !alterations.contains(&Alteration::KeepRows);
        let mut target = match found {
            Some(target) => {
                let renames = target.list_displaced_columns(table, alterations);
                let renames = renames.iter().map(|(from, to)| build_rename_sql(&target, from, to));
                let mut statements: String = renames.collect();
                if is_refilled {
                    let drop_key =
                        self.build_drop_former_key_sql(&target, table, alterations).await?;
                    statements.extend(drop_key);
                }
                if statements.is_empty() { target } else { self.alter(table, &statements).await? }
            }
            None => {
                require_may_create(table, alterations)?;
                self.create(table).await?
            }
        };
        for alteration in alterations {
            if let Some(statements) = self.statements(&target, table, alteration).await? {
                target = self.alter(table, &statements).await?;
            }
            if let Alteration::Replace { column, .. } = alteration {
                target =
                    self.convert_bytes_to_text(target, table, &table.columns()[*column]).await?;
            }
        }
        if self.in_transaction {
            self.commit_records(Records::default()).await?;
        }
        target.misfits(table).into_iter().next().map_or(Ok(()), Err)?;
        if is_refilled {
            self.delete_rows_without_key(&target, table).await?;
        }
        Ok(target)
    }

    async fn create(&mut self, table: &Table) -> Result<Target> {
        let name = TargetName::of(table)?;
        self.begin_step().await?;
        self.client.run(Limit::Long, DDL_LOCK).await?;
        let schema = if self.has_schema(&name.schema).await? {
            String::new()
        } else {
            format!("CREATE SCHEMA {};", identifier(&name.schema))
        };
        let column = |(index, column): (usize, &Column)| {
            format!(
                "{} {}{}",
                identifier(&choose_column_name(table, &column.name)),
                type_for(column),
                if table.is_key(index) { " NOT NULL" } else { "" }
            )
        };
        let columns = list(table.columns().iter().enumerate().map(column));
        self.run_ddl(table, "", &format!("{schema} CREATE TABLE {} ({columns})", name.sql()))
            .await?;
        self.reload_target(table).await
    }

    async fn alter(&mut self, table: &Table, statements: &str) -> Result<Target> {
        // It also alters the targets that inherit from this one.
        self.foreseen.clear();
        self.alter_target(table, statements).await?;
        self.reload_target(table).await
    }

    async fn reload_target(&self, table: &Table) -> Result<Target> {
        Target::find(&self.client, table)
            .await?
            .ok_or_else(|| self.client.unexpected("catalog without the new table"))
    }

    /// For a binary column that became text in the source. It stays bytea if a value is not valid text.
    async fn convert_bytes_to_text(
        &mut self,
        target: Target,
        table: &Table,
        column: &Column,
    ) -> Result<Target> {
        let found = target.column(table, &column.name);
        let Some(found) = found.filter(|found| is_text_in_bytea(found, column)) else {
            return Ok(target);
        };
        let (target_name, name) = (target.name.sql(), identifier(&found.name));
        let convert = format!(
            "ALTER TABLE {target_name} ALTER COLUMN {name} TYPE text USING convert_from({name}, 'UTF8')"
        );
        match self.alter(table, &convert).await {
            Err(error) if error.reason == "DataError" => Ok(target),
            converted => converted,
        }
    }

    /// None: the target is already that way.
    async fn statements(
        &self,
        target: &Target,
        table: &Table,
        alteration: &Alteration,
    ) -> Result<Option<String>> {
        let alter = format!("ALTER TABLE {}", target.name.sql());
        let allow_null =
            |name: &str| format!("{alter} ALTER COLUMN {} DROP NOT NULL;", identifier(name));
        let at = |index: usize| {
            (&table.columns()[index], target.column(table, &table.columns()[index].name))
        };
        Ok(match alteration {
            Alteration::Create | Alteration::KeepRows => None,
            Alteration::Rename { from, to } => target
                .column(table, from)
                .filter(|_| target.column(table, to).is_none())
                .map(|found| build_rename_sql(target, &found.name, &choose_column_name(table, to))),
            Alteration::Retire(name) => target
                .column(table, name)
                .filter(|found| !found.nullable)
                .map(|found| allow_null(&found.name)),
            Alteration::Add(index)
            | Alteration::Widen(index)
            | Alteration::Replace { column: index, .. } => match (at(*index), alteration) {
                ((column, None), _) => {
                    let name = choose_column_name(table, &column.name);
                    Some(self.add_column(&alter, &name, column).await?)
                }
                // The target's owner added it first.
                ((column, Some(found)), Alteration::Add(_))
                    if can_hold(found, column) && column.fill.is_some() =>
                {
                    let name = identifier(&found.name);
                    Some(format!(
                        "UPDATE {} SET {name} = {} WHERE num_nulls({name}) = 1;",
                        target.name.sql(),
                        self.fill_literal(column, choose_wire_kind(column.kind, found)).await?
                    ))
                }
                ((column, Some(found)), _) if can_hold(found, column) => {
                    (column.nullable && !found.nullable).then(|| allow_null(&found.name))
                }
                ((column, Some(found)), _) if holds(&type_for(column), &found.type_name) => {
                    let name = identifier(&found.name);
                    let widen = format!("{alter} ALTER COLUMN {name} TYPE {};", type_for(column));
                    let becomes_nullable = column.nullable && !table.is_key(*index);
                    Some(if becomes_nullable { widen + &allow_null(&found.name) } else { widen })
                }
                ((column, Some(found)), Alteration::Replace { aside, .. }) => {
                    let aside = shorten_name(aside);
                    Some(
                        build_rename_sql(target, &found.name, &aside)
                            + &allow_null(&aside)
                            + &self.add_column(&alter, &found.name, column).await?,
                    )
                }
                _ => None,
            },
        })
    }

    async fn fill_literal(&self, column: &Column, kind: Kind) -> Result<String> {
        let arrays = [Array::of(kind, std::iter::once(column.fill_value()))];
        let sql = format!("SELECT quote_nullable(u.c0) FROM {}", unnest(1));
        let parameters = Array::typed(&arrays);
        let query = self.client.driver.query_typed_one(&sql, &parameters);
        let row = self.client.read(self.client.call(Limit::Quick, query)).await?;
        Ok(row.get(0))
    }

    /// With a constant default, the rows that are there take the value without being rewritten.
    async fn add_column(&self, alter: &str, name: &str, column: &Column) -> Result<String> {
        let (kind, type_name) = if column.kind == Kind::Text && is_invalid_text(column.fill_value())
        {
            (Kind::Bytes, "bytea".to_owned())
        } else {
            (column.kind, type_for(column))
        };
        let (name, default) = (identifier(name), self.fill_literal(column, kind).await?);
        Ok(format!(
            "{alter} ADD COLUMN {name} {type_name} DEFAULT {default}; {alter} ALTER COLUMN {name} DROP DEFAULT;"
        ))
    }
}
