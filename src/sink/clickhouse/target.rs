//! A target's three objects: the log `<name>_cdc`, the newest version of each key in
//! `<name>_cdc_state`, and the view `<name>` of the current rows.

use std::borrow::Cow;
use std::fmt;

use super::codec::Wire;
use super::ddl::{is_unquoted_keyword, needs_qualifier};
use super::errors::garbled;
use super::http::{Http, identifier, literal};
use crate::error::{Error, Result};
use crate::model::{Column, Table};
use crate::names;
use crate::sink::target_unfit;
use crate::tasks::few_at_once;

pub const OP_TYPE: &str =
    "Enum8('snapshot' = 1, 'insert' = 2, 'update' = 3, 'delete' = 4, 'resync' = 5)";
pub const OWN_COLUMNS: [&str; 4] = ["_op", "_version", "_deleted", "_written_at"];
/// The server refuses these names. A real column hides any other virtual column.
const PERSISTED_VIRTUAL_COLUMNS: [&str; 3] = ["_row_exists", "_block_number", "_block_offset"];
const RESERVED_NAME_SUFFIX: &str = "__source";
/// Tells Tidemark's view from one that it must not replace.
pub const VIEW_COMMENT: &str = "Current rows, kept by Tidemark";
/// Keeps a query under the server's limit of 256 KiB, however long the names are.
pub const TARGETS_PER_QUERY: usize = 64;
const SMALL_ROWS: u64 = 1_000_000;
pub const VIEW: usize = 0;
pub const LOG: usize = 1;
pub const STATE: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetName {
    pub database: String,
    name: String,
}

impl TargetName {
    pub fn of(table: &Table, database: &str) -> Result<Self> {
        match &table.target {
            Some(target) => Self::parse(target, database),
            None => Ok(Self { database: database.to_owned(), name: table.bare_name.clone() }),
        }
    }

    pub fn parse(target: &str, default_database: &str) -> Result<Self> {
        let (database, name) = names::split(target)?;
        Ok(Self {
            database: database.map_or(default_database.to_owned(), |part| part.text),
            name: name.text,
        })
    }

    pub fn members(&self) -> [String; 3] {
        ["", "_cdc", "_cdc_state"].map(|suffix| format!("{}{suffix}", self.name))
    }

    pub fn sql(&self, member: usize) -> String {
        format!("{}.{}", identifier(&self.database), identifier(&self.members()[member]))
    }

    /// Those of the three objects that exist, each with whether it has Tidemark's own columns. This
    /// is much quicker than [`Target::find`].
    pub async fn present(&self, http: &Http) -> Result<Vec<(usize, bool)>> {
        let members = self.members();
        let sql = format!(
            "SELECT table, toBool(countIf(name IN ('_version', '_deleted')) = 2) FROM system.columns
            WHERE database = {} AND table IN ({}) GROUP BY table",
            literal(&self.database),
            list(members.iter().map(|member| literal(member)))
        );
        let found = http.rows::<(String, bool)>(&sql).await?;
        let find_member = |(name, is_own): (String, bool)| {
            Some((members.iter().position(|member| *member == name)?, is_own))
        };
        Ok(found.into_iter().filter_map(find_member).collect())
    }

    /// The view and the state, with their columns alone, which is much quicker than [`Target::find`].
    pub async fn find_view_and_state(&self, http: &Http) -> Result<[Option<Member>; 2]> {
        let members = self.members();
        let sql = format!(
            "SELECT table, name, type, toBool(is_in_sorting_key) FROM system.columns WHERE database = {} AND table IN ({}, {})",
            literal(&self.database),
            literal(&members[VIEW]),
            literal(&members[STATE])
        );
        let found = http.rows::<(String, String, String, bool)>(&sql).await?;
        Ok([VIEW, STATE].map(|member| {
            let columns: Vec<_> = found
                .iter()
                .filter(|(table, ..)| *table == members[member])
                .map(|(_, name, type_name, is_key)| (name.clone(), type_name.clone(), *is_key))
                .collect();
            (!columns.is_empty()).then(|| Member::view(columns))
        }))
    }

    /// Whether one of the table's names is one that Tidemark needs for something else.
    pub fn clashes(&self, table: &Table, all: &[Self]) -> Option<Error> {
        if let Some(key) = table.key_columns().find(|column| is_unquoted_keyword(&column.name)) {
            let message = format!(
                "The key column {} of {} has a name that ClickHouse misreads in a sorting key after a restart",
                key.name, table.name
            );
            let remedy = "Rename the column in the source, or choose another `key`. If the table has been streamed, give it another `target` too";
            return Some(Error::refused("TargetUnfit", message, remedy));
        }
        let other = all.iter().find(|other| {
            other.database == self.database && other.members()[LOG..].contains(&self.name)
        })?;
        let cause = format!("that name is needed for {other}");
        Some(target_unfit(table, &self.to_string(), &cause, "Rename that one"))
    }

    /// Fails unless the sorting key of `state` is the table's key, in names and types.
    pub fn require_same_key(&self, state: &Member, table: &Table) -> Result<()> {
        let sorted = state.columns.iter().filter(|(.., is_key)| *is_key);
        let mut found: Vec<_> =
            sorted.map(|(name, type_name, _)| format!("{name} {type_name}")).collect();
        let mut expected: Vec<_> = table
            .key_columns()
            .map(|column| format!("{} {}", get_target_name(&column.name), base_type(column)))
            .collect();
        found.sort();
        expected.sort();
        if found == expected {
            return Ok(());
        }
        let message = format!(
            "{self} cannot be the target of {}: it has another key, ({}) and not ({}), and ClickHouse cannot alter a table's key",
            table.name,
            found.join(", "),
            expected.join(", ")
        );
        let remedy = "Give the table another `target`, which gets a new initial snapshot and leaves this one as it is. If only the manifest changed the key, undo that instead";
        Err(Error::refused("TargetUnfit", message, remedy))
    }
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&names::join(&self.database, &self.name))
    }
}

/// One of the three objects, as the server has it.
#[derive(Debug, Clone)]
pub struct Member {
    comment: String,
    /// With its keys and settings.
    pub engine: String,
    pub is_small: bool,
    pub is_empty: bool,
    /// Name, type, and whether it is in the sorting key.
    pub columns: Vec<(String, String, bool)>,
}

impl Member {
    /// The view that shows those columns of this one that `is_shown` selects.
    pub fn view_of(&self, is_shown: impl Fn(&str) -> bool) -> Self {
        Self::view(self.columns.iter().filter(|(name, ..)| is_shown(name)).cloned().collect())
    }

    fn view(columns: Vec<(String, String, bool)>) -> Self {
        let comment = VIEW_COMMENT.to_owned();
        Self { comment, engine: String::new(), is_small: true, is_empty: false, columns }
    }

    /// As [`Self::column`], by the column's name in the source.
    pub fn get_column(&self, source_name: &str) -> Option<(&str, bool)> {
        self.column(&get_target_name(source_name))
    }

    /// The column's type without Nullable, and whether it had that.
    pub fn column(&self, name: &str) -> Option<(&str, bool)> {
        let (_, type_name, _) = self.columns.iter().find(|(found, ..)| found == name)?;
        Some(
            type_name
                .strip_prefix("Nullable(")
                .and_then(|inner| inner.strip_suffix(')'))
                .map_or((type_name, false), |inner| (inner, true)),
        )
    }
}

#[derive(Debug, Clone)]
pub struct Target {
    pub name: TargetName,
    pub members: [Option<Member>; 3],
    /// The log has the changes up to this version, which the state gets from the source again.
    pub resent_until: u128,
}

/// A column's name in the target. A reserved name gets a suffix, and so does one that already has
/// that suffix after a reserved name. No two names collide, whatever other columns come and go.
pub fn get_target_name(source_name: &str) -> Cow<'_, str> {
    let stem = source_name.trim_end_matches(RESERVED_NAME_SUFFIX);
    if OWN_COLUMNS.contains(&stem) || PERSISTED_VIRTUAL_COLUMNS.contains(&stem) {
        return format!("{source_name}{RESERVED_NAME_SUFFIX}").into();
    }
    source_name.into()
}

pub fn quote_column(source_name: &str) -> String {
    identifier(&get_target_name(source_name))
}

/// `columns` are names in the target.
pub fn build_view_statement(name: &TargetName, on_cluster: &str, columns: &[String]) -> String {
    let qualifier = identifier(&name.members()[STATE]);
    let columns = list(columns.iter().map(|column| {
        let quoted = identifier(column);
        if needs_qualifier(column) { format!("{qualifier}.{quoted}") } else { quoted }
    }));
    format!(
        "CREATE OR REPLACE VIEW {}{on_cluster} AS (SELECT {columns} FROM {} FINAL WHERE _deleted = 0) COMMENT '{VIEW_COMMENT}'",
        name.sql(VIEW),
        name.sql(STATE)
    )
}

pub fn base_type(column: &Column) -> String {
    Wire::new(column.kind, false).base_type()
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

pub fn column_list(table: &Table) -> String {
    list(table.columns().iter().map(|column| quote_column(&column.name)))
}

pub fn key_list(table: &Table) -> String {
    list(table.key_columns().map(|column| quote_column(&column.name)))
}

/// The structure argument of `input` or `format`, with the columns `c0`, `c1` and so on.
pub fn structure(types: impl IntoIterator<Item = String>) -> String {
    literal(&list(
        types.into_iter().enumerate().map(|(index, type_name)| format!("c{index} {type_name}")),
    ))
}

impl Target {
    pub async fn find(http: &Http, name: TargetName) -> Result<Self> {
        Self::find_all(http, &[name]).await?.pop().ok_or_else(garbled)
    }

    pub async fn find_all(http: &Http, names: &[TargetName]) -> Result<Vec<Self>> {
        let chunks = names.chunks(TARGETS_PER_QUERY);
        Ok(few_at_once(chunks.map(|names| Self::find_in_one_query(http, names))).await?.concat())
    }

    async fn find_in_one_query(http: &Http, names: &[TargetName]) -> Result<Vec<Self>> {
        let databases = list(names.iter().map(|name| literal(&name.database)));
        let wanted = list(names.iter().flat_map(TargetName::members).map(|it| literal(&it)));
        let sql = format!(
            "SELECT t.database, t.name, t.comment, t.engine_full, t.is_small, t.is_empty, c.columns
            FROM (SELECT database, name, comment, engine_full, toBool(coalesce(total_rows, 0) < {SMALL_ROWS}) AS is_small, toBool(coalesce(total_rows, 1) = 0) AS is_empty
                FROM system.tables WHERE database IN ({databases}) AND name IN ({wanted})) t
            JOIN (SELECT database, table, arrayMap(c -> [c.2, c.3, toString(c.4)], arraySort(groupArray((position, name, type, is_in_sorting_key)))) AS columns
                FROM system.columns WHERE database IN ({databases}) AND table IN ({wanted}) GROUP BY database, table) c
            ON c.database = t.database AND c.table = t.name"
        );
        let found = http
            .rows::<(String, String, String, String, bool, bool, Vec<[String; 3]>)>(&sql)
            .await?;
        let member = |database: &String, wanted: String| {
            let (_, _, comment, engine, is_small, is_empty, columns) =
                found.iter().find(|it| (&it.0, &it.1) == (database, &wanted))?.clone();
            let columns = columns.into_iter().map(|[name, kind, key]| (name, kind, key == "1"));
            Some(Member { comment, engine, is_small, is_empty, columns: columns.collect() })
        };
        let target = |name: &TargetName| Self {
            members: name.members().map(|wanted| member(&name.database, wanted)),
            name: name.clone(),
            resent_until: 0,
        };
        Ok(names.iter().map(target).collect())
    }

    /// Whether both of its tables exist.
    pub fn has_tables(&self) -> bool {
        self.members[LOG..].iter().all(Option::is_some)
    }

    pub fn log(&self) -> String {
        self.name.sql(LOG)
    }

    pub fn state(&self) -> String {
        self.name.sql(STATE)
    }

    /// The columns that the log and the state both have, retired ones too.
    pub fn stored_columns(&self) -> String {
        let [_, Some(log), Some(state)] = &self.members else { return String::new() };
        list(
            state
                .columns
                .iter()
                .filter(|(name, ..)| log.column(name).is_some())
                .map(|(name, ..)| identifier(name)),
        )
    }

    pub fn wires(&self, table: &Table) -> Vec<Wire> {
        let nullable = |column: &Column| {
            self.members[LOG..]
                .iter()
                .flatten()
                .all(|member| member.get_column(&column.name).is_some_and(|(_, nullable)| nullable))
        };
        table.columns().iter().map(|column| Wire::new(column.kind, nullable(column))).collect()
    }

    pub fn is_foreign(&self) -> bool {
        let [view, log, state] = &self.members;
        let is_ours = |member: &Member| {
            member.column("_version").is_some_and(|(type_name, _)| type_name == "UInt128")
        };
        view.as_ref().is_some_and(|view| view.comment != VIEW_COMMENT)
            || [log, state].into_iter().flatten().any(|member| !is_ours(member))
    }

    /// Everything that keeps the objects that exist from holding the source's rows exactly.
    /// `adds_columns`: a missing column is about to be added, and does not count.
    pub fn misfits(&self, table: &Table, adds_columns: bool) -> Vec<Error> {
        let unfit =
            |cause: String, fix: &str| target_unfit(table, &self.name.to_string(), &cause, fix);
        if self.is_foreign() {
            let cause = format!(
                "Tidemark keeps a view and two tables there ({}), and one of them is someone else's",
                self.name.members().join(", ")
            );
            return vec![unfit(cause, "Rename that one")];
        }
        if let Some(state) = &self.members[STATE]
            && let Err(error) = self.name.require_same_key(state, table)
        {
            return vec![error];
        }
        let mut misfits = Vec::new();
        for column in table.columns() {
            let expected = base_type(column);
            let name = quote_column(&column.name);
            let mut statements = Vec::new();
            for index in [LOG, STATE] {
                let Some(member) = &self.members[index] else { continue };
                let alter = format!("ALTER TABLE {}", self.name.sql(index));
                match member.get_column(&column.name) {
                    Some((found, _)) if found == expected => continue,
                    None if adds_columns => continue,
                    None => {}
                    Some(_) => {
                        let backup = self.choose_backup_name(&format!("{}_before", column.name));
                        let backup = identifier(&backup);
                        statements.push(format!("{alter} RENAME COLUMN {name} TO {backup};"));
                    }
                }
                statements.push(format!("{alter} ADD COLUMN {name} Nullable({expected});"));
            }
            if !statements.is_empty() {
                let cause = format!("it has no column {} of type {expected}", column.name);
                misfits.push(Error { remedy: statements.join(" "), ..unfit(cause, "") });
            }
        }
        misfits
    }

    /// `preferred`, with underscores added until the state has no such column. The log is altered
    /// first, so both get the same name.
    pub fn choose_backup_name(&self, preferred: &str) -> String {
        let mut name = preferred.to_owned();
        while self.members[STATE].as_ref().is_some_and(|state| state.column(&name).is_some()) {
            name.push('_');
        }
        name
    }
}

/// Whether the server converts every value of the type `found` to the column's, unchanged.
pub fn widens(found: &str, column: &Column) -> bool {
    use crate::model::Kind;
    let decimal =
        found.strip_prefix("Decimal(").and_then(|rest| rest.strip_suffix(')')?.split_once(", "));
    let kind = match (found, decimal) {
        ("Int16", _) => Some(Kind::Int16),
        ("Int32", _) => Some(Kind::Int32),
        (_, Some((precision, scale))) => precision
            .parse()
            .ok()
            .zip(scale.parse().ok())
            .map(|(precision, scale)| Kind::Decimal { precision, scale }),
        _ => None,
    };
    kind.is_some_and(|kind| kind.fits_in(column.kind)) && base_type(column) != "String"
}
