//! Every right that the sink lacks, and every target that cannot take its table's rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::PostgresSink;
use super::names::report_mapped_columns;
use super::target::{Target, TargetName};
use crate::error::Result;
use crate::model::{Finding, Table};
use crate::pg::{DIALECT, identifier, list};
use crate::sink::{Sink, target_unfit};

impl PostgresSink {
    pub(super) async fn findings(
        &self,
        tables: &[Arc<Table>],
        new: &[Arc<Table>],
    ) -> Result<Vec<Finding>> {
        let server = &self.pool.server;
        let (user, role) = (&server.user, identifier(&server.user));
        let mut findings = Vec::new();
        if server.standby {
            findings.push(Finding::error(
                "SinkIsStandby",
                "The sink is a standby",
                "Connect to the primary",
            ));
        }
        let mut schemas = BTreeSet::new();
        let (absent, may_keep_state, unlogged) = futures::try_join!(
            self.absent(&["tidemark.streams"]),
            self.may_keep_state(),
            self.report_unlogged_state_tables()
        )?;
        findings.extend(unlogged);
        if !absent.is_empty() {
            schemas.insert("tidemark".to_owned());
        } else if !may_keep_state {
            let fix = format!(
                "GRANT USAGE ON SCHEMA tidemark TO {role}; GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA tidemark TO {role};"
            );
            findings.push(Finding::error(
                "SinkRight",
                format!("The role {user} may not write the sink's checkpoint"),
                fix,
            ));
        }
        for (table, target) in tables.iter().zip(Target::find_all(&self.client, tables).await?) {
            findings.extend(report_target_name(table)?);
            findings.extend(report_mapped_columns(table, target.as_ref()));
            let Some(target) = target else {
                schemas.insert(TargetName::of(table)?.schema);
                continue;
            };
            let name = &target.name;
            if !target.writable {
                let fix = format!(
                    "GRANT USAGE ON SCHEMA {} TO {role}; GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {role};",
                    identifier(&name.schema),
                    name.sql()
                );
                findings.push(Finding::error(
                    "SinkRight",
                    format!("The role {user} may not write the target {name}"),
                    fix,
                ));
            }
            if target.has_row_security {
                findings.push(Finding::error(
                    "SinkRight",
                    format!("The target {name} has row-level security, which hides rows from the role {user}"),
                    format!("ALTER ROLE {role} BYPASSRLS; -- for every table that the role can access"),
                ));
            }
            if target.has_triggers && !self.can_act_as_replica().await? {
                let message = format!(
                    "The target {name} has triggers or foreign keys, and the role {user} may not turn them off for its own writes"
                );
                findings.push(Finding::error(
                    "SinkRight",
                    message,
                    format!("GRANT SET ON PARAMETER session_replication_role TO {role};"),
                ));
            }
            if new.iter().any(|new| new.name == table.name) {
                findings.extend(target.misfits(table).into_iter().map(Finding::from));
            } else {
                findings
                    .extend(target.find_durability_errors(table).into_iter().map(Finding::from));
            }
        }
        findings.extend(self.report_money_columns(tables).await?);
        for schema in schemas {
            let sql = "SELECT to_json(coalesce((SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
                FROM pg_namespace WHERE nspname = $1::name), has_database_privilege(current_database(), 'CREATE')))::text";
            if !self.client.json_one::<bool>(sql, &[&schema]).await? {
                let fix = match self.has_schema(&schema).await? {
                    true => {
                        format!("GRANT USAGE, CREATE ON SCHEMA {} TO {role};", identifier(&schema))
                    }
                    false => format!("CREATE SCHEMA {} AUTHORIZATION {role};", identifier(&schema)),
                };
                findings.push(Finding::error(
                    "SinkRight",
                    format!("The role {user} may not create tables in the sink's schema {schema}"),
                    fix,
                ));
            }
        }
        Ok(findings)
    }

    async fn may_keep_state(&self) -> Result<bool> {
        let sql = "SELECT to_json(bool_and(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, p)) IS TRUE)::text
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, unnest('{SELECT,INSERT,UPDATE}'::text[]) p
            WHERE n.nspname = 'tidemark' AND c.relname IN ('streams', 'ledger')";
        self.client.json_one(sql, &[]).await
    }

    /// `money` is stored in cents, which a locale with another scale reads as another amount.
    async fn report_money_columns(&self, tables: &[Arc<Table>]) -> Result<Vec<Finding>> {
        let list_money_columns = |table: &Table| {
            let columns = table.columns().iter().filter(|column| {
                column.native.dialect == DIALECT
                    && column.native.name.trim_end_matches("[]") == "money"
            });
            list(columns.map(|column| column.name.clone()))
        };
        let mut affected: Vec<_> =
            tables.iter().map(|table| (table, list_money_columns(table))).collect();
        affected.retain(|(_, columns)| !columns.is_empty());
        if affected.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "WITH locale AS MATERIALIZED (SELECT set_config(name, reset_val, true) FROM pg_settings WHERE name = 'lc_monetary')
            SELECT to_json(scale(1::money::numeric))::text FROM locale";
        let scale: u16 = self.client.json_one(sql, &[]).await?;
        if scale == 2 {
            return Ok(Vec::new());
        }
        let report = |(table, columns): (&Arc<Table>, String)| {
            Finding::error(
                "TargetUnfit",
                format!(
                    "The sink's lc_monetary gives money {scale} fractional digits, not 2, so its readers would see other amounts in {}, column {columns}",
                    table.name
                ),
                format!("Add {columns} to the table's `textColumns`"),
            )
        };
        Ok(affected.into_iter().map(report).collect())
    }

    async fn report_unlogged_state_tables(&self) -> Result<Vec<Finding>> {
        let sql = "SELECT to_json(c.relname)::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname = 'tidemark' AND c.relname IN ('streams', 'ledger') AND c.relpersistence <> 'p'";
        let report = |name: String| {
            Finding::error(
                "SinkNotDurable",
                format!(
                    "The table tidemark.{name} is unlogged, so a crash or a failover empties it"
                ),
                format!("ALTER TABLE tidemark.{name} SET LOGGED;"),
            )
        };
        Ok(self.client.json(sql, &[]).await?.into_iter().map(report).collect())
    }
}

/// A target's name that is reserved, or that had to be shortened.
fn report_target_name(table: &Table) -> Result<Option<Finding>> {
    let name = TargetName::of(table)?;
    let is_state_table = name.schema == "tidemark" && ["streams", "ledger"].contains(&&*name.name);
    if is_state_table || name.schema.starts_with("pg_") {
        let error = target_unfit(
            table,
            &name.to_string(),
            "that name is reserved",
            "Rename the source's schema",
        );
        return Ok(Some(error.into()));
    }
    let is_shortened =
        table.target.is_none() && (name.name != table.bare_name || name.schema != table.schema);
    Ok(is_shortened.then(|| {
        let message = format!(
            "The name of {} is too long for PostgreSQL, so its target is {name}",
            table.name
        );
        Finding::warning(
            "TargetRenamed",
            message,
            "Set the table's `target` to choose another name",
        )
    }))
}
