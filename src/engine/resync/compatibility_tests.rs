//! The files in state/format-1/resync were written by the first release. Never edit them.

use std::sync::Arc;

use serde_json::Value;

use super::{Plan, Ticket};
use crate::api::pod::{Done, Outcome};
use crate::model::Table;
use crate::state::{State, decode};

const PLAN: &str = include_str!("../../state/format-1/resync/plan.json");
const PLAN_RESULT: &str = include_str!("../../state/format-1/resync/plan-result.json");
const STATE_AT_PLAN: &str = include_str!("../../state/format-1/resync/state-at-plan.json");
const STATE_IN_EXECUTION: &str =
    include_str!("../../state/format-1/resync/state-in-execution.json");

/// As an execution computes it, for a stream whose slot is gone.
fn compute_digest(ticket: &Ticket, stream: &str) -> String {
    let state: State = decode(STATE_AT_PLAN).unwrap();
    let tables: Vec<_> = (state.tables.iter())
        .map(|(name, table)| {
            Arc::new(Table {
                name: name.clone(),
                target: Some(table.target.clone()),
                shape: table.shape.clone(),
                ..crate::model::sample::table(&[])
            })
        })
        .collect();
    let log = (&state.keeper, (Vec::from_iter(state.tables.keys()), true));
    let get_target_name = |table: &Table| Ok(table.target.clone().unwrap());
    ticket.digest_of(stream, Some(&state), &state.source, &tables, get_target_name, log).unwrap()
}

#[test]
fn a_released_plan_file_and_job_result_keep_their_digests() {
    let plan: Plan = serde_json::from_str(PLAN).unwrap();
    let written = serde_json::to_value(&plan).unwrap();
    for (name, value) in PLAN.parse::<Value>().unwrap().as_object().unwrap() {
        assert_eq!(&written[name], value, "{name}");
    }
    assert_eq!(compute_digest(&plan.as_reviewed(), &plan.stream), plan.digest);

    let Ok(Done::Planned(result)): Outcome = serde_json::from_str(PLAN_RESULT).unwrap() else {
        panic!("it is the result of a plan")
    };
    let ticket = Ticket::parse(&result.ticket).unwrap();
    assert_eq!(compute_digest(&ticket, &plan.stream), result.digest);
}

#[test]
fn a_released_plan_in_execution_keeps_its_counts_and_fixed_bounds() {
    let plan: Plan = serde_json::from_str(PLAN).unwrap();
    let resync = decode::<State>(STATE_IN_EXECUTION).unwrap().resync.unwrap();
    assert_eq!((&resync.digest, resync.compute_current_bounds()), (&plan.digest, plan.bounds));
    assert_eq!((resync.upserts, resync.deletes, resync.verified), (2, 10, false));
}
