//! Collects the evidence that this process's sink is the one that the source's slot is bound to.

use super::Pipeline;
use crate::config::{Side, SinkConfig};
use crate::endpoint::Endpoint;
use crate::names::fingerprint;
use crate::retention::History;
use crate::sink::Sink;
use crate::source::{CheckpointStatus, SinkEvidence, SinkIdentity};
use crate::state::State;

/// The URL parameters that select a server or a database.
const ADDRESS_PARAMETERS: [&str; 5] = ["host", "hostaddr", "port", "dbname", "database"];

impl Pipeline {
    pub(super) fn identify_sink(&self, sink: &dyn Sink, state: Option<&State>) -> SinkIdentity {
        SinkIdentity {
            state_id: state.map(|state| state.id.clone()),
            address: self.hash_sink_address(),
            database: sink.identity().map(str::to_owned),
        }
    }

    /// `history` must have been read before `state`, or a running stream would seem to be behind.
    pub(super) fn collect_sink_evidence(
        &self,
        sink: &dyn Sink,
        history: &History,
        state: Option<&State>,
    ) -> SinkEvidence {
        let checkpoint = match state.filter(|state| state.source == history.identity) {
            None => CheckpointStatus::Missing,
            Some(state) if is_behind_floor(state, history) => CheckpointStatus::Behind,
            Some(_) => CheckpointStatus::Current,
        };
        SinkEvidence { identity: self.identify_sink(sink, state), checkpoint }
    }

    pub(super) fn collect_unreachable_sink_evidence(&self) -> SinkEvidence {
        SinkEvidence {
            identity: SinkIdentity { address: self.hash_sink_address(), ..SinkIdentity::default() },
            checkpoint: CheckpointStatus::Unknown,
        }
    }

    fn hash_sink_address(&self) -> Option<String> {
        let (connection, prefix) = match self.config.sink.as_ref()? {
            SinkConfig::ClickHouse { connection, .. } | SinkConfig::Postgres { connection } => {
                (connection, "")
            }
            SinkConfig::Redis { connection, prefix } => (connection, prefix.as_str()),
        };
        let endpoint = Endpoint::from_environment(Side::Sink, connection).ok()?;
        Some(fingerprint(&format!("{} {prefix}", extract_address(&endpoint.url))))
    }
}

fn is_behind_floor(state: &State, history: &History) -> bool {
    let positions = state.tables.values().filter_map(|table| table.position.as_ref());
    let anchor = state.resync.as_ref().map(|resync| &resync.anchor);
    let latest = positions.chain(anchor).map(|position| position.order).max();
    latest.zip(history.floor.position()).is_some_and(|(latest, floor)| latest < floor.order)
}

/// Omits what can change while the database stays the same: the scheme, credentials and options.
fn extract_address(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // A password may contain a question mark, and a parameter an at sign.
    let authority_length = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..authority_length].rfind('@').or(rest.find('@')).map_or(0, |at| at + 1);
    let rest = &rest[host_start..];
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_address = |parameter: &&str| {
        parameter.split_once('=').is_some_and(|(name, _)| ADDRESS_PARAMETERS.contains(&name))
    };
    let parameters: Vec<_> = query.split('&').filter(is_address).collect();
    format!("{}?{}", location.trim_end_matches('/'), parameters.join("&"))
}
