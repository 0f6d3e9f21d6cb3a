//! Offsets in JSON: Debezium's, alone or as Kafka Connect lists them, and MongoDB's own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Backend;
use super::offset::Reading;
use crate::api::pod::SNAPSHOT_UNFINISHED;
use crate::error::Error;

/// None: the JSON is no offset of the backend.
pub fn read(backend: Backend, json: &Value) -> Option<Reading> {
    match (json["offsets"].as_array().map(Vec::as_slice), json.get("offset")) {
        (Some([]), _) => return Some(Reading::unknown()),
        (Some([only]), _) => return read(backend, only),
        (Some(_), _) => {
            let message = "The connector has several offsets, and one floor cannot judge them all";
            let remedy = "Check each entry of `offsets` against its own database";
            return Some(Reading::doubtful(Error::refused("SeveralOffsets", message, remedy)));
        }
        (None, Some(inner)) => return Reading::of(backend, &inner.to_string()),
        (None, None) => {}
    }
    let json = unwrap_offset(json);
    if let Some(cause) = unfinished_snapshot(json) {
        return Some(Reading::doubtful(cause));
    }
    let field = |name: &str| text(&json[name]);
    let two = |from: &Value, [one, other]: [&str; 2]| {
        Some(format!("{}:{}", text(&from[one])?, text(&from[other])?))
    };
    let printed = match backend {
        Backend::Postgres => vec![field("lsn_commit").or(field("lsn")).map(postgres_lsn)],
        Backend::MssqlCdc => vec![json.get("commit_lsn").map(|it| text(it).unwrap_or_default())],
        Backend::Mysql => vec![field("gtids"), two(json, ["file", "pos"])],
        Backend::Mongodb => {
            let token = field("resume_token").map(token_data).or(field("_data"));
            // MongoDB's own connector stores the token's JSON as text.
            let token = token.or(field("_id").filter(|id| id.starts_with('{')));
            // Before any event, the increment is -1.
            let unset = (json["sec"] == 0).then(String::new);
            vec![
                token
                    .or(two(&json["$timestamp"], ["t", "i"]))
                    .or(unset)
                    .or(two(json, ["sec", "ord"])),
            ]
        }
        Backend::Oracle => {
            vec![field("lcr_position").or(restart_scn(json).map(|scn| scn.to_string()))]
        }
        Backend::MssqlChangeTracking | Backend::Spanner | Backend::Snowflake => Vec::new(),
    };
    let readings = printed.iter().flatten().map(|text| Reading::of(backend, text));
    let joined =
        |all: Reading, next: Reading| Reading { forms: [all.forms, next.forms].concat(), ..all };
    let reading = readings.collect::<Option<Vec<_>>>()?.into_iter().reduce(joined)?;
    Some(Reading { is_between_commits: false, ..reading })
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn unfinished_snapshot(json: &Value) -> Option<Error> {
    let message = "The offset is from the middle of a snapshot, and no place in the log";
    let remedy = "Check again once the connector has finished its snapshot";
    is_mid_snapshot(unwrap_offset(json))
        .then(|| Error::refused(SNAPSHOT_UNFINISHED, message, remedy))
}

fn is_mid_snapshot(json: &Value) -> bool {
    let flag = |name: &str| json[name].to_string().trim_matches('"').to_lowercase();
    // Debezium's MongoDB connector sets `initsync`. MongoDB's own connector sets `copy`.
    if flag("initsync") == "true" || flag("copy") == "true" {
        return true;
    }
    // An incremental snapshot runs beside streaming, so its offset is a place in the log.
    !["null", "false", "incremental"].contains(&flag("snapshot").as_str())
        && flag("snapshot_completed") != "true"
        && flag("last_snapshot_record") != "true"
}

/// The offset itself, without the wrappers of Kafka Connect's REST API and JSON converter.
pub fn unwrap_offset(json: &Value) -> &Value {
    let inner = match json["offsets"].as_array().map(Vec::as_slice) {
        Some([only]) => only,
        _ => json.get("offset").unwrap_or(&json["payload"]),
    };
    if inner.is_object() { unwrap_offset(inner) } else { json }
}

fn postgres_lsn(decimal: String) -> String {
    decimal.parse::<u64>().map_or(decimal, |lsn| format!("{:X}/{:X}", lsn >> 32, lsn as u32))
}

/// Newer releases store the whole token as BSON in base64. Its first field is the hexadecimal text.
fn token_data(token: String) -> String {
    let from_document = || {
        let document = BASE64_STANDARD.decode(&token).ok()?;
        let value = document.get(4..)?.strip_prefix(b"\x02_data\0")?.get(4..)?;
        String::from_utf8(value.split(|&byte| byte == 0).next()?.to_vec()).ok()
    };
    from_document().unwrap_or(token)
}

/// The oldest redo that an open transaction needs, which is not the last commit.
fn restart_scn(json: &Value) -> Option<u64> {
    let scn = |name: &str| text(&json[name])?.parse::<u64>().ok();
    let own = scn("scn")?;
    // The snapshot's open transactions stay in the offset for good, long after they were read.
    if scn("snapshot_scn").is_some_and(|snapshot| own > snapshot) {
        return Some(own);
    }
    let pending = json["snapshot_pending_tx"].as_str().unwrap_or_default().split_terminator(',');
    let mut pending = pending.map(|item| item.rsplit_once(':')?.1.parse::<u64>().ok());
    pending.try_fold(own, |lowest, scn| Some(lowest.min(scn?)))
}
