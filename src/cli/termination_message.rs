//! Fits a Job's outcome into its pod's termination message. The pod's log has the whole outcome.
//!
//! Only text for people is truncated. The offsets here are such text: the sink has the real ones.

use serde_json::json;

use crate::api::pod::{Done, Outcome};
use crate::error::Error;

/// The kubelet cuts a longer message short.
const TERMINATION_BYTES: usize = 4096;
const MIN_TEXT_CHARS: usize = 80;
/// Lists are cut to this length before any text is truncated.
const MIN_LIST_ITEMS: usize = 5;

/// Leaves out detail until the outcome fits.
pub fn fitted(mut outcome: Outcome) -> String {
    loop {
        let json = json!(outcome).to_string();
        if json.len() <= TERMINATION_BYTES {
            return json;
        }
        let has_shrunk = shorten_lists(&mut outcome, MIN_LIST_ITEMS)
            || truncate_longest_text(&mut outcome)
            || shorten_lists(&mut outcome, 1);
        if !has_shrunk {
            let message = "The Job's result does not fit a termination message";
            outcome = Err(Error::refused("ResultTooLarge", message, "Its pod's log has it"));
        }
    }
}

/// Returns whether a list got shorter.
fn shorten_lists(outcome: &mut Outcome, min_items: usize) -> bool {
    let shorten_texts = |texts: &mut Vec<String>| {
        let is_shortened = shorten_list(texts, min_items);
        if let Some(last) = texts.last_mut().filter(|_| is_shortened) {
            *last = "… and more, in the Job's log".to_owned();
        }
        is_shortened
    };
    match outcome {
        Ok(Done::Planned(plan)) => {
            shorten_list(&mut plan.tables, min_items)
                || shorten_texts(&mut plan.views)
                || shorten_texts(&mut plan.warnings)
        }
        Ok(Done::Probed(probe)) => shorten_texts(&mut probe.warnings),
        // A partial list would get a plan that misses tables. With none, the plan covers all.
        Ok(Done::Verified { tables, .. }) => !std::mem::take(tables).is_empty(),
        _ => false,
    }
}

fn shorten_list<T>(items: &mut Vec<T>, min_items: usize) -> bool {
    let length = items.len();
    items.truncate((length * 9 / 10).max(min_items));
    items.len() < length
}

/// Returns whether a text got shorter.
fn truncate_longest_text(outcome: &mut Outcome) -> bool {
    let longest = list_texts(outcome).into_iter().max_by_key(|text| text.chars().count());
    longest.is_some_and(|text| {
        let max_chars = (text.chars().count() * 3 / 4).max(MIN_TEXT_CHARS);
        truncate_text(text, max_chars)
    })
}

/// A set of GTIDs can be of any length, and so can each message that quotes an offset.
fn list_texts(outcome: &mut Outcome) -> Vec<&mut String> {
    match outcome {
        Ok(Done::Planned(plan)) => (plan.warnings.iter_mut())
            .chain(&mut plan.views)
            .chain(plan.gap.iter_mut().map(|gap| &mut gap.message))
            .chain(plan.tables.iter_mut().map(|table| &mut table.name))
            .collect(),
        Ok(Done::Probed(probe)) => [&mut probe.message, &mut probe.next_step]
            .into_iter()
            .chain(&mut probe.accepted_loss)
            .chain(&mut probe.gave_up)
            .chain(&mut probe.committed_offset)
            .chain(&mut probe.min_available_offset)
            .chain(&mut probe.high_watermark)
            .chain(&mut probe.warnings)
            .chain(probe.gap.iter_mut().map(|gap| &mut gap.message))
            .collect(),
        Ok(Done::Executed(execution)) => vec![&mut execution.anchor],
        Ok(Done::Promoted(promotion)) => {
            promotion.from.iter_mut().chain([&mut promotion.to]).collect()
        }
        Ok(
            Done::Staged(_)
            | Done::Cancelled
            | Done::CleanedUp
            | Done::Verified { .. }
            | Done::Inspected { .. },
        ) => Vec::new(),
        Err(error) => vec![&mut error.message, &mut error.remedy],
    }
}

fn truncate_text(text: &mut String, max_chars: usize) -> bool {
    let is_too_long = text.chars().count() > max_chars;
    if is_too_long {
        *text = text.chars().take(max_chars - 1).chain(['…']).collect();
    }
    is_too_long
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::pod::{ExecutionResult, Level, PromotionResult};
    use crate::retention::Verdict;

    #[test]
    fn long_gtid_sets_are_cut_and_the_verdict_and_its_memory_stay() {
        let servers = (0..300).map(|it| format!("{it:08x}-099e-11f2-af34-02fc00000001:1-9000"));
        let (set, memory) = (Vec::from_iter(servers).join(","), "m".repeat(1500));
        let verdict = Verdict {
            committed_offset: Some(set.clone()),
            min_available_offset: Some(set.clone()),
            high_watermark: Some(set.clone()),
            ..Verdict::new(Level::GapDetected, "OffsetBelowFloor", &set, "Resync")
        };
        let json = fitted(Ok(Done::Probed(verdict.into_result(Some(memory.clone())))));
        assert!(json.len() <= TERMINATION_BYTES);
        let Ok(Done::Probed(probe)): Outcome = serde_json::from_str(&json).unwrap() else {
            panic!("{json}")
        };
        assert_eq!((probe.level, &*probe.reason), (Level::GapDetected, "OffsetBelowFloor"));
        assert_eq!((&*probe.next_step, probe.memory), ("Resync", Some(memory)));
        for offset in [probe.committed_offset, probe.min_available_offset, probe.high_watermark] {
            let start = offset.as_deref().and_then(|it| it.strip_suffix('…')).unwrap();
            assert!(start.len() > 100 && set.starts_with(start));
        }
    }

    fn build_gtid_set() -> String {
        let servers = (0..300).map(|index| format!("{index:08x}-099e-11f2-af34-02fc00000001:1-9"));
        Vec::from_iter(servers).join(",")
    }

    fn round_trip(done: Done) -> Done {
        let json = fitted(Ok(done));
        assert!(json.len() <= TERMINATION_BYTES);
        serde_json::from_str::<Outcome>(&json).unwrap().unwrap()
    }

    fn assert_truncated(text: &str, original: &str) {
        let prefix = text.strip_suffix('…').unwrap();
        assert!(prefix.len() > 40 && original.starts_with(prefix));
    }

    #[test]
    fn long_offsets_of_an_execution_and_a_promotion_are_truncated() {
        let set = build_gtid_set();
        let execution = ExecutionResult { upserts: 4, deletes: 2, anchor: set.clone() };
        let Done::Executed(execution) = round_trip(Done::Executed(execution)) else { panic!() };
        assert_eq!((execution.upserts, execution.deletes), (4, 2));
        assert_truncated(&execution.anchor, &set);

        let promotion = PromotionResult { from: Some(set.clone()), to: set.clone() };
        let Done::Promoted(promotion) = round_trip(Done::Promoted(promotion)) else { panic!() };
        assert_truncated(&promotion.from.unwrap(), &set);
        assert_truncated(&promotion.to, &set);
    }

    #[test]
    fn a_plan_with_long_names_and_offsets_keeps_what_an_approval_needs() {
        let set = build_gtid_set();
        let ticket = format!("0123456789abcdef.1.1.{}.0.3600.3600.1800000000.", "ff".repeat(125));
        let counts = json!({"missingInTarget": 1, "extraInTarget": 0, "valueMismatch": 0});
        let mut table = counts.clone();
        table["name"] = "表".repeat(512).into();
        let plan = json!({
            "digest": "7f3a9c01d2b4e8aa", "ticket": ticket, "tableCount": 1000, "totals": counts,
            "gap": {"id": "aaaa", "reason": "BinlogPurged", "message": set, "wholeStream": true},
            "tables": vec![table; 20], "bounds": {"maxUpserts": 1, "maxDeletes": 1},
            "views": vec![&set; 10], "warnings": vec![&set; 10],
        });
        let plan = Done::Planned(serde_json::from_value(plan).unwrap());
        let Done::Planned(plan) = round_trip(plan) else { panic!() };
        assert_eq!((&*plan.digest, plan.ticket), ("7f3a9c01d2b4e8aa", ticket));
        assert_truncated(&plan.gap.unwrap().message, &set);
    }

    #[test]
    fn a_probe_with_many_warnings_keeps_its_verdict() {
        let verdict = Verdict::new(Level::GapDetected, "BinlogPurged", build_gtid_set(), "Resync");
        let mut probe = verdict.into_result(None);
        probe.warnings = vec!["A table has no index on its key".to_owned(); 1000];
        let Done::Probed(probe) = round_trip(Done::Probed(probe)) else { panic!() };
        assert_eq!(probe.level, Level::GapDetected);
        assert!(probe.warnings.last().unwrap().contains("and more"));
    }
}
