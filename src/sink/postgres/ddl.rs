//! DDL on a target, under a short lock timeout: a statement that waits for its lock makes every
//! later reader of the table wait behind it.

use std::time::Duration;

use futures::future::join;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::PostgresSink;
use super::target::TargetName;
use crate::error::{Class, Error, Result};
use crate::model::Table;
use crate::pg::{classify, identifier};
use crate::sink::target_unfit;
use crate::tasks::{Limit, within};

pub const TARGET_LOCKED: &str = "TargetLocked";

const INITIAL_LOCK_TIMEOUT: Duration = Duration::from_millis(100);
/// The timeout grows to this, so that overlapping short readers cannot starve the statement.
const MAX_LOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause between attempts, in lock timeouts.
const BACKOFF_FACTOR: u32 = 3;

impl PostgresSink {
    /// Runs `statements` on the existing target of `table`, as a step of the transaction.
    pub(super) async fn alter_target(&mut self, table: &Table, statements: &str) -> Result<()> {
        // This lock blocks no reader or writer, and a wait past deadlock_timeout cancels an autovacuum.
        let lock = format!(
            "SET LOCAL lock_timeout = '5s'; LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE;",
            TargetName::of(table)?.sql()
        );
        self.run_ddl(table, &lock, statements).await
    }

    /// Retries until the locks are free. After a failure the step is rolled back.
    pub(super) async fn run_ddl(
        &mut self,
        table: &Table,
        lock_statements: &str,
        statements: &str,
    ) -> Result<()> {
        let name = TargetName::of(table)?;
        let deadline = Instant::now() + Duration::from(Limit::Bulk);
        let mut lock_timeout = INITIAL_LOCK_TIMEOUT;
        loop {
            let sql = format!(
                "{lock_statements} SET LOCAL lock_timeout = {}; {statements}; SET LOCAL lock_timeout = 0",
                lock_timeout.as_millis()
            );
            let step = self.start_pipelined_step().await?;
            let attempt = within(Limit::Long, "sink", self.client.driver.batch_execute(&sql));
            let (begun, result) = join(self.send_step(step), attempt).await;
            let Err(error) = begun.and(result)? else { return Ok(()) };
            self.client.run(Limit::Quick, "ROLLBACK TO step").await?;
            if error.code() != Some(&SqlState::LOCK_NOT_AVAILABLE) {
                return Err(self.explain_ddl_error(table, &name, &error));
            }
            if Instant::now() >= deadline {
                return Err(Error::transient(TARGET_LOCKED, self.describe_blockers(&name).await?));
            }
            if lock_timeout == INITIAL_LOCK_TIMEOUT {
                let blockers = self.describe_blockers(&name).await?;
                tracing::warn!(reason = TARGET_LOCKED, "{blockers}; retrying");
            }
            tokio::time::sleep(lock_timeout * BACKOFF_FACTOR).await;
            lock_timeout = MAX_LOCK_TIMEOUT.min(lock_timeout * 2);
        }
    }

    async fn describe_blockers(&self, name: &TargetName) -> Result<String> {
        let sql = "SELECT to_json(string_agg(DISTINCT pid::text, ', '))::text FROM pg_locks
            WHERE relation = to_regclass($1) AND granted AND pid <> pg_backend_pid()
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let pids: Option<String> = self.client.json_one(sql, &[&name.sql()]).await?;
        let pids = pids.map(|pids| format!(" (pid {pids})")).unwrap_or_default();
        Ok(format!(
            "The target {name} cannot be altered while other sessions hold locks on it{pids}"
        ))
    }

    fn explain_ddl_error(
        &self,
        table: &Table,
        name: &TargetName,
        cause: &tokio_postgres::Error,
    ) -> Error {
        let error = classify(self.client.side, cause);
        let Some(cause) = cause.as_db_error() else { return error };
        if error.class != Class::Refused || error.reason == "DataError" {
            return error;
        }
        let fix = if cause.message().starts_with("must be owner") {
            format!("ALTER TABLE {} OWNER TO {}", name.sql(), identifier(&self.pool.server.user))
        } else if error.reason == "PermissionDenied" {
            let (schema, role) = (identifier(&name.schema), identifier(&self.pool.server.user));
            format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {role}")
        } else {
            "Drop the view, constraint or other object that prevents it, and create that again once the stream has altered the target".to_owned()
        };
        let detail = cause.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        let cause = format!(
            "the sink refused to create or alter it: {}{detail} (SQLSTATE {})",
            cause.message(),
            cause.code().code()
        );
        target_unfit(table, &name.to_string(), &cause, &fix)
    }
}
