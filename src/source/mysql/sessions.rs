//! Ends the reads that a frozen writer has left open.
//!
//! A SELECT holds its table's metadata lock until the client has taken every row. ALTER TABLE waits
//! for that lock, and the application's statements wait behind the ALTER TABLE.

use super::MySqlSource;
use super::sql::quoted;
use crate::error::{Class, Result};
use crate::names::fingerprint;

/// The start that the labels of a stream's shards share. A shard's id is the stream's, a `#` and a name.
fn format_shard_prefix(id: &str, is_writer: bool) -> String {
    let stream_id = id.split_once('#').map_or(id, |(stream_id, _)| stream_id);
    let role = if is_writer { "writing" } else { "reading" };
    format!("SELECT /* tidemark {role} shard {}", fingerprint(stream_id))
}

impl MySqlSource {
    /// The start of each statement that reads rows. In a writer, it has a label that names the stream.
    pub(super) fn get_select_prefix(&self) -> &str {
        self.select_prefix.get().map_or("SELECT", String::as_str)
    }

    /// Also ends the reads of the stream's writing shards, which the new fence has shut out.
    pub(super) async fn kill_stale_reads(&self, state_id: &str) -> Result<()> {
        let label = || format!("SELECT /* tidemark writer {} */", fingerprint(state_id));
        self.kill_statements(self.select_prefix.get_or_init(label)).await?;
        self.kill_statements(&format_shard_prefix(&self.stream_id, true)).await
    }

    pub(super) async fn kill_stale_shard_reads(
        &self,
        shard_id: &str,
        is_writer: bool,
    ) -> Result<()> {
        let prefix = format_shard_prefix(shard_id, is_writer);
        let label = || format!("{prefix} {} */", fingerprint(shard_id));
        self.kill_statements(self.select_prefix.get_or_init(label)).await
    }

    /// A user can see and kill its own sessions with no privilege.
    async fn kill_statements(&self, prefix: &str) -> Result<()> {
        let pattern = quoted(&format!("{prefix}%"));
        let sql =
            format!("SELECT id FROM information_schema.processlist WHERE info LIKE {pattern}");
        for session_id in self.pool.all::<u64>(&sql).await? {
            match self.pool.all::<u8>(&format!("KILL CONNECTION {session_id}")).await {
                Ok(_) => tracing::info!(session_id, "ended a read of an earlier writer"),
                // The session has ended meanwhile, or belongs to another user.
                Err(error) if error.class == Class::Refused => {
                    tracing::warn!(
                        session_id,
                        "could not end a read of an earlier writer: {error}"
                    );
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
