//! How far CDC's capture job has got.
//!
//! The change tables end where the job stands, not where the log does, and a job that has stopped looks
//! just like a quiet database. Only its scans tell the two apart.

use std::time::Duration;

use serde::Deserialize;
use tiberius::Query;
use tokio::time::Instant;

use super::SqlServerSource;
use super::client::Isolation;
use super::lsn::Lsn;
use crate::error::{Class, Error, Result};
use crate::model::Position;
use crate::tasks::Limit;

const PACE: Duration = Duration::from_millis(100);

/// Times are microseconds on the server's own clock.
#[derive(Deserialize)]
pub struct Progress {
    now: i64,
    start_lsn: Option<Lsn>,
    pub tran_end_time: Option<i64>,
    #[serde(skip)]
    scans: Vec<Scan>,
}

/// Empty scans in a row may share one session, whose end then moves on.
#[derive(Deserialize)]
struct Scan {
    start_time: Option<i64>,
    end_time: Option<i64>,
    tran_count: Option<i64>,
}

fn stalled(cause: &str) -> Error {
    Error::new(
        Class::Transient,
        "CaptureStalled",
        format!("The source's capture job {cause}. No change is lost, but none arrives"),
        "Start SQL Server Agent, run EXEC sys.sp_cdc_start_job, and look in sys.dm_cdc_errors; after a failover, create the jobs with sys.sp_cdc_add_job",
    )
}

impl Progress {
    pub fn head(&self) -> Result<Lsn> {
        self.start_lsn.filter(|lsn| lsn.0 > 0).ok_or_else(|| stalled("has captured nothing yet"))
    }

    pub fn age(&self, time: i64) -> Duration {
        Duration::from_micros(u64::try_from(self.now - time).unwrap_or(0))
    }

    /// Since the last sign of the job.
    pub fn idle(&self) -> Option<Duration> {
        let scans = self.scans.iter().flat_map(|scan| [scan.start_time, scan.end_time]);
        scans.chain([self.tran_end_time]).flatten().max().map(|time| self.age(time))
    }

    /// `waited` stands in for the idle time of a job that has never run.
    pub fn stall(&self, waited: Duration) -> Option<Error> {
        let limit = Duration::from(Limit::Bulk);
        (self.idle().unwrap_or(waited) > limit).then(|| {
            stalled(&format!("has finished no scan within {}", humantime::format_duration(limit)))
        })
    }

    /// The age of the source as far as it is captured. A job that finds work in every scan may be far behind.
    pub fn lag(&self) -> Option<Duration> {
        let last_commit =
            self.tran_end_time.filter(|_| self.empty_scan().is_none() && self.scans.len() > 1);
        last_commit.map(|time| self.age(time)).or(self.idle())
    }

    pub fn trailing(&self) -> Option<Error> {
        let limit = Duration::from(Limit::Bulk);
        (self.lag()? > limit).then(|| {
            Error::new(
                Class::Transient,
                "CaptureBehind",
                format!(
                    "The source's capture job runs more than {} behind its log",
                    humantime::format_duration(limit)
                ),
                "Raise maxtrans and maxscans with sys.sp_cdc_change_job, then stop and start the job",
            )
        })
    }

    /// The start and end of the latest scan that found nothing to capture.
    fn empty_scan(&self) -> Option<(i64, i64)> {
        let empty = self.scans.iter().filter(|scan| scan.tran_count == Some(0));
        empty.filter_map(|it| it.start_time.zip(it.end_time)).find(|(start, end)| start <= end)
    }
}

/// For the job to capture a later commit, or to find none in a scan that began later.
struct Wait {
    asked: i64,
    /// Of the first empty scan to end since, which may have begun before.
    first_end: Option<i64>,
}

impl Wait {
    fn new(asked: i64) -> Self {
        Self { asked, first_end: None }
    }

    /// The server's clock is local. When summer time ends it goes back, and past times lie ahead.
    fn is_over(&mut self, progress: &Progress) -> bool {
        if progress.now < self.asked {
            *self = Self::new(progress.now);
        }
        let since = self.asked + 1..=progress.now;
        let scan = progress.empty_scan().filter(|(_, end)| since.contains(end));
        progress.tran_end_time.is_some_and(|commit| since.contains(&commit))
            || scan.is_some_and(|(start, end)| {
                since.contains(&start) || end > *self.first_end.get_or_insert(end)
            })
    }
}

impl SqlServerSource {
    /// The head is read last, so it includes all that the scans captured. The job keeps its newest rows
    /// locked until it has captured their transactions, which for a large one takes minutes.
    pub(super) async fn capture_progress(&self) -> Result<Progress> {
        let scans =
            "SELECT TOP (2) start_time, end_time, tran_count FROM sys.dm_cdc_log_scan_sessions
            WHERE session_id > 0 AND error_count = 0 ORDER BY session_id DESC";
        let head = "SELECT c.now, m.start_lsn, m.tran_end_time FROM (SELECT GETDATE() AS now) AS c
            LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = (SELECT MAX(start_lsn) FROM cdc.lsn_time_mapping)";
        let mut client = self.pool.take_unblocked().await?;
        let scans = client.all(Query::new(scans)).await?;
        let progress = Progress { scans, ..client.one(Query::new(head)).await? };
        self.pool.give_back(client);
        Ok(progress)
    }

    /// Waits until the job has captured every commit so far.
    pub(super) async fn caught_up(&self) -> Result<Position> {
        self.require_readable()?;
        let (started, mut progress) = (Instant::now(), self.capture_progress().await?);
        let mut wait = Wait::new(progress.now);
        loop {
            if wait.is_over(&progress) {
                return Ok(self.build_position_after(progress.head()?, progress.tran_end_time));
            }
            if let Some(stall) = progress.stall(started.elapsed()) {
                return Err(stall);
            }
            tokio::time::sleep(PACE).await;
            progress = self.capture_progress().await?;
        }
    }

    /// The head, once it has reached every table's newest capture instance, which may start beyond it.
    pub(super) async fn capture_anchor(&self) -> Result<Position> {
        let mut wanted = self.wanted();
        wanted.retain(|table| !table.config.hold);
        let mut client = self.pool.take(Isolation::Catalog).await?;
        let marks = self.marks(&mut client, &wanted).await?;
        self.pool.give_back(client);
        let newest = marks.iter().flatten().filter_map(|mark| mark.instances.last());
        let start = newest.map(|instance| instance.start_lsn.0).max().unwrap_or(0);
        loop {
            let head = self.caught_up().await?;
            if head.order >= start {
                return Ok(head);
            }
            tracing::info!("waiting for the capture job to reach a new capture instance");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_goes_back_neither_ends_a_wait_nor_prolongs_it() {
        let at = |now, commit| Progress {
            now,
            start_lsn: None,
            tran_end_time: Some(commit),
            scans: Vec::new(),
        };
        for asked in [3590, 5] {
            let mut wait = Wait::new(asked);
            let answers = [at(5, 3580), at(6, 3599), at(8, 7)].map(|it| wait.is_over(&it));
            assert_eq!(answers, [false, false, true], "{asked}");
        }
    }

    #[test]
    fn a_busy_job_trails_by_the_age_of_its_last_commit() {
        const NOW: i64 = 3_600_000_000;
        let trails = |tran_count| {
            let scan = || Scan {
                start_time: Some(NOW),
                end_time: Some(NOW),
                tran_count: Some(tran_count),
            };
            let progress = Progress {
                now: NOW,
                start_lsn: None,
                tran_end_time: Some(0),
                scans: vec![scan(), scan()],
            };
            progress.trailing().is_some()
        };
        assert_eq!([trails(500), trails(0)], [true, false]);
    }
}
