//! Collects what a source's log shows about each table before the stream reads that far.

use std::sync::Arc;

use super::survey::Survey;
use super::writer::Writer;
use crate::error::Result;
use crate::model::Table;
use crate::source::Backlog;
use crate::state::Loss;

impl Writer {
    /// Adds to each column of `tables` the names that the log has for it since the table's position.
    /// Returns the tables that must be compared, each with the gap that a difference would mean.
    pub(super) async fn inspect_backlogs(
        &self,
        survey: &Survey,
        tables: &mut [Arc<Table>],
    ) -> Result<Vec<(String, Loss)>> {
        if self.state.source != survey.evidence.history.identity {
            return Ok(Vec::new());
        }
        let mut backlogs = Vec::new();
        for table in tables {
            if let Some(known) = self.state.tables.get(&table.name)
                && let Some(position) = &known.position
            {
                backlogs.push(Backlog { table, stored_shape: &known.shape, position });
            }
        }
        self.source.inspect_backlogs(&mut backlogs).await
    }
}
