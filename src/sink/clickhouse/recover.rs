//! Finishes what a crash left between a target's log and its state.

use super::ClickHouseSink;
use super::definition::TargetDefinition;
use super::errors::garbled;
use super::http::literal;
use super::target::{TARGETS_PER_QUERY, Target};
use crate::error::{Error, Result};
use crate::model::{Cursor, Version};

/// How far a target has got. It holds from the fence until this writer's first insert there.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reach {
    logged: u128,
    applied: u128,
    /// Whether the log has any row that [`unapplied`] selects.
    is_behind: bool,
}

/// The deletes of a truncate share one version, and may have been more than one block.
fn unapplied(applied: u128) -> String {
    format!(
        "_version >= toUInt128('{applied}') AND (_version > toUInt128('{applied}') OR _op = 'delete')"
    )
}

impl ClickHouseSink {
    pub(super) async fn reach(&self, targets: &[&Target]) -> Result<Vec<Reach>> {
        // The rows of one version have one operation.
        let last_logged = |target: &Target| {
            let log = target.log();
            format!("toString(_version), _op = 'delete' FROM {log} ORDER BY _version DESC LIMIT 1")
        };
        let last_applied =
            |target: &Target| format!("toString(max(_version)), 0 FROM {}", target.state());
        let mut all = Vec::new();
        for targets in targets.chunks(TARGETS_PER_QUERY) {
            let (logs, states) = futures::try_join!(
                self.versions(targets, last_logged),
                self.versions(targets, last_applied)
            )?;
            all.extend(logs.into_iter().zip(states).map(|((logged, is_delete), (applied, _))| {
                let is_behind = logged > applied || logged == applied && is_delete;
                Reach { logged, applied, is_behind }
            }));
        }
        Ok(all)
    }

    /// The version and the mark that each target's query selects, or zero where it has no row.
    async fn versions(
        &self,
        targets: &[&Target],
        selection: fn(&Target) -> String,
    ) -> Result<Vec<(u128, bool)>> {
        let select = |(place, target): (usize, &&Target)| {
            format!("(SELECT toUInt32({place}), {})", selection(target))
        };
        let selects: Vec<_> = targets.iter().enumerate().map(select).collect();
        let mut found = vec![(0, false); targets.len()];
        let rows = self.http.rows::<(usize, String, u8)>(&selects.join(" UNION ALL ")).await?;
        for (place, version, mark) in rows {
            let version = version.parse().map_err(|_| garbled())?;
            *found.get_mut(place).ok_or_else(garbled)? = (version, mark == 1);
        }
        Ok(found)
    }

    /// Brings the state up to the log, and returns the highest version in either.
    pub(super) async fn recover(
        &self,
        target: &mut Target,
        reach: Reach,
    ) -> Result<Option<Version>> {
        let (log, state) = (target.log(), target.state());
        let Reach { logged, applied, is_behind } = reach;
        if self.http.on_any_replica(&log, &format!("_version > toUInt128('{logged}')")).await? {
            // It may still get one, and must not be written again.
            return Err(Error::transient(
                "QuorumPending",
                format!("An earlier insert into {log} has no quorum yet"),
            ));
        }
        let (generation, last) = (Version(logged).generation(), Version(logged).cursor());
        if last.order() == 0 && last >= Cursor::SHARDED {
            // Each insert has a version of its own, and a lower one may have been cut short.
            let Version(first) = Version::new(generation, Cursor::SHARDED);
            let versions = |member| {
                format!(
                    "SELECT DISTINCT _version FROM {member} WHERE _version >= toUInt128('{first}')"
                )
            };
            let sql = format!(
                "SELECT toString(_version) FROM ({} EXCEPT {})",
                versions(&log),
                versions(&state)
            );
            for [version] in self.http.rows::<[String; 1]>(&sql).await? {
                self.replay_log(target, 0, &format!("_version = toUInt128({})", literal(&version)))
                    .await?;
            }
        } else if logged > applied && last.order() > 0 && self.has_lossy_log(target).await? {
            // The source still has the changes that the state lacks, and the log may not.
            target.resent_until = logged;
            let Version(first) = Version::new(generation, Cursor::default());
            return Ok(Some(Version(applied.max(first))));
        } else if is_behind {
            self.replay_log(target, 0, &unapplied(applied)).await?;
        }
        Ok(Some(Version(logged.max(applied))).filter(|version| version.0 > 0))
    }

    async fn has_lossy_log(&self, target: &Target) -> Result<bool> {
        let names = std::slice::from_ref(&target.name);
        let definitions = TargetDefinition::read_all(&self.http, names).await?;
        Ok(definitions.iter().any(TargetDefinition::has_lossy_log))
    }

    async fn replay_log(&self, target: &Target, lane: usize, condition: &str) -> Result<()> {
        let (columns, fenced) = (target.stored_columns(), self.fence_check());
        // In order, so that the state's highest version still says how far it has got if this is cut short.
        let sql = format!(
            "INSERT INTO {} ({columns}) SELECT {columns} FROM {} WHERE {condition} AND {fenced} ORDER BY _version",
            target.state(),
            target.log()
        );
        self.http.exclusively(&self.lane(lane), &sql).await
    }
}
