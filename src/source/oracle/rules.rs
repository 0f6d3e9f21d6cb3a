//! What Oracle's views say of another tool's offset. Pure: no I/O and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use humantime::format_duration;

use super::chain::{Chain, Log, State, Thread};
use crate::error::{Error, Result};
use crate::model::Finding;
use crate::retention::Limits;
use crate::retention::offline::{Backend, foreign, lcr_commit_scn};
use crate::source::guarded::{Notes, Ranks, Sighting};
use crate::state::Loss;

/// In seconds. A full log that waits longer for the archiver earns a warning.
const ARCHIVING_LATE: i64 = 600;
/// In seconds. The window is shortest just after a purge, and most purges come daily.
const WINDOW_MEMORY: i64 = 2 * 86_400;

#[derive(Debug, Clone, Default)]
pub struct Views {
    pub dbid: u64,
    pub current_scn: u64,
    /// Seconds on the server's clock.
    pub now: i64,
    pub is_primary: bool,
    pub archives: bool,
    pub incarnations: Vec<Incarnation>,
    pub threads: Vec<Thread>,
    pub logs: Vec<Log>,
    pub outbound: Option<Outbound>,
    /// The SCN of the latest RESETLOGS of any PDB, or 0. None: the user may not read the view.
    pub pdb_resetlogs_scn: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Incarnation {
    pub number: u64,
    pub prior: u64,
    /// `RESETLOGS_ID`.
    pub id: u64,
    pub first_scn: u64,
    pub is_current: bool,
}

/// An XStream outbound server, and its capture process.
#[derive(Debug, Clone)]
pub struct Outbound {
    pub required_scn: u64,
    pub processed: Vec<u8>,
    pub is_capturing: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub archive_retention: Option<Duration>,
    pub outbound_server: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offset {
    /// The oldest redo that an open transaction needs.
    pub restart: u64,
    /// The latest commit that the tool has delivered.
    pub reached: u64,
    /// XStream's.
    pub position: Option<Vec<u8>>,
}

impl Offset {
    pub fn parse(text: &str) -> Result<Self> {
        let restart = foreign::position(Backend::Oracle, text)?.order as u64;
        let json = serde_json::from_str::<serde_json::Value>(text).unwrap_or_default();
        let commits = json["commit_scn"].as_str().unwrap_or_default().split(',');
        let commits = commits.filter_map(|commit| commit.split(':').next()?.parse().ok());
        let position = hex::decode(json["lcr_position"].as_str().unwrap_or(text.trim())).ok();
        let position = position.filter(|position| lcr_commit_scn(position).is_some());
        let reached = commits.chain(position.as_deref().and_then(lcr_commit_scn));
        Ok(Self { restart, reached: reached.fold(restart, u64::max), position })
    }
}

impl Views {
    /// The incarnation that `is_last` picks and its ancestors, the oldest first.
    fn lineage(&self, is_last: impl Fn(&Incarnation) -> bool) -> Vec<Incarnation> {
        let parent = |child: &&Incarnation| {
            self.incarnations
                .iter()
                .find(|it| it.number == child.prior && it.number != child.number)
        };
        let line = std::iter::successors(self.incarnations.iter().find(|it| is_last(it)), parent);
        let mut line = Vec::from_iter(line.take(self.incarnations.len()).copied());
        line.reverse();
        line
    }

    /// Set if the tool got past the SCN at which today's history left the incarnation `known`.
    fn abandoned(&self, line: &[Incarnation], known: u64, reached: u64) -> Option<Loss> {
        let old = self.lineage(|it| it.id == known);
        let shared = line.iter().zip(&old).take_while(|(one, other)| one.id == other.id).count();
        let parting = [line.get(shared), old.get(shared)].into_iter().flatten();
        let fork = parting.map(|it| if shared == 0 { 0 } else { it.first_scn }).min()?;
        (reached >= fork).then(|| {
            let message = format!(
                "The database was opened with RESETLOGS, and the offset {reached} may lie on the branch that it left"
            );
            Loss::new("NewIncarnation", message)
        })
    }

    /// An ancestor's threads are known only by their logs.
    fn past_threads(&self, incarnation: u64, end: u64) -> Vec<Thread> {
        let own = || self.logs.iter().filter(|it| it.incarnation == incarnation && it.first < end);
        let thread = |number| {
            let logs = || own().filter(move |log| log.thread == number);
            let last = logs().max_by_key(|log| log.sequence)?;
            Some(Thread {
                number,
                sequence: last.sequence,
                enabled_at: logs().find(|log| log.sequence == 1).map_or(0, |log| log.first),
                ended_at: Some(last.next.min(end)),
            })
        };
        BTreeSet::from_iter(own().map(|log| log.thread)).into_iter().filter_map(thread).collect()
    }

    fn hole(&self, line: &[Incarnation], scn: u64) -> Result<Option<Loss>> {
        let below = || {
            let message = format!("The redo from SCN {scn} up to a later RESETLOGS is gone");
            Ok(Some(Loss::new("OffsetBelowFloor", message)))
        };
        if line.first().is_some_and(|oldest| scn < oldest.first_scn) {
            return below();
        }
        let mut doubt = None;
        for (index, incarnation) in line.iter().enumerate() {
            let threads = match line.get(index + 1).map(|child| child.first_scn) {
                None => self.threads.clone(),
                Some(end) if end <= scn => continue,
                Some(end) => {
                    let threads = self.past_threads(incarnation.id, end);
                    // The new incarnation starts one past the last SCN that recovery applied.
                    if !threads.iter().any(|thread| thread.ended_at >= Some(end - 1)) {
                        return below();
                    }
                    threads
                }
            };
            for thread in &threads {
                let chain = Chain::of(&self.logs, incarnation.id, thread.number);
                let from = scn.max(incarnation.first_scn);
                match chain.follow(thread, from, self.archives.then_some(self.now)) {
                    Ok(None) => {}
                    Err(error) => doubt = doubt.or(Some(error)),
                    loss => return loss,
                }
            }
        }
        doubt.map_or(Ok(None), Err)
    }

    /// Takes the SCNs of a log to be spread evenly over its time.
    fn age(&self, log: &Log, scn: u64) -> Duration {
        let span = log.next.min(self.current_scn).saturating_sub(log.first).max(1);
        let share = (scn.saturating_sub(log.first) as f64 / span as f64).min(1.0);
        let lasted = (log.ended.unwrap_or(self.now) - log.began) as f64;
        seconds(self.now - log.began - (lasted * share) as i64)
    }

    /// How old the youngest redo is that has been discarded, and when that was seen.
    fn window(&self, open: &[Chain], notes: &Notes) -> Option<(i64, i64)> {
        let discarded = |chain: &Chain| {
            let floor = chain.floor()?;
            let before = chain.0.get(&floor.sequence.checked_sub(1).filter(|&it| it > 0)?);
            before.is_none_or(|log| log.state == State::Gone).then_some(self.now - floor.began)
        };
        let remembered = notes.get("window").and_then(|note| {
            let (window, at) = note.split_once(' ')?;
            Some((window.parse().ok()?, at.parse::<i64>().ok()?))
        });
        let seen = open.iter().filter_map(discarded).map(|window| (window, self.now));
        seen.chain(remembered.filter(|(_, at)| self.now - at < WINDOW_MEMORY)).min()
    }

    fn warnings(
        &self,
        open: &[Chain],
        has_window: bool,
        is_before_resetlogs: bool,
    ) -> Vec<Finding> {
        let is_late = |log: &Log| {
            log.state == State::OnlineOnly
                && log.ended.is_some_and(|it| self.now - it > ARCHIVING_LATE)
        };
        let all = [
            (
                !self.archives,
                "NoArchiveLog",
                "The database keeps no redo beyond its online logs",
                "Run ALTER DATABASE ARCHIVELOG",
            ),
            (
                self.archives && open.iter().flat_map(|chain| chain.0.values()).any(is_late),
                "ArchivingLate",
                "A full redo log has waited over ten minutes to be archived",
                "Check the archiver and the room at its destination",
            ),
            (
                !has_window,
                "RetentionUnknown",
                "No archived log has been seen to be deleted, so there is no forecast",
                "Set spec.source.oracle.archiveRetention",
            ),
            (
                is_before_resetlogs,
                "OffsetBeforeResetlogs",
                "The offset is from before the last RESETLOGS, and Debezium mines no log from before that",
                "Check that the tool reads on. If it cannot, have it take a new snapshot",
            ),
        ];
        let found = all.into_iter().filter(|(applies, ..)| *applies);
        found.map(|(_, reason, message, fix)| Finding::warning(reason, message, fix)).collect()
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

impl Outbound {
    /// The server refuses a client that asks for less than it has been told is processed.
    fn passed(&self, position: &[u8]) -> Option<Loss> {
        let is_below = match position.len() == self.processed.len() {
            true => *position < *self.processed,
            false => lcr_commit_scn(position) < lcr_commit_scn(&self.processed),
        };
        is_below.then(|| {
            let processed = hex::encode_upper(&self.processed);
            let message =
                format!("The outbound server has processed up to {processed}, past the offset");
            Loss::new("OffsetBelowProcessed", message)
        })
    }
}

fn outbound_not_visible(name: &str) -> Error {
    Error::refused(
        "OutboundServerNotVisible",
        format!("No outbound server {name} with a local capture process is to be seen"),
        "Check spec.source.oracle.outboundServer, and connect to the container that has it",
    )
}

fn outbound_loss(
    views: &Views,
    settings: &Settings,
    offset: &Offset,
    notes: &Notes,
) -> Result<Option<Loss>> {
    match (&settings.outbound_server, &views.outbound, &offset.position) {
        (None, _, Some(_)) => Err(Error::refused(
            "OutboundServerUnnamed",
            "The offset is an XStream position, and only its outbound server knows which redo it needs",
            "Set spec.source.oracle.outboundServer",
        )),
        (Some(name), None, _) if notes.get("outbound") == Some(name) => Ok(Some(Loss::new(
            "OutboundServerMissing",
            format!("The outbound server {name} or its capture process was dropped"),
        ))),
        (Some(name), None, _) => Err(outbound_not_visible(name)),
        (_, Some(outbound), Some(position)) => Ok(outbound.passed(position)),
        _ => Ok(None),
    }
}

pub fn judge(
    views: &Views,
    settings: &Settings,
    offset: &Offset,
    notes: &Notes,
) -> Result<Sighting> {
    if !views.is_primary {
        let message = "The source is a standby, whose views say nothing of the redo threads";
        return Err(Error::refused("SourceIsStandby", message, "Connect to the primary"));
    }
    let line = views.lineage(|it| it.is_current);
    let (Some(current), false) = (line.last(), views.threads.is_empty() || views.logs.is_empty())
    else {
        let message = "The views list no incarnation, no thread or no redo log";
        return Err(Error::refused("RedoNotVisible", message, "Connect to the root container"));
    };
    let needed = views.outbound.as_ref().map_or(offset.restart, |it| it.required_scn);
    let known = notes.get("incarnation").and_then(|id| id.parse().ok());
    let ahead = (offset.reached > views.current_scn).then(|| {
        let message =
            format!("The offset {} is ahead of the database, as after a restore", offset.reached);
        Loss::new("OffsetAheadOfSource", message)
    });
    let mut loss = known.and_then(|known| views.abandoned(&line, known, offset.reached)).or(ahead);
    if loss.is_none() {
        loss = outbound_loss(views, settings, offset, notes)?;
    }
    if loss.is_none() {
        loss = views.hole(&line, needed)?;
    }

    let open = views.threads.iter().filter(|thread| thread.ended_at.is_none());
    let open = Vec::from_iter(open.map(|it| Chain::of(&views.logs, current.id, it.number)));
    // A thread that still has its first log sets no limit.
    let floors = open.iter().filter_map(Chain::floor).filter(|log| log.sequence > 1);
    let floor = floors.map(|log| log.first).max().unwrap_or(current.first_scn);
    let age = |scn: u64| {
        let holding = views.logs.iter().filter(|log| {
            (log.first..log.next).contains(&scn) && line.iter().any(|it| it.id == log.incarnation)
        });
        holding.map(|log| views.age(log, scn)).max()
    };
    let lag = age(offset.restart.max(needed));
    // XStream's checkpoint trails a tool that is up to date by hours. That shortens the window, and is no lag.
    let trail = age(needed).unwrap_or_default().saturating_sub(lag.unwrap_or_default());
    let window = views.window(&open, notes);
    let observed = window.map(|(window, _)| seconds(window));
    let period = settings.archive_retention.into_iter().chain(observed).min();
    let stall = views.outbound.as_ref().filter(|it| !it.is_capturing).map(|_| {
        let message = "The outbound server's capture process is disabled or has aborted";
        Error::refused("CaptureStalled", message, "See ERROR_MESSAGE in DBA_CAPTURE, and start it")
    });
    let earlier_pdb_scn = notes.get("pdbResetlogs").and_then(|scn| scn.parse::<u64>().ok());
    let new_pdb_scn = (views.pdb_resetlogs_scn)
        .filter(|&scn| earlier_pdb_scn.is_some_and(|earlier| scn > earlier));
    let unverified = new_pdb_scn.map(|scn| {
        let message = format!(
            "A pluggable database was opened with RESETLOGS at SCN {scn}. If the tool reads that one, its target may have changes that were undone"
        );
        Loss::new("NewPdbIncarnation", message)
    });
    let notes = [
        ("pdbResetlogs", views.pdb_resetlogs_scn.or(earlier_pdb_scn).map(|scn| scn.to_string())),
        ("incarnation", Some(current.id.to_string())),
        ("window", window.map(|(window, at)| format!("{window} {at}"))),
        ("outbound", settings.outbound_server.clone()),
    ];
    Ok(Sighting {
        identity: format!("DBID {}", views.dbid),
        committed: Some(
            offset.position.as_ref().map_or(offset.restart.to_string(), hex::encode_upper),
        ),
        reached: Some(offset.reached.to_string()),
        floor: Some(if loss.is_none() { floor.min(needed) } else { floor }.to_string()),
        head: Some(views.current_scn.to_string()),
        loss,
        unverified,
        ranks: Some(Ranks { unit: "scn", committed: needed.into(), floor: floor.into() }),
        is_behind: offset.restart < views.current_scn,
        lag,
        limits: Limits {
            period: period.map(|period| period.saturating_sub(trail)),
            settings: match period {
                Some(set) if period != observed => {
                    format!("archiveRetention = {}", format_duration(set))
                }
                Some(_) => "the age at which redo logs have been discarded".to_owned(),
                None => "no redo log has been discarded yet".to_owned(),
            },
            time_fix: "whatever deletes archived logs, and archiveRetention, to keep them for {} minutes",
            warnings: views.warnings(&open, period.is_some(), needed < current.first_scn),
            stalled: stall,
            ..Limits::default()
        },
        notes: notes.into_iter().filter_map(|(key, note)| Some((key.to_owned(), note?))).collect(),
        ..Sighting::default()
    })
}
