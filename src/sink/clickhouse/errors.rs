//! ClickHouse's errors as Tidemark's. None quotes a row.

use http::StatusCode;

use super::ddl::{parse_identifier, split_top_level};
use crate::config::Side;
use crate::endpoint::unreachable;
use crate::error::Error;
use crate::sink::fenced;

pub const QUERY_ID_IN_USE: u32 = 216;
pub const EARLIER_WRITE_LACKS_QUORUM: u32 = 286;
pub const REPLICA_IS_BEHIND: u32 = 289;
const THROW_IF: u32 = 395;
const SETTING_CONSTRAINT: u32 = 452;
const VIOLATED_CONSTRAINT: u32 = 469;
pub const REQUEST_REJECTED: &str = "RequestRejected";
/// Tells the check of the fence from a `throwIf` in someone's view.
pub const FENCE_MESSAGE: &str = "Tidemark has a newer writer";

/// A row that a CHECK constraint turned down.
pub struct Violation {
    pub constraint: String,
    /// In the insert, from 0.
    pub row: usize,
    /// The first that the constraint reads.
    pub column: Option<String>,
}

impl Violation {
    pub fn of(error: &clickhouse::error::Error) -> Option<Self> {
        let clickhouse::error::Error::BadResponse(text) = error else { return None };
        let between = |start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0);
        code(error).filter(|&code| code == VIOLATED_CONSTRAINT)?;
        Some(Self {
            constraint: between("Constraint ", " for table ")?.to_owned(),
            row: between(" is violated at row ", ".")?.parse::<usize>().ok()?.checked_sub(1)?,
            column: between("Column values: ", " = ").map(|name| name.trim_matches('`').to_owned()),
        })
    }
}

pub fn garbled() -> Error {
    Error::transient(
        "UnexpectedAnswer",
        "The sink's answer cannot be decoded; the URL must lead to ClickHouse's HTTP port",
    )
}

pub fn code(error: &clickhouse::error::Error) -> Option<u32> {
    let clickhouse::error::Error::BadResponse(text) = error else { return None };
    text.split_once("Code: ")?
        .1
        .split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// The materialized view that an insert's error came from.
pub fn find_failed_view(text: &str) -> Option<&str> {
    let (_, rest) = text.rsplit_once("while pushing to view ")?;
    let name = split_top_level(rest, ' ')[0].trim_end_matches(['.', ':']);
    // A row value can look like that phrase, so only a qualified name is returned.
    let parts = split_top_level(name, '.');
    let is_name = parts.len() == 2 && parts.iter().all(|part| parse_identifier(part).is_some());
    Some(if is_name { name } else { "(unknown)" })
}

/// The status of a proxy's response that no retry cures. The client exposes only the body, or the
/// status line if there is no body.
fn find_permanent_status(text: &str) -> Option<StatusCode> {
    const TRANSIENT_STATUSES: [u16; 6] = [408, 409, 421, 423, 425, 429];
    let text = text.to_lowercase();
    let numbers = text.split(|character: char| !character.is_ascii_alphanumeric());
    let mut statuses: Vec<_> = numbers.filter_map(|number| number.parse().ok()).collect();
    statuses.extend(text.contains("too large").then_some(StatusCode::PAYLOAD_TOO_LARGE));
    let named = (400..=511).filter_map(|number| StatusCode::from_u16(number).ok());
    statuses.extend(named.filter(|status| {
        status.canonical_reason().is_some_and(|reason| text.contains(&reason.to_lowercase()))
    }));
    statuses.retain(|status| status.as_u16() >= 400 && status.canonical_reason().is_some());
    let is_transient = |status: &StatusCode| {
        status.is_server_error() || TRANSIENT_STATUSES.contains(&status.as_u16())
    };
    if statuses.iter().any(is_transient) { None } else { statuses.first().copied() }
}

fn classify_proxy_response(text: &str) -> Error {
    let Some(status) = find_permanent_status(text) else {
        return Error::transient(
            "ServerError",
            "The sink's answer is not ClickHouse's; a proxy may be failing, or the port is not its HTTP port",
        );
    };
    let remedy = match status.as_u16() {
        413 => "Remove the proxy's limit on request bodies: `client_max_body_size 0;` in nginx",
        414 | 431 => "Let the proxy take a request line and headers of 8 KiB, or shorten the URL",
        401 | 403 | 407 => "Let the proxy forward POST requests with ClickHouse's own credentials",
        _ => "Check the URL's scheme, host and port: it must lead to ClickHouse's HTTP interface",
    };
    let message = format!("The sink's proxy rejected a request with HTTP status {status}");
    Error::refused(REQUEST_REJECTED, message, remedy)
}

/// Unless `quotable`, the server's message may quote a row, and only the error's name is kept.
pub fn classify(error: &clickhouse::error::Error, quotable: bool) -> Error {
    let text = match error {
        clickhouse::error::Error::BadResponse(text) => text,
        clickhouse::error::Error::Network(cause) => return unreachable(Side::Sink, &**cause),
        clickhouse::error::Error::InvalidParams(_) => {
            return Error::refused(
                REQUEST_REJECTED,
                "The sink's URL or credentials cannot be sent in an HTTP request",
                "Shorten the URL, and remove control characters from the user name and password",
            );
        }
        other => return unreachable(Side::Sink, other),
    };
    let Some(code) = code(error) else { return classify_proxy_response(text) };
    let is_name = |part: &&str| {
        part.len() > 3 && part.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let name = text.rsplit(['(', ')']).find(is_name).unwrap_or("error");
    let mut said = match quotable || code == 497 {
        true => format!(
            "The sink said: {}",
            text.lines().next().unwrap_or_default().chars().take(400).collect::<String>()
        ),
        false => format!("The sink said: {name} (code {code})"),
    };
    if let Some(view) = find_failed_view(text) {
        said +=
            &format!(" in the materialized view {view}, which may lack the rows of this insert");
    }
    match code {
        THROW_IF if text.contains(&format!("Exception: {FENCE_MESSAGE}")) => fenced(),
        192..=194 | 516 => Error::refused(
            "LoginFailed",
            format!("The sink refused the login (code {code})"),
            "Check the user name and password",
        ),
        164 | 497 => Error::refused(
            "PermissionDenied",
            said,
            "`tidemark preflight` lists the rights to grant",
        ),
        SETTING_CONSTRAINT => Error::refused(
            "SinkSettingLocked",
            said,
            "Remove that setting's constraint from the profile of the sink's user, or connect as another user",
        ),
        // A table or database that has just gone, which the next attempt sees for what it is.
        60 | 81 => Error::transient("ServerError", said).with_retry_limit(),
        // Load and lost connections.
        3
        | 24
        | 32
        | 33
        | 159
        | 202
        | 209
        | 210
        | 216
        | 236
        | 241..=243
        | 252
        | 285
        | 286
        | 279
        | 289
        | 319
        | 394
        | 425
        | 439
        | 999
        | 1000 => Error::transient("ServerError", said),
        _ => Error::refused("ServerError", said, "The server's own log has the details"),
    }
}
