//! Catalog values that change when a table is replaced, emptied or altered, also by a session with
//! `sql_log_bin = 0`. A logged statement changes them too, so a change means a comparison, not a gap.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::MySqlSource;
use super::catalog::Name;
use super::sql::{TableName, quoted};
use crate::error::{Class, Result};
use crate::names::fingerprint;

/// Changes with each ALTER TABLE and each new table, but has a resolution of one second.
pub const CREATION_TIME: &str = "creation time";
/// Changes with each new data file, as after TRUNCATE. MySQL 8.4 shows it to every user.
pub const TABLESPACE_ID: &str = "tablespace id";
/// Also changes with IMPORT TABLESPACE, and in a shared tablespace. It needs the PROCESS privilege.
pub const TABLE_ID: &str = "InnoDB table id";
pub const CASCADES: &str = "cascading foreign keys";

/// MariaDB takes the creation time from the file system, whose clock lags by up to one kernel tick.
const CLOCK_MARGIN_MILLISECONDS: i64 = 20;

pub type Markers = BTreeMap<String, String>;

impl MySqlSource {
    /// For each table, all markers but [`CREATION_TIME`], which is read with its columns.
    pub(super) async fn read_markers(&self, tables: &[&TableName]) -> Result<Vec<Markers>> {
        let mut markers = self.read_storage_ids(tables).await?;
        for (markers, cascades) in markers.iter_mut().zip(self.find_cascades(tables).await?) {
            markers.insert(CASCADES.to_owned(), cascades.compute_fingerprint());
        }
        Ok(markers)
    }

    /// For each table, those of [`TABLESPACE_ID`] and [`TABLE_ID`] that the user can read.
    pub(super) async fn read_storage_ids(&self, tables: &[&TableName]) -> Result<Vec<Markers>> {
        let views: &[_] = if self.server.is_mariadb() {
            &[(TABLE_ID, "table_id", "innodb_sys_tables")]
        } else {
            &[
                (TABLESPACE_ID, "space", "innodb_tablespaces_brief"),
                (TABLE_ID, "table_id", "innodb_tables"),
            ]
        };
        let mut markers = vec![Markers::new(); tables.len()];
        if tables.is_empty() {
            return Ok(markers);
        }
        let filter = build_name_filter(tables);
        let normalize = |name: &str| normalize_name(name, self.server.ignores_case());
        for &(marker, column, view) in views {
            let sql = format!(
                "SELECT name, CAST({column} AS CHAR) FROM information_schema.{view} WHERE {filter}"
            );
            let rows: Vec<(String, Option<String>)> = match self.pool.all(&sql).await {
                // The user lacks PROCESS, or the server lacks the view.
                Err(error) if error.class == Class::Refused => continue,
                rows => rows?,
            };
            let mut ids: HashMap<String, BTreeSet<&str>> = HashMap::new();
            for (name, id) in &rows {
                // A partition is named `table#p#partition`, and a table's own name may contain that.
                let table_end = name.to_ascii_lowercase().rfind("#p#");
                for name in table_end.map(|end| &name[..end]).into_iter().chain([name.as_str()]) {
                    let name: &str =
                        if marker == TABLE_ID { &decode_file_name(name) } else { name };
                    ids.entry(normalize(name)).or_default().extend(id.as_deref());
                }
            }
            for (table, markers) in tables.iter().zip(&mut markers) {
                let name = normalize(&format!("{}/{}", table.database, table.table));
                if let Some(ids) = ids.get(&name) {
                    let ids = Vec::from_iter(ids.iter().copied()).join(",");
                    markers.insert(marker.to_owned(), fingerprint(&ids));
                }
            }
        }
        Ok(markers)
    }

    /// Waits out the second in which a table was created or altered. Another change in that second
    /// would have the same creation time, so it must precede the rows that are read next.
    pub(super) async fn wait_for_distinct_creation_times(&self) -> Result<()> {
        let tables: Vec<_> = self.tables.iter().map(|table| &table.name).collect();
        let age = "CAST((UNIX_TIMESTAMP(NOW(3)) - UNIX_TIMESTAMP(create_time)) * 1000 AS SIGNED)";
        let ages = self.catalog::<(Option<i64>, Name, Name)>(&tables, "tables", age, "").await?;
        let ambiguous = 0..1000 + CLOCK_MARGIN_MILLISECONDS;
        let ages = ages.values().flatten().filter_map(|row| row.0);
        if let Some(youngest) = ages.filter(|age| ambiguous.contains(age)).min() {
            tokio::time::sleep(Duration::from_millis(ambiguous.end.abs_diff(youngest))).await;
        }
        Ok(())
    }
}

/// A condition on `name` that holds at least for `tables`, whether their names are encoded or not.
fn build_name_filter(tables: &[&TableName]) -> String {
    let is_plain = |character: &char| character.is_ascii_alphanumeric() || *character == '_';
    let prefixes: BTreeSet<String> =
        tables.iter().map(|table| table.database.chars().take_while(is_plain).collect()).collect();
    let conditions =
        prefixes.iter().map(|prefix| format!("name LIKE {}", quoted(&format!("{prefix}%"))));
    Vec::from_iter(conditions).join(" OR ")
}

/// Stands for each letter that a file name encodes as `@` and two characters. Tables that differ only
/// in such letters share their ids, which costs comparisons and hides no change.
const ENCODED_LETTER: char = '\u{C0}';

fn normalize_name(name: &str, ignores_case: bool) -> String {
    let name: &str = if ignores_case { &name.to_lowercase() } else { name };
    let normalize = |character| match character {
        '\u{C0}'..='\u{5FF}'
        | '\u{1E00}'..='\u{1FFF}'
        | '\u{2160}'..='\u{217F}'
        | '\u{24B0}'..='\u{24EF}'
        | '\u{FF20}'..='\u{FF5F}' => ENCODED_LETTER,
        other => other,
    };
    name.chars().map(normalize).collect()
}

/// InnoDB's dictionary has names as the file system does: `a-b` is `a@002db`.
fn decode_file_name(mut encoded: &str) -> String {
    let mut name = String::new();
    while let Some((plain, escape)) = encoded.split_once('@') {
        let code = escape.get(..4).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        name.push_str(plain);
        name.push(code.and_then(char::from_u32).unwrap_or(ENCODED_LETTER));
        encoded = escape.get(if code.is_some() { 4 } else { 2 }..).unwrap_or_default();
    }
    name + encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_matches_its_table_name() {
        let decoded = decode_file_name("d@002dx/@0P@002dx@6ce2");
        assert_eq!(normalize_name(&decoded, false), normalize_name("d-x/É-x波", false));
        assert_ne!(normalize_name(&decoded, false), normalize_name("d-x/É-x浪", false));
    }
}
