//! Derives the former names and initial values of a table's columns from the DDL in the binlog. No I/O.

use std::collections::{BTreeSet, HashMap};

use super::ddl::{ColumnChange, InitialValue, TableChange};
use super::sql::TableName;

pub struct LoggedChange {
    /// The order of its commit. None: it precedes the position of every table.
    pub order: Option<u128>,
    pub change: TableChange,
}

/// The names that each column of one table has had. The server ignores their case.
#[derive(Default)]
pub struct ColumnHistory {
    /// For each column, its names as the statements spell them.
    columns: Vec<BTreeSet<String>>,
    /// Indexes into `columns`, by lower-case name. None: no column has that name any more.
    current: HashMap<String, Option<usize>>,
    /// Of the columns that were added, by index.
    initial_values: HashMap<usize, InitialValue>,
    /// The columns whose definition a statement may have changed, by index.
    redefined: BTreeSet<usize>,
    /// A shadow table was swapped in whose CREATE TABLE is older than the statements that were traced.
    pub needs_older_statements: bool,
}

impl ColumnHistory {
    /// Follows the changes of `table` whose order is at least `from`. `log` is in commit order.
    pub fn trace(table: &TableName, from: u128, log: &[&LoggedChange]) -> Self {
        let mut history = Self::default();
        for (index, LoggedChange { order, change }) in log.iter().copied().enumerate() {
            if *order < Some(from) || change.get_table() != table {
                continue;
            }
            match change {
                TableChange::AlterColumns(_, changes) => history.apply_statement(changes),
                TableChange::Rename { from: shadow, .. } => {
                    history.apply_shadow_table(table, shadow, &log[..index]);
                }
                TableChange::Create(_) => {}
            }
        }
        history
    }

    /// A shadow table starts with the columns of `table`, so its own DDL takes effect at the swap.
    fn apply_shadow_table<'a>(
        &mut self,
        table: &TableName,
        mut shadow: &'a TableName,
        log: &[&'a LoggedChange],
    ) {
        let mut statements = Vec::new();
        let mut has_found_origin = false;
        for LoggedChange { change, .. } in log.iter().copied().rev() {
            match change {
                _ if change.get_table() != shadow => {}
                TableChange::AlterColumns(_, changes) => statements.push(changes),
                TableChange::Rename { from, .. } if from != table => shadow = from,
                TableChange::Rename { .. } | TableChange::Create(_) => {
                    has_found_origin = true;
                    break;
                }
            }
        }
        self.needs_older_statements |= !has_found_origin;
        for changes in statements.into_iter().rev() {
            self.apply_statement(changes);
        }
    }

    /// MariaDB also logs `IF EXISTS` and `IF NOT EXISTS` clauses that did nothing.
    fn apply_statement(&mut self, changes: &[ColumnChange]) {
        let mut renamed = Vec::new();
        for change in changes {
            match change {
                ColumnChange::Drop(name) => _ = self.remove_name(name),
                ColumnChange::Rename { from, to } => {
                    renamed.extend(self.remove_name(from).map(|column| (column, to)));
                }
                ColumnChange::Alter(name) => {
                    self.redefined
                        .extend(self.current.get(&name.to_lowercase()).copied().flatten());
                }
                ColumnChange::Add(..) => {}
            }
        }
        for (column, name) in renamed {
            self.redefined.insert(column);
            self.columns[column].insert(name.clone());
            self.current.insert(name.to_lowercase(), Some(column));
        }
        for change in changes {
            if let ColumnChange::Add(name, initial_value) = change
                && self.current.get(&name.to_lowercase()).is_none_or(Option::is_none)
            {
                let column = self.add_column(name);
                self.initial_values.extend(initial_value.clone().map(|value| (column, value)));
                self.current.insert(name.to_lowercase(), Some(column));
            }
        }
    }

    /// Returns the column that had `name`. A name that no statement has used belongs to an older column.
    fn remove_name(&mut self, name: &str) -> Option<usize> {
        self.current
            .insert(name.to_lowercase(), None)
            .unwrap_or_else(|| Some(self.add_column(name)))
    }

    fn add_column(&mut self, name: &str) -> usize {
        self.columns.push([name.to_owned()].into());
        self.columns.len() - 1
    }

    /// None: no column or several have had `name`, so it identifies none.
    fn find_column(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        let mut owners = (0..self.columns.len())
            .filter(|&column| self.columns[column].iter().any(|own| own.to_lowercase() == name));
        owners.next().filter(|_| owners.next().is_none())
    }

    /// Set if the column `name` was added and then redefined, so that the catalog may show another default.
    pub fn get_superseded_default(&self, name: &str) -> Option<&InitialValue> {
        let column = self.find_column(name).filter(|column| self.redefined.contains(column))?;
        self.initial_values.get(&column)
    }

    /// The other names of the column `name`, as the statements and `stored_names` spell them.
    pub fn list_former_names(&self, name: &str, stored_names: &[&String]) -> BTreeSet<String> {
        let Some(column) = self.find_column(name) else { return BTreeSet::new() };
        let candidates = self.columns[column].iter().chain(stored_names.iter().copied());
        candidates
            .filter(|other| *other != name && self.find_column(other) == Some(column))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::ddl::parse_table_changes;
    use super::super::statement::{Names, tokens};
    use super::*;

    /// The former names of the column `b` of `d.t`, whose stored shape has the column `a`.
    fn trace_former_names(script: &str) -> String {
        let names = Names { database: "d", ignores_case: false };
        let changes =
            script.split(';').flat_map(|sql| parse_table_changes(&tokens(sql, 0), &names));
        let log: Vec<_> = changes.map(|change| LoggedChange { order: Some(0), change }).collect();
        let history =
            ColumnHistory::trace(&TableName::new("d", "t", false), 0, &Vec::from_iter(&log));
        Vec::from_iter(history.list_former_names("b", &[&"a".to_owned()])).join(" ")
    }

    #[test]
    fn only_a_rename_gives_a_column_a_former_name() {
        for (script, expected) in [
            ("ALTER TABLE t DROP a, ADD b int", ""),
            ("ALTER TABLE t RENAME COLUMN a TO b", "a"),
            ("ALTER TABLE e.t RENAME COLUMN a TO b", ""),
            ("ALTER TABLE t RENAME INDEX a TO b", ""),
            ("ALTER TABLE d.t WAIT 5 ADD INDEX (x, y), CHANGE COLUMN `A` b decimal(5, 2)", "A a"),
            (
                "SET STATEMENT x=1 FOR ALTER TABLE t CHANGE a x int; ALTER TABLE t CHANGE x b int",
                "a x",
            ),
            ("ALTER TABLE t DROP a, ADD (x int, a int); ALTER TABLE t CHANGE a b int", ""),
            ("ALTER TABLE t DROP a, ADD b int; ALTER TABLE t CHANGE IF EXISTS a b int", ""),
            ("ALTER TABLE t DROP INDEX a; ALTER TABLE t CHANGE a b int", "a"),
            (
                "CREATE TABLE s LIKE t; ALTER TABLE s CHANGE a b int; RENAME TABLE t TO o, s TO t",
                "a",
            ),
            (
                "ALTER TABLE s CHANGE a b int; CREATE TABLE s (b int); RENAME TABLE t TO o, s TO t",
                "",
            ),
            ("ALTER TABLE t RENAME s; ALTER TABLE s CHANGE a b int, RENAME TO t", "a"),
        ] {
            assert_eq!(trace_former_names(script), expected, "{script}");
        }
    }
}
