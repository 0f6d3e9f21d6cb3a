//! A change of headroom, the Events of a superseded plan, and what an upgrade must leave alone.

use super::*;
use crate::api::plan::Phase::*;
use crate::api::pod::superseded::BOUNDS_EXCEEDED;
use crate::controller::decide;

/// The termination message of a plan Job of the first release.
const RELEASED_PLAN_RESULT: &str = include_str!("../../../state/format-1/resync/plan-result.json");

fn build_plan_outcome(gap_id: Option<&str>, headroom: &str) -> Outcome {
    let Ok(Done::Planned(result)) = planned(gap_id) else { unreachable!() };
    let ticket = "nonce.1.1.01.0".to_owned();
    Ok(Done::Planned(PlanResult { headroom: Some(headroom.to_owned()), ticket, ..result }))
}

#[test]
fn a_change_of_headroom_replaces_the_plan_for_a_gap_at_once() {
    let mut world = World::with_plan();
    world.observed.stream.spec.resync.headroom_rows = Some(5);
    let notices = decide::stream(&world.observed, &world.settings).stream.notices;
    let event = notices.iter().find(|notice| notice.cause.reason == "ResyncPlanSuperseded");
    let expected = "(HeadroomChanged): spec.resync.headroomRows changed from unset to 5";
    assert!(event.unwrap().cause.message.contains(expected));

    world.settle();
    assert_eq!(world.phases(), [Superseded, Planning]);
    world.finish("plan", build_plan_outcome(Some("aaaa"), "5"));
    world.wait(8 * 3600);
    assert_eq!(world.phases(), [Superseded, AwaitingApproval]);
    assert_eq!(world.count("ResyncPlanSuperseded"), 1);
}

#[test]
fn a_change_of_headroom_during_planning_replaces_a_users_plan_with_its_spec() {
    let mut world = World::with_plan();
    world.delete_plan();
    world.finish("plan", build_plan_outcome(Some("aaaa"), "unset"));
    world.write_plan("mine");
    world.finish("plan", build_plan_outcome(Some("aaaa"), "unset"));
    world.edit(|spec| spec.resync.headroom_rows = Some(5));
    world.edit(|spec| spec.resync.headroom_rows = Some(6));
    world.finish("plan", build_plan_outcome(Some("aaaa"), "5"));
    world.wait(600);
    assert_eq!(world.phases(), [Superseded, Superseded, Superseded, Planning]);
    assert_eq!(world.observed.plans[3].spec.tables, ["public.orders"]);
}

#[test]
fn an_approved_plan_keeps_its_bounds_and_the_stream_says_why_it_ended() {
    let mut world = World::with_plan();
    world.edit_plan(|plan| plan.spec.suspend = true);
    world.approve(DIGEST);
    world.edit(|spec| spec.resync.headroom_rows = Some(5));
    assert_eq!(world.phases(), [AwaitingApproval]);
    world.edit_plan(|plan| plan.spec.suspend = false);
    world.finish("execute", refused(BOUNDS_EXCEEDED));
    assert_eq!(world.count("ResyncPlanSuperseded"), 1);
}

#[test]
fn a_plan_awaits_approval_for_eight_hours_of_probes() {
    let mut world = World::with_plan();
    for _ in 0..8 * 12 {
        world.wait(300);
        world.finish("probe", lost("aaaa"));
    }
    world.approve(DIGEST);
    world.finish("execute", executed());
    world.finish("promote", promoted());
    assert_eq!(world.phases(), [Completed]);
}

#[test]
fn an_upgrade_keeps_an_open_plan_and_ignores_the_stored_default_headroom() {
    let mut world = World::streaming();
    world.edit(|spec| spec.suspend = true);
    let outcome: Outcome = serde_json::from_str(RELEASED_PLAN_RESULT).unwrap();
    let Ok(Done::Planned(result)) = outcome.clone() else { panic!() };
    world.finish("probe", lost(&result.gap.unwrap().id));
    world.finish("plan", outcome);
    let status = world.observed.plans[0].status.as_mut().unwrap();
    status.headroom = None;
    status.bounds_summary = None;
    world.observed.stream.spec.resync.headroom_rows = Some(1000);
    world.observed.stream.status.as_mut().unwrap().defaulted_headroom = None;

    world.settle();
    assert_eq!(world.phases(), [AwaitingApproval]);
    let status = world.observed.plans[0].status.clone().unwrap();
    assert_eq!((status.digest, status.ticket), (Some(result.digest), Some(result.ticket)));
    assert_eq!(world.observed.stream.get_headroom_rows(), None);

    world.edit(|spec| spec.resync.headroom_rows = Some(5));
    assert_eq!(world.phases(), [Superseded, Planning]);
    world.edit(|spec| spec.resync.headroom_rows = Some(1000));
    assert_eq!(world.observed.stream.get_headroom_rows(), Some(1000));
}
