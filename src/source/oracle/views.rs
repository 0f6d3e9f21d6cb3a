//! Reads the views that describe the redo. No statement here holds a user's text.
//!
//! Numbers come as text, since a current log's `NEXT_CHANGE#` fits no signed integer. Times come as
//! ages, since a DATE has no zone. `GV$` views would repeat each row for every RAC instance.

use std::str::FromStr;

use super::chain::{Log, State, Thread};
use super::client::{PERMISSION_DENIED, Row, Session};
use super::rules::{Incarnation, Outbound, Views};
use crate::error::{Class, Error, Result};
use crate::model::Finding;

const REDO_VIEWS: [&str; 5] =
    ["V$DATABASE", "V$DATABASE_INCARNATION", "V$THREAD", "V$LOG", "V$ARCHIVED_LOG"];
const XSTREAM_VIEWS: [&str; 3] =
    ["DBA_XSTREAM_OUTBOUND", "DBA_XSTREAM_OUTBOUND_PROGRESS", "DBA_CAPTURE"];

const DATABASE: &str =
    "SELECT TO_CHAR(DBID), TO_CHAR(CURRENT_SCN), DATABASE_ROLE, LOG_MODE FROM V$DATABASE";
const INCARNATIONS: &str = "SELECT TO_CHAR(INCARNATION#), TO_CHAR(PRIOR_INCARNATION#),
    TO_CHAR(RESETLOGS_ID), TO_CHAR(RESETLOGS_CHANGE#), STATUS FROM V$DATABASE_INCARNATION";
const PDB_RESETLOGS: &str =
    "SELECT TO_CHAR(MAX(END_RESETLOGS_SCN)) FROM V$PDB_INCARNATION WHERE PDB_INCARNATION# > 0";
const THREADS: &str = "SELECT TO_CHAR(THREAD#), TO_CHAR(SEQUENCE#), TO_CHAR(ENABLE_CHANGE#),
    STATUS, ENABLED, TO_CHAR(CHECKPOINT_CHANGE#), TO_CHAR(DISABLE_CHANGE#) FROM V$THREAD";
const LOG_COLUMNS: &str = "TO_CHAR(THREAD#), TO_CHAR(SEQUENCE#), TO_CHAR(FIRST_CHANGE#),
    TO_CHAR(NEXT_CHANGE#), TO_CHAR(ROUND((SYSDATE - FIRST_TIME) * 86400)),
    TO_CHAR(ROUND((SYSDATE - NEXT_TIME) * 86400))";
const ONLINE: &str = "ARCHIVED FROM V$LOG
    WHERE STATUS IN ('CURRENT', 'ACTIVE', 'INACTIVE') AND FIRST_CHANGE# > 0";
const ARCHIVED: &str = "TO_CHAR(RESETLOGS_ID), STATUS, DELETED, TO_CHAR(LENGTH(NAME))
    FROM V$ARCHIVED_LOG WHERE STANDBY_DEST = 'NO'";
/// A downstream capture process counts in another database's SCNs.
const OUTBOUND: &str = "SELECT o.SERVER_NAME, TO_CHAR(c.REQUIRED_CHECKPOINT_SCN),
    TO_CHAR(c.FIRST_SCN), c.STATUS, RAWTOHEX(p.PROCESSED_LOW_POSITION)
    FROM DBA_XSTREAM_OUTBOUND o JOIN DBA_CAPTURE c ON c.CAPTURE_NAME = o.CAPTURE_NAME
    LEFT JOIN DBA_XSTREAM_OUTBOUND_PROGRESS p ON p.SERVER_NAME = o.SERVER_NAME
    WHERE c.CAPTURE_TYPE = 'LOCAL'";

/// None at a value that is NULL or of another kind.
struct Cells(Row);

impl Cells {
    fn text(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    fn number<T: FromStr>(&self, index: usize) -> Option<T> {
        self.text(index)?.parse().ok()
    }

    fn log(&self, incarnation: u64, state: State, now: i64) -> Option<Log> {
        Some(Log {
            incarnation,
            thread: self.number(0)?,
            sequence: self.number(1)?,
            first: self.number(2)?,
            next: self.number(3).unwrap_or(u64::MAX),
            began: now - self.number::<i64>(4)?,
            ended: self.number::<i64>(5).map(|age| now - age),
            state,
        })
    }

    fn thread(&self) -> Option<Thread> {
        let ended_at = match (self.text(3)?, self.text(4)?) {
            ("OPEN", _) => None,
            (_, "DISABLED") => Some(self.number(6)?),
            _ => Some(self.number(5)?),
        };
        let (number, sequence) = (self.number(0)?, self.number(1)?);
        Some(Thread { number, sequence, enabled_at: self.number(2).unwrap_or(0), ended_at })
    }

    fn outbound(&self) -> Option<Outbound> {
        Some(Outbound {
            // A capture process that has taken no checkpoint yet starts at its first SCN.
            required_scn: self.number::<u64>(1).max(self.number(2))?,
            is_capturing: self.text(3)? == "ENABLED",
            processed: hex::decode(self.text(4).unwrap_or_default()).ok()?,
        })
    }
}

/// A row that is left out could look like a hole, so one that cannot be read fails all.
fn all<T>(session: &Session, sql: &str, parse: impl Fn(Cells) -> Option<T>) -> Result<Vec<T>> {
    let rows = session.rows(sql)?.into_iter().map(Cells);
    rows.map(parse).collect::<Option<_>>().ok_or_else(incomplete)
}

fn incomplete() -> Error {
    let message = "A view of the redo lacks a row or a value that Oracle documents";
    Error::refused("RedoNotVisible", message, "Connect to the root container of an open database")
}

/// A log goes from current to online to archived. Read in that order, none slips between two views.
pub fn read(session: &Session, outbound_server: Option<&str>, now: i64) -> Result<Views> {
    let database = all(session, DATABASE, |row| {
        Some(Views {
            dbid: row.number(0)?,
            current_scn: row.number(1).filter(|&scn| scn > 0)?,
            is_primary: row.text(2)? != "PHYSICAL STANDBY",
            archives: row.text(3)? != "NOARCHIVELOG",
            now,
            ..Views::default()
        })
    });
    let mut views = database?.pop().ok_or_else(incomplete)?;
    views.incarnations = all(session, INCARNATIONS, |row| {
        Some(Incarnation {
            number: row.number(0)?,
            prior: row.number(1).unwrap_or(0),
            id: row.number(2)?,
            first_scn: row.number(3)?,
            is_current: row.text(4)? == "CURRENT",
        })
    })?;
    let current = views.incarnations.iter().find(|it| it.is_current).ok_or_else(incomplete)?.id;
    views.threads = all(session, THREADS, |row| row.thread())?;
    views.logs = all(session, &format!("SELECT {LOG_COLUMNS}, {ONLINE}"), |row| {
        let state = if row.text(6)? == "YES" { State::Readable } else { State::OnlineOnly };
        row.log(current, state, now)
    })?;
    views.logs.extend(all(session, &format!("SELECT {LOG_COLUMNS}, {ARCHIVED}"), |row| {
        let state = State::of_archive(row.text(7)?, row.text(8)?, row.text(9).is_some());
        row.log(row.number(6)?, state, now)
    })?);
    views.pdb_resetlogs_scn = match all(session, PDB_RESETLOGS, |row| Some(row.number(0))) {
        // The grant is optional, and Oracle 11 has no such view.
        Err(error) if error.class == Class::Refused => None,
        rows => Some(rows?.pop().flatten().unwrap_or(0)),
    };
    // After the logs: a checkpoint that is read earlier may have moved on, and its log be purged.
    if let Some(name) = outbound_server {
        let named = all(session, OUTBOUND, |row| match row.text(0)?.eq_ignore_ascii_case(name) {
            true => row.outbound().map(Some),
            false => Some(None),
        });
        views.outbound = named?.into_iter().flatten().next();
    }
    Ok(views)
}

/// Each view that the user may not read.
pub fn hidden(session: &Session, with_xstream: bool) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for view in REDO_VIEWS.iter().chain(XSTREAM_VIEWS.iter().filter(|_| with_xstream)) {
        match session.rows(&format!("SELECT 'x' FROM {view} WHERE 1 = 0")) {
            Err(error) if error.reason == PERMISSION_DENIED => findings.push(Finding::error(
                PERMISSION_DENIED,
                format!("The user may not read {view}"),
                format!("As SYS, GRANT SELECT ON {} to the user", view.replace("V$", "V_$")),
            )),
            answer => drop(answer?),
        }
    }
    Ok(findings)
}
