//! Plan, execute, promote.
//!
//! The anchor is taken before any row is read, so every row read is at least as new as it. A target
//! repaired from those rows, with the log from the anchor laid over it, equals the source. Until the
//! promotion says so, no table's position moves, and tables that had a gap stay marked stale.

mod accept;
#[cfg(test)]
mod compatibility_tests;
mod execute;
mod export;
mod finish;
mod headroom;
mod json_rows;
mod json_wrapper;
mod plan;
mod repair;
mod sample;

pub use accept::Settlement;
pub(super) use accept::{open_losses, settle_losses};
pub use execute::{Execution, STAGE_COMPLETE};
pub use export::Export;
pub use plan::{Plan, PlanRequest, Ticket};
pub(super) use sample::{WriteSample, compare_and_sample};

use crate::api::pod::superseded;
use crate::error::Error;
use crate::state::LedgerEntry;

const PLAN_AGAIN: &str = "Make a new plan and approve that";

fn spent(entry: &LedgerEntry) -> Error {
    let message = format!(
        "The digest {} is spent: its plan ended at {:.0} ({})",
        entry.digest, entry.at, entry.outcome
    );
    Error::refused(
        superseded::DIGEST_SPENT,
        message,
        "Make a new plan if the target still needs one",
    )
}

fn outdated(digest: &str) -> Error {
    let message = format!(
        "The plan {digest} no longer fits: its stream, source, tables or gap have changed since it was made, or it was edited"
    );
    Error::refused(superseded::PLAN_OUTDATED, message, PLAN_AGAIN)
}
