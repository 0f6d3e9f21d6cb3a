//! Finds a column that an interrupted `prepare` renamed.
//!
//! The stream's state has a column's new name only once all DDL has run. If the source renames the
//! column again before then, the target has it under a name that neither knows. Each rename is
//! therefore recorded before it runs.

use serde::{Deserialize, Serialize};

use super::ClickHouseSink;
use super::target::{LOG, Target};
use crate::error::Result;
use crate::model::{Alteration, Table};
use crate::state::{decode, encode};

#[derive(Default, Serialize, Deserialize)]
struct RenameRecord {
    /// The name in the stream's state, and the new name.
    renames: Vec<(String, String)>,
}

impl ClickHouseSink {
    /// Returns `alterations`, after the renames that bring such columns to their current names.
    pub(super) async fn resolve_renames(
        &mut self,
        target: &Target,
        table: &Table,
        alterations: &[Alteration],
    ) -> Result<Vec<Alteration>> {
        let is_added = |name: &str| {
            let index = table.columns().iter().position(|column| column.name == name);
            index.is_some_and(|index| alterations.contains(&Alteration::Add(index)))
        };
        let mut missing = Vec::new();
        for column in table.columns() {
            let mut tables = target.members[LOG..].iter().flatten();
            if tables.any(|member| member.get_column(&column.name).is_none())
                && !is_added(&column.name)
            {
                missing.push(&column.name);
            }
        }
        if missing.is_empty() {
            return Ok(alterations.to_vec());
        }
        let record_name = format!("renames/{}", target.name);
        let body = self.read_record(&record_name).await?;
        let mut record: RenameRecord = body.as_deref().map(decode).transpose()?.unwrap_or_default();
        let recorded_count = record.renames.len();
        let mut resolved = Vec::new();
        for name in missing {
            let stored_name = alterations.iter().find_map(|alteration| match alteration {
                Alteration::Rename { from, to } if to == name => Some(from),
                _ => None,
            });
            for (from, to) in &record.renames {
                let is_unused = table.columns().iter().all(|column| column.name != *to);
                if from == stored_name.unwrap_or(name) && (is_unused || is_added(to)) {
                    resolved.push(Alteration::Rename { from: to.clone(), to: name.clone() });
                }
            }
            let rename = stored_name.map(|from| (from.clone(), name.clone()));
            let new_rename = rename.filter(|rename| !record.renames.contains(rename));
            record.renames.extend(new_rename);
        }
        if record.renames.len() > recorded_count {
            self.append(&[(record_name, encode(&record))]).await?;
        }
        // The stream's own rename goes first: an older record may name a column that is retired.
        let (renames, others): (Vec<_>, Vec<_>) = alterations
            .iter()
            .cloned()
            .partition(|alteration| matches!(alteration, Alteration::Rename { .. }));
        Ok([renames, resolved, others].concat())
    }
}
