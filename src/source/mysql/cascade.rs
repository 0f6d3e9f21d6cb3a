//! Foreign keys that delete or update rows. InnoDB does that below the binary log, which has only
//! the change of the parent.

use std::collections::{BTreeSet, HashMap};

use mysql_async::Row;

use super::MySqlSource;
use super::client::{NO_SUCH_TABLE, PERMISSION_DENIED};
use super::sql::{TableName, list, text};
use super::statement::{Names, Token, after, after_each, tokens};
use crate::error::Result;
use crate::names::fingerprint;

pub const CASCADE_NOT_LOGGED: &str = "CascadeNotLogged";
const STATEMENTS_PER_BATCH: usize = 100;

/// Changes of a table that can reach the rows of another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cascade {
    pub parent: TableName,
    pub on_delete: bool,
    /// An update of one of these, in lower case.
    pub columns: Vec<String>,
}

/// All that can reach one table unlogged, through any number of foreign keys.
#[derive(Default)]
pub struct Cascades {
    pub known: BTreeSet<Cascade>,
    /// The tables on the way whose own foreign keys the user may not read.
    pub unreadable: BTreeSet<TableName>,
}

impl Cascades {
    pub fn compute_fingerprint(&self) -> String {
        let describe = |Cascade { parent, on_delete, columns }: &Cascade| {
            format!("{parent} {on_delete} ({})", list(columns))
        };
        fingerprint(&format!(
            "{}; {}",
            list(self.known.iter().map(describe)),
            list(&self.unreadable)
        ))
    }
}

/// Each table's foreign keys that have an action. None: the user may not read them.
type ForeignKeys = HashMap<TableName, Option<Vec<ForeignKey>>>;

struct ForeignKey {
    columns: Vec<String>,
    parent: TableName,
    referenced: Vec<String>,
    deletes: bool,
    updates_on_delete: bool,
    updates_on_update: bool,
}

/// The names in the parentheses that `tokens` start with, and what follows them.
fn parenthesised(tokens: &[Token]) -> Option<(Vec<String>, &[Token])> {
    let end = tokens.iter().position(|token| *token == Token::Sign(')'))?;
    Some((
        tokens[..end].iter().filter_map(Token::name).map(str::to_lowercase).collect(),
        &tokens[end + 1..],
    ))
}

fn foreign_key(tokens: &[Token], names: &Names<'_>) -> Option<ForeignKey> {
    let (columns, rest) = parenthesised(tokens)?;
    let (parent, rest) = names.first(after(rest, "references")?)?;
    let (referenced, rest) = parenthesised(rest)?;
    let actions = rest.split(|token| matches!(token, Token::Sign(_))).next()?;
    let has = |words| after_each(actions, words).next().is_some();
    Some(ForeignKey {
        columns,
        parent,
        referenced,
        deletes: has("on delete cascade"),
        updates_on_delete: has("on delete set"),
        updates_on_update: has("on update cascade") || has("on update set"),
    })
}

fn trace_cascades(table: &TableName, foreign_keys: &ForeignKeys) -> Cascades {
    let mut found = Cascades::default();
    let mut open = vec![None::<Cascade>];
    while let Some(onward) = open.pop() {
        let child = onward.as_ref().map_or(table, |cascade| &cascade.parent);
        let Some(keys) = &foreign_keys[child] else {
            found.unreadable.insert(child.clone());
            continue;
        };
        for key in keys {
            let delete_counts = onward.as_ref().is_none_or(|cascade| cascade.on_delete);
            let update_counts = onward.as_ref().is_none_or(|cascade| {
                key.columns.iter().any(|name| cascade.columns.contains(name))
            });
            let cascade = Cascade {
                parent: key.parent.clone(),
                on_delete: key.deletes && delete_counts || key.updates_on_delete && update_counts,
                columns: if key.updates_on_update && update_counts {
                    key.referenced.clone()
                } else {
                    Vec::new()
                },
            };
            if (cascade.on_delete || !cascade.columns.is_empty())
                && found.known.insert(cascade.clone())
            {
                open.push(Some(cascade));
            }
        }
    }
    found
}

impl MySqlSource {
    /// For each of `tables`.
    pub(super) async fn find_cascades(&self, tables: &[&TableName]) -> Result<Vec<Cascades>> {
        if self.server.logs_cascades() {
            return Ok(tables.iter().map(|_| Cascades::default()).collect());
        }
        let mut foreign_keys = ForeignKeys::new();
        let mut unread: Vec<TableName> = tables.iter().copied().cloned().collect();
        while !unread.is_empty() {
            for batch in unread.chunks(STATEMENTS_PER_BATCH) {
                self.read_foreign_keys(batch, &mut foreign_keys).await?;
            }
            let parents: BTreeSet<_> =
                foreign_keys.values().flatten().flatten().map(|key| &key.parent).collect();
            unread = parents
                .into_iter()
                .filter(|name| !foreign_keys.contains_key(*name))
                .cloned()
                .collect();
        }
        Ok(tables.iter().map(|table| trace_cascades(table, &foreign_keys)).collect())
    }

    /// From the tables' definitions, since MariaDB's catalog shows a reader no foreign key's actions.
    async fn read_foreign_keys(&self, tables: &[TableName], found: &mut ForeignKeys) -> Result<()> {
        let statements: Vec<_> =
            tables.iter().map(|table| format!("SHOW CREATE TABLE {}", table.sql())).collect();
        let rows = match self.pool.query_batch(&statements).await {
            // The server stops at the first statement that fails, so each is then sent by itself.
            Err(error) if [NO_SUCH_TABLE, PERMISSION_DENIED].contains(&&*error.reason) => {
                Vec::new()
            }
            rows => rows?,
        };
        for (index, (table, sql)) in tables.iter().zip(&statements).enumerate() {
            let row = match rows.get(index) {
                Some(row) => Ok(row.clone()),
                None => self.pool.one::<Row>(sql).await,
            };
            let keys = match row {
                Ok(row) => Some(self.parse_foreign_keys(table, &row)),
                Err(error) if error.reason == NO_SUCH_TABLE => Some(Vec::new()),
                Err(error) if error.reason == PERMISSION_DENIED => {
                    self.is_free_of_actions(table).await?.then(Vec::new)
                }
                Err(error) => return Err(error),
            };
            found.insert(table.clone(), keys);
        }
        Ok(())
    }

    fn parse_foreign_keys(&self, table: &TableName, row: &Row) -> Vec<ForeignKey> {
        let definition = row.get_opt::<Vec<u8>, _>(1).and_then(Result::ok).unwrap_or_default();
        let tokens = tokens(&String::from_utf8_lossy(&definition), 0);
        let names = Names { database: &table.database, ignores_case: self.server.ignores_case() };
        after_each(&tokens, "foreign key")
            .filter_map(|rest| foreign_key(rest, &names))
            .filter(|key| key.deletes || key.updates_on_delete || key.updates_on_update)
            .collect()
    }

    /// Whether the catalog proves that no foreign key of `table` has an action. With privileges on only
    /// some columns, SHOW CREATE TABLE is denied, but MySQL still lists the table's constraints.
    async fn is_free_of_actions(&self, table: &TableName) -> Result<bool> {
        if self.server.is_mariadb() {
            return Ok(false);
        }
        let database = text(&table.database);
        let table = text(&table.table);
        let sql = format!(
            "SELECT EXISTS (SELECT 1 FROM information_schema.tables
                    WHERE table_schema = {database} AND table_name = {table})
                AND NOT EXISTS (SELECT 1 FROM information_schema.referential_constraints
                    WHERE constraint_schema = {database} AND table_name = {table}
                        AND (delete_rule NOT IN ('RESTRICT', 'NO ACTION')
                            OR update_rule NOT IN ('RESTRICT', 'NO ACTION')))"
        );
        self.pool.one(&sql).await
    }
}
