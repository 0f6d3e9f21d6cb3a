//! Finds the array of rows in an export that wraps it in an object, such as `{"rows": [...]}`.

use super::json_rows::{take_value, text};
use crate::model::Table;

/// How many objects may enclose the array: `{"data": {"orders": [...]}}` has two.
const MAX_WRAPPER_DEPTH: usize = 3;
/// An empty array shows no columns, so only its name can tell that it holds the rows.
const ROW_ARRAY_NAMES: [&str; 6] = ["rows", "data", "records", "items", "results", "values"];

/// An array that may hold the table's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowArray {
    /// Of its `[` in the input.
    pub offset: usize,
    pub has_table_name: bool,
    pub is_empty: bool,
}

/// The candidates in the object at the start of `json`, which may be truncated, the best first.
/// None: that object is a row, or holds no rows.
pub fn find_row_arrays(json: &[u8], table: &Table) -> Vec<RowArray> {
    let mut rest = json;
    let is_row = take_value(&mut rest).is_some() && has_key_columns(json, table);
    if is_row && !rest.trim_ascii().is_empty() {
        return Vec::new();
    }
    let is_column = |name: &str| table.columns().iter().any(|column| column.name == name);
    let mut arrays = Vec::new();
    let mut objects = vec![(json, 1)];
    while let Some((object, depth)) = objects.pop() {
        let fields = list_fields(object);
        let is_only_field = fields.len() == 1;
        for (name, value) in fields {
            match value.split_first() {
                _ if is_row && depth == 1 && is_column(&name) => {}
                Some((b'{', _)) if depth < MAX_WRAPPER_DEPTH => objects.push((value, depth + 1)),
                Some((b'[', items)) => {
                    let items = items.trim_ascii_start();
                    let is_empty = items.starts_with(b"]");
                    let has_table_name = is_table_name(&name, table);
                    let has_row_array_name = has_table_name
                        || is_only_field && depth == 1
                        || ROW_ARRAY_NAMES.contains(&name.to_lowercase().as_str());
                    if has_key_columns(items, table) || is_empty && has_row_array_name && !is_row {
                        let offset = json.len() - value.len();
                        arrays.push(RowArray { offset, has_table_name, is_empty });
                    }
                }
                _ => {}
            }
        }
    }
    arrays.sort_by_key(|array| (!array.has_table_name, array.is_empty, array.offset));
    arrays
}

fn is_table_name(name: &str, table: &Table) -> bool {
    let unqualified_name = table.name.rsplit('.').next().unwrap_or_default();
    [table.name.as_str(), unqualified_name.trim_matches(['"', '`', '[', ']'])]
        .iter()
        .any(|spelling| spelling.eq_ignore_ascii_case(name))
}

fn has_key_columns(json: &[u8], table: &Table) -> bool {
    let fields = list_fields(json);
    table.key_columns().all(|column| fields.iter().any(|(name, _)| *name == column.name))
}

/// Each field's name, with the input from its value on. The last value may be truncated.
fn list_fields(json: &[u8]) -> Vec<(String, &[u8])> {
    let mut fields = Vec::new();
    let Some(mut rest) = json.strip_prefix(b"{") else { return fields };
    while let Some(name) = take_value(&mut rest).and_then(text)
        && let Some(value) = rest.trim_ascii_start().strip_prefix(b":")
    {
        fields.push((name, value.trim_ascii_start()));
        if take_value(&mut rest).is_none() {
            break;
        }
    }
    fields
}
