use super::*;

fn report_lag(world: &mut World, state: WorkerState, lag_seconds: u64) {
    world.worker_says(state, None);
    world.observed.report.as_mut().unwrap().lag_seconds = Some(lag_seconds);
    world.wait(10);
}

#[test]
fn a_worker_that_does_not_stream_still_gives_the_lag() {
    let mut world = World::streaming();
    for (state, lag_seconds) in [(WorkerState::Retrying, 40), (WorkerState::Stopped, 50)] {
        report_lag(&mut world, state, lag_seconds);
        assert_eq!(world.status().lag_seconds, Some(lag_seconds));
    }
}

#[test]
fn the_lag_rises_from_the_moment_of_a_suspension() {
    let mut world = World::streaming();
    report_lag(&mut world, WorkerState::Streaming, 0);
    world.wait(100);
    world.edit(|spec| spec.suspend = true);
    assert_eq!(world.status().lag_seconds, Some(0));
    for expected in [30, 60] {
        world.wait(30);
        assert_eq!(world.status().lag_seconds, Some(expected));
    }
}

#[test]
fn unverified_rows_leave_the_verification_unknown() {
    let mut world = World::streaming();
    world.annotate(crate::api::annotations::VERIFY_REQUESTED, "now");
    let result = Done::Verified { drifted_rows: 0, unverified_rows: 2, tables: Vec::new() };
    world.finish("verify", Ok(result));
    assert_eq!(world.condition("TargetVerified"), ("Unknown", "RowsUnverified"));
    assert_eq!(world.status().verification.as_ref().unwrap().unverified_rows, Some(2));
    assert_eq!(world.phases(), []);
}
