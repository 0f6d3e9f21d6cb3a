//! The names in the sink of columns and tables whose source names PostgreSQL cannot take.

use std::borrow::Cow;

use super::target::Target;
use crate::model::{Alteration, Finding, Table};
use crate::names::fingerprint;
use crate::pg::types::CatalogColumn;

/// PostgreSQL cuts longer names short without an error.
pub const NAME_BYTES: usize = 63;
const HASH_DIGITS: usize = 8;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// A name that is too long ends in a hash of all of it, so that names with one prefix stay distinct.
pub fn shorten_name(name: &str) -> Cow<'_, str> {
    if name.len() <= NAME_BYTES {
        return name.into();
    }
    let prefix = &name[..name.floor_char_boundary(NAME_BYTES - HASH_DIGITS - 1)];
    format!("{prefix}_{}", &fingerprint(name)[..HASH_DIGITS]).into()
}

fn get_stem(name: &str) -> &str {
    name.trim_end_matches('_')
}

/// The name for a new target column. A system column's name gets one more trailing underscore than
/// any column of `table` with that stem, so the longest such name in a target is always the mapped one.
pub fn choose_column_name<'a>(table: &Table, name: &'a str) -> Cow<'a, str> {
    if !SYSTEM_COLUMNS.contains(&name) {
        return shorten_name(name);
    }
    let relatives = table.columns().iter().filter(|column| get_stem(&column.name) == name);
    let width = relatives.map(|column| column.name.len()).fold(name.len(), usize::max) + 1;
    format!("{name:_<width$}").into()
}

impl Target {
    /// The target's column for the column `name` of `table`.
    pub fn column(&self, table: &Table, name: &str) -> Option<&CatalogColumn> {
        if SYSTEM_COLUMNS.contains(&name) {
            let is_mapped = |found: &&CatalogColumn| {
                table.columns().iter().all(|column| column.name != found.name)
            };
            return self.find_longest_with_stem(name).filter(is_mapped);
        }
        let name = shorten_name(name);
        self.columns.iter().find(|column| column.name == name)
    }

    fn find_longest_with_stem(&self, stem: &str) -> Option<&CatalogColumn> {
        let relatives = self.columns.iter().filter(|column| get_stem(&column.name) == stem);
        relatives.max_by_key(|column| column.name.len())
    }

    /// The renames, from and to, that keep each mapped column's name the longest with its stem when
    /// `alterations` bring in a source column such as `xmin_`.
    pub fn list_displaced_columns(
        &self,
        table: &Table,
        alterations: &[Alteration],
    ) -> Vec<(String, String)> {
        let get_new_name = |alteration: &Alteration| match alteration {
            Alteration::Rename { to, .. } => Some(to.clone()),
            Alteration::Add(index) | Alteration::Replace { column: index, .. } => {
                Some(table.columns()[*index].name.clone())
            }
            _ => None,
        };
        let new_names: Vec<_> = alterations.iter().filter_map(get_new_name).collect();
        let find_rename = |stem: &str| {
            let is_streamed = table.columns().iter().any(|column| column.name == stem);
            let is_new = new_names.iter().any(|name| name == stem);
            let mapped = self.find_longest_with_stem(stem).filter(|_| is_streamed && !is_new)?;
            let displaces =
                |name: &String| get_stem(name) == stem && name.len() >= mapped.name.len();
            let is_displaced = new_names.iter().any(displaces);
            is_displaced
                .then(|| (mapped.name.clone(), choose_column_name(table, stem).into_owned()))
        };
        SYSTEM_COLUMNS.into_iter().filter_map(find_rename).collect()
    }
}

/// A warning for each column of `table` that has another name in the sink.
pub fn report_mapped_columns(table: &Table, target: Option<&Target>) -> Vec<Finding> {
    let report = |name: &str| {
        let cause = if SYSTEM_COLUMNS.contains(&name) {
            "is the name of a PostgreSQL system column".to_owned()
        } else if name.len() > NAME_BYTES {
            format!("has a name longer than {NAME_BYTES} bytes")
        } else {
            return None;
        };
        let found = target.and_then(|target| target.column(table, name));
        let mapped =
            found.map_or_else(|| choose_column_name(table, name), |found| (&found.name).into());
        Some(Finding::warning(
            "ColumnRenamed",
            format!("Column {name} of {} {cause}, so it is streamed as {mapped}", table.name),
            format!("Read it as {mapped} in the sink"),
        ))
    };
    table.columns().iter().filter_map(|column| report(&column.name)).collect()
}
