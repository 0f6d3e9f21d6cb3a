//! Reads Change Tracking: for each key that changed, its row as it is now.
//!
//! The head, the floors and the rows come from one snapshot, so a cleanup that races the read is unseen.
//!
//! After a crash the sink may hold part of a poll, and the engine passes over every cursor up to the
//! highest that it holds. Read again, that poll is not the same: a key that has changed since moves to
//! its later version. So a cursor is the key's version and a checksum of the key, never a count, and rows
//! come in that order. A change that was not written keeps its place above the highest cursor, or moves
//! further up; one that was written keeps its place below, or has truly changed again.

use std::ops::Range;

use tiberius::{ColumnData, Query};

use super::client::{Client, garbled};
use super::reader::{Batcher, Reader, Step, View};
use super::rows::{column_of, push_row};
use super::{list, values};
use crate::error::Result;
use crate::model::{Change, Cursor, Op, Rows};

/// The server joins and sorts a page before it sends its first row.
const VERSIONS_PER_PAGE: u128 = 50_000;
/// For each page it folds the keys of the whole backlog again.
const MOST_PAGES: u128 = 64;

/// Cuts a backlog of versions into pages.
fn pages(Range { start, end }: Range<u128>) -> impl Iterator<Item = Range<u128>> {
    let size = end.saturating_sub(start).div_ceil(MOST_PAGES).max(VERSIONS_PER_PAGE);
    (start..end).step_by(size as usize).map(move |first| first..end.min(first + size))
}

impl Reader<'_> {
    pub(super) async fn poll_tracking(
        &mut self,
        client: &mut Client,
        out: &mut Batcher,
    ) -> Result<Step> {
        let as_of = jiff::Timestamp::now();
        client.run("BEGIN TRANSACTION").await?;
        let position = self.source.current_version(client).await?;
        if self.is_idle(&position) {
            if let Some(event) = self.refresh_if_due(client, &position).await? {
                return Ok(Step::Stop(event));
            }
        } else {
            if let Some(event) = self.refresh(client, &position).await? {
                return Ok(Step::Stop(event));
            }
            for index in 0..self.views.len() {
                for page in pages(self.needs(index)..position.order) {
                    self.read_tracked(client, index, page, out).await?;
                }
            }
        }
        client.run("COMMIT TRANSACTION").await?;
        Ok(Step::Reached { position, as_of, is_behind: false })
    }

    async fn read_tracked(
        &self,
        client: &mut Client,
        index: usize,
        page: Range<u128>,
        out: &mut Batcher,
    ) -> Result<()> {
        let view = &self.views[index];
        let mut query = Query::new(statement(&self.wanted[index].sql(), view));
        // Every page is relative to one version, or a new row would seem to be an updated one.
        query.bind_iter([self.needs(index) - 1, page.start, page.end].map(|it| it as i64));
        let mut feed = client.stream(query, &view.table.name).await?;
        let (mut row, mut last) = (Rows::default(), None);
        while let Some(cells) = feed.next().await? {
            let ([version, checksum, operation], cells) =
                cells.split_first_chunk().ok_or_else(garbled)?;
            let (version, checksum) =
                values::integer(version).zip(values::integer(checksum)).ok_or_else(garbled)?;
            let cursor = Cursor::new(version as u128, (checksum - i64::from(i32::MIN)) as u32);
            if last > Some(cursor) {
                return Err(garbled());
            }
            // Keys with one checksum share a cursor, and must reach the sink together.
            if last.replace(cursor) != Some(cursor) && out.is_full() {
                out.flush().await;
            }
            let op = match operation {
                ColumnData::String(Some(letter)) if letter == "I" => Op::Insert,
                ColumnData::String(Some(letter)) if letter == "U" => Op::Update,
                ColumnData::String(Some(letter)) if letter == "D" => Op::Delete,
                _ => return Err(garbled()),
            };
            row.clear();
            push_row(&view.table, cells, &mut row)?;
            out.push(index, Change { op, cursor }, row.get(0));
        }
        Ok(())
    }
}

/// The key comes from the row, which has its present spelling, or for a deleted row from the change.
fn statement(name: &str, View { table, columns, .. }: &View) -> String {
    let key = || table.shape.key.iter().map(|&index| &columns[index]);
    let same = key().map(|it| format!("{} = {}", column_of("t", it), column_of("c", it)));
    let is_gone = format!("{} IS NULL", column_of("t", &columns[table.shape.key[0]]));
    let values = columns.iter().enumerate().map(|(index, column)| {
        let [of_row, of_change] = ["t", "c"].map(|alias| column.read(&column_of(alias, column)));
        match table.is_key(index) {
            true => format!("CASE WHEN {is_gone} THEN {of_change} ELSE {of_row} END"),
            false => of_row,
        }
    });
    format!(
        "SELECT c.SYS_CHANGE_VERSION, CHECKSUM({}), CASE WHEN {is_gone} THEN N'D' ELSE c.SYS_CHANGE_OPERATION END, {}
        FROM CHANGETABLE(CHANGES {name}, @P1) AS c LEFT JOIN {name} AS t ON {}
        WHERE c.SYS_CHANGE_VERSION >= @P2 AND c.SYS_CHANGE_VERSION < @P3 ORDER BY 1, 2",
        list(key().map(|column| column.read(&column_of("c", column)))),
        list(values),
        same.collect::<Vec<_>>().join(" AND "),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_cover_a_backlog_once() {
        for (end, count) in [(3, 0), (7, 0), (8, 1), (50_007, 1), (50_008, 2), (1 << 62, 64)] {
            let pages: Vec<_> = pages(7..end).collect();
            assert_eq!(pages.len(), count, "{end}");
            let reached =
                pages.iter().try_fold(7, |at, page| (page.start == at).then_some(page.end));
            assert_eq!(reached, Some(end.max(7)));
        }
    }
}
