//! Parses the DDL that gives tables and columns their names. No I/O.

use super::sql::TableName;
use super::statement::{Names, Token, after, after_each, clauses, skip};

/// What can follow ADD, DROP or RENAME in ALTER TABLE, other than a column or the table's new name.
const OTHER_OBJECTS: &[&str] = &[
    "check",
    "constraint",
    "foreign",
    "fulltext",
    "index",
    "key",
    "partition",
    "period for",
    "primary",
    "spatial",
    "system versioning",
    "unique",
    "vector index",
    "vector key",
];
const COLUMN_PREFIXES: &[&str] = &["column", "if exists", "if not exists"];

/// What the definition of a new column gives to the existing rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InitialValue {
    /// A constant, without quotes.
    pub default: Option<String>,
    pub is_nullable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnChange {
    /// None: existing rows get a value that only the server can compute.
    Add(String, Option<InitialValue>),
    /// `ALTER COLUMN`, which sets or drops a default.
    Alter(String),
    Drop(String),
    Rename {
        from: String,
        to: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableChange {
    Create(TableName),
    Rename {
        from: TableName,
        to: TableName,
    },
    /// The changes of one statement, which take effect together.
    AlterColumns(TableName, Vec<ColumnChange>),
}

impl TableChange {
    /// The name that the table has after the change.
    pub fn get_table(&self) -> &TableName {
        match self {
            Self::Create(table) | Self::Rename { to: table, .. } | Self::AlterColumns(table, _) => {
                table
            }
        }
    }
}

/// In the order in which they take effect. Empty for any other statement.
pub fn parse_table_changes(tokens: &[Token], names: &Names<'_>) -> Vec<TableChange> {
    if after(tokens, "set statement").is_some() {
        let statement = after_each(tokens, "for").next().unwrap_or_default();
        return parse_table_changes(statement, names);
    }
    let parse_verb = |verb: &str| {
        let rest = skip(after(tokens, verb)?, &["or replace", "online", "ignore"]);
        let rest = after(rest, "table").or(after(rest, "tables"))?;
        Some(skip(rest, &["if exists", "if not exists"]))
    };
    if let Some((table, _)) = parse_verb("create").and_then(|rest| names.first(rest)) {
        vec![TableChange::Create(table)]
    } else if let Some(rest) = parse_verb("rename") {
        clauses(rest).filter_map(|clause| parse_table_rename(clause, names)).collect()
    } else if let Some((table, rest)) = parse_verb("alter").and_then(|rest| names.first(rest)) {
        parse_alter_table(table, skip_lock_timeout(rest), names)
    } else {
        Vec::new()
    }
}

/// MariaDB accepts `WAIT n` or `NOWAIT` after a table's name.
fn skip_lock_timeout(tokens: &[Token]) -> &[Token] {
    let after_wait = after(tokens, "wait").and_then(|rest| rest.get(1..));
    after_wait.unwrap_or_else(|| skip(tokens, &["nowait"]))
}

fn parse_table_rename(clause: &[Token], names: &Names<'_>) -> Option<TableChange> {
    let (from, rest) = names.first(clause)?;
    let (to, _) = names.first(after(skip_lock_timeout(rest), "to")?)?;
    Some(TableChange::Rename { from, to })
}

fn is_other_object(tokens: &[Token]) -> bool {
    OTHER_OBJECTS.iter().any(|words| after(tokens, words).is_some())
}

fn parse_alter_table(table: TableName, tokens: &[Token], names: &Names<'_>) -> Vec<TableChange> {
    let columns: Vec<_> = clauses(tokens).filter_map(parse_column_clause).flatten().collect();
    let new_name = clauses(tokens)
        .filter_map(|clause| after(clause, "rename"))
        .filter(|rest| after(rest, "column").is_none() && !is_other_object(rest))
        .find_map(|rest| names.first(skip(rest, &["to", "as"])));
    let mut changes = Vec::new();
    if !columns.is_empty() {
        changes.push(TableChange::AlterColumns(table.clone(), columns));
    }
    changes.extend(new_name.map(|(to, _)| TableChange::Rename { from: table, to }));
    changes
}

/// The column name that `tokens` start with, and what follows it.
fn parse_column_name(tokens: &[Token]) -> Option<(String, &[Token])> {
    if is_other_object(tokens) {
        return None;
    }
    match skip(tokens, COLUMN_PREFIXES) {
        [_, Token::Sign('.'), rest @ ..] => parse_column_name(rest),
        [name, rest @ ..] => Some((name.name()?.to_owned(), rest)),
        [] => None,
    }
}

fn parse_initial_value(definition: &[Token]) -> Option<InitialValue> {
    let default = match after_each(definition, "default").next() {
        Some(value) if after(value, "null").is_none() => Some(parse_constant(value)?),
        _ => None,
    };
    Some(InitialValue { default, is_nullable: after_each(definition, "not null").next().is_none() })
}

/// The string, number or truth value that `tokens` start with.
fn parse_constant(tokens: &[Token]) -> Option<String> {
    let is_digits = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    match tokens {
        [Token::Text(text) | Token::Name(text), ..] => Some(text.clone()),
        [Token::Sign('-'), rest @ ..] => Some(format!("-{}", parse_constant(rest)?)),
        [Token::Word(whole), Token::Sign('.'), Token::Word(fraction), ..] => {
            Some(format!("{whole}.{fraction}"))
        }
        [Token::Word(word), ..] if is_digits(word) => Some(word.clone()),
        _ if after(tokens, "true").is_some() => Some("1".to_owned()),
        _ => after(tokens, "false").map(|_| "0".to_owned()),
    }
}

fn parse_column_clause(clause: &[Token]) -> Option<Vec<ColumnChange>> {
    if let Some(rest) = after(clause, "add") {
        let definitions = match skip(rest, COLUMN_PREFIXES) {
            [Token::Sign('('), list @ ..] => list,
            _ => rest,
        };
        let added = clauses(definitions).filter_map(parse_column_name);
        let add = |(name, definition)| ColumnChange::Add(name, parse_initial_value(definition));
        return Some(added.map(add).collect());
    }
    let change = if let Some(rest) = after(clause, "drop") {
        ColumnChange::Drop(parse_column_name(rest)?.0)
    } else if let Some(rest) = after(clause, "alter") {
        ColumnChange::Alter(parse_column_name(rest)?.0)
    } else if let Some(rest) = after(clause, "modify") {
        // MODIFY can change the case of the name.
        let (name, _) = parse_column_name(rest)?;
        ColumnChange::Rename { from: name.clone(), to: name }
    } else {
        let rest = after(clause, "change").or(after(clause, "rename column"))?;
        let (from, rest) = parse_column_name(rest)?;
        let (to, _) = parse_column_name(skip(rest, &["to"]))?;
        ColumnChange::Rename { from, to }
    };
    Some(vec![change])
}
