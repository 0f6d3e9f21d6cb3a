use super::*;
use crate::api::stream::Verify;

fn verifying() -> World {
    let mut world = World::streaming();
    let worker = world.worker_uid();
    world.edit(|spec| spec.verify = Some(Verify { interval: Duration::from_hours(1).into() }));
    world.finish("probe", healthy());
    assert_eq!(world.worker_uid(), worker);
    world
}

pub(super) fn verified(drifted_rows: u64) -> Outcome {
    let tables = Vec::from_iter((drifted_rows > 0).then(|| "public.orders".to_owned()));
    Ok(Done::Verified { drifted_rows, unverified_rows: 0, tables })
}

#[test]
fn drift_gets_one_plan_and_is_looked_for_again_after_it() {
    let mut world = verifying();
    world.finish("verify", verified(3));
    world.finish("plan", planned(None));
    world.wait(3600);
    world.finish("verify", verified(4));
    assert_eq!(world.condition("TargetVerified"), ("False", "DriftDetected"));
    assert_eq!((world.state(), world.phases()), (State::Streaming, vec![Phase::AwaitingApproval]));
    assert_eq!(world.observed.plans[0].spec.tables, ["public.orders"]);

    world.approve(DIGEST);
    world.finish("execute", executed());
    world.finish("promote", promoted());
    world.worker_says(WorkerState::Streaming, None);
    world.finish("verify", verified(0));
    assert_eq!(world.condition("TargetVerified"), ("True", "Verified"));
    assert_eq!((world.count("DriftDetected"), world.jobs("verify").len()), (1, 1));
}

#[test]
fn a_failed_comparison_proves_nothing_and_a_clean_one_ends_the_plan() {
    let mut world = verifying();
    world.finish("verify", unreachable());
    assert_eq!(
        (world.condition("TargetVerified"), world.phases()),
        (("Unknown", "Unreachable"), vec![])
    );
    world.wait(300);
    world.finish("verify", verified(3));
    world.wait(3600);
    world.finish("verify", unreachable());
    assert_eq!(world.condition("TargetVerified").0, "False");
    world.wait(300);
    world.finish("verify", verified(0));
    assert_eq!(world.plan_condition("Ready"), ("False", "DriftGone"));

    world.edit(|spec| spec.verify = None);
    assert!(conditions::find(&world.status().conditions, "TargetVerified").is_none());
}

#[test]
fn a_suspended_stream_is_not_compared() {
    let mut world = verifying();
    assert!(world.runs("verify"));
    world.edit(|spec| spec.suspend = true);
    assert!(!world.runs("verify"));
}
