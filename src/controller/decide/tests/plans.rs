use super::*;
use crate::api::plan::Phase::*;
use crate::api::pod::superseded::BOUNDS_EXCEEDED;
use crate::api::stream::Promotion;

impl World {
    pub(super) fn write_plan(&mut self, name: &str) {
        let spec = json!({"streamRef": {"name": "orders"}, "tables": ["public.orders"]});
        self.add_plan(ResyncPlan::new(name, typed(spec)));
        self.settle();
    }

    pub(super) fn executing() -> Self {
        let mut world = Self::with_plan();
        world.approve(DIGEST);
        world
    }
}

#[test]
fn a_gap_gets_one_plan_and_an_approved_plan_closes_it() {
    let mut world = World::with_plan();
    assert_eq!(world.condition("HistoryRetained"), ("False", "GapDetected"));
    assert_eq!(
        (world.condition("OffsetPromotion").0, world.condition("Stalled").0),
        ("False", "True")
    );
    world.edit(|spec| spec.suspend = false);
    world.worker_says(WorkerState::Stopped, Some("aaaa"));
    world.finish("probe", lost("aaaa"));
    assert_eq!((world.phases(), world.count("GapDetected")), (vec![AwaitingApproval], 1));
    assert_eq!(world.status().resync_plan, world.observed.plans[0].metadata.name);

    world.approve(DIGEST);
    assert_eq!((world.state(), world.runs(WORKER)), (State::Resyncing, false));
    world.finish("execute", executed());
    assert!(!world.runs(WORKER));
    world.finish("promote", promoted());
    world.worker_says(WorkerState::Streaming, None);
    world.finish("probe", healthy());
    assert_eq!((world.state(), world.phases()), (State::Streaming, vec![Completed]));
    assert_eq!(
        (world.condition("OffsetPromotion").0, &world.status().resync_plan),
        ("True", &None)
    );
    assert!(world.observed.plans[0].finalizers().is_empty());
}

#[test]
fn verification_shows_as_a_phase_of_the_same_job() {
    let mut world = World::executing();
    for _ in 0..2 {
        let job = world.observed.live_pods("execute").next().unwrap().uid();
        let verifying = WorkerStatus { state: WorkerState::Verifying, ..Default::default() };
        world.observed.report = Some(verifying);
        world.settle();
        assert_eq!(world.phases(), [Verifying]);
        assert_eq!(world.observed.live_pods("execute").next().unwrap().uid(), job);

        world.finish("execute", unreachable());
        assert_eq!(world.phases(), [Executing]);
        world.wait(60);
    }
}

#[test]
fn a_wrong_digest_does_nothing_and_says_so_each_time() {
    let mut world = World::with_plan();
    world.approve("0000");
    world.approve("1111");
    world.wait(60);
    assert_eq!(world.plan_condition("Approved"), ("False", "DigestMismatch"));
    assert_eq!((world.count("DigestMismatch"), world.phases()), (2, vec![AwaitingApproval]));
    assert!(world.jobs("execute").is_empty());
}

#[test]
fn execution_waits_until_the_workers_pod_is_gone() {
    let mut world = World::streaming();
    world.write_plan("repair");
    world.finish("plan", planned(None));
    world.observed.plans[0].spec.approval = Some(Approval { digest: DIGEST.to_owned(), by: None });
    world.reconcile();
    world.observed.deployment.as_mut().unwrap().status = typed(json!({"replicas": 0}));
    let worker = world.observed.pods.iter_mut().find(|pod| task(*pod) == WORKER).unwrap();
    worker.metadata.deletion_timestamp = Some(Time(world.observed.now));
    world.reconcile();
    assert!(!world.runs("execute"));
    world.run_worker();
    world.reconcile();
    assert!(world.runs("execute"));
}

#[test]
fn a_probe_from_before_a_promotion_does_not_bring_the_gap_back() {
    let mut world = World::executing();
    world.finish("execute", executed());
    world.wait(300);
    let (jobs, pods) = (world.observed.jobs.clone(), world.observed.pods.clone());
    world.finish("promote", promoted());

    world.observed.jobs = jobs;
    world.observed.pods = pods;
    world.observed.pods.retain(|pod| task(pod) == "probe");
    world.finish("probe", lost("aaaa"));
    assert_eq!((world.state(), world.phases()), (State::Suspended, vec![Completed]));
}

#[test]
fn a_promotion_is_not_lost_between_the_two_status_writes() {
    let mut world = World::executing();
    world.finish("execute", executed());
    let before = world.observed.clone();
    world.finish("promote", promoted());
    let pods = world.observed.pods.clone();
    world.observed = Observed { stream: world.observed.stream.clone(), pods, ..before };
    world.observed.pods.retain(progress::has_ended);
    world.settle();
    assert_eq!((world.phases(), world.level()), (vec![Completed], Level::Unknown));
    assert_eq!(world.jobs("execute").len(), 1);
}

#[test]
fn a_plan_survives_an_edit_that_kept_its_gap_from_being_recorded() {
    let mut world = World::streaming();
    world.wait(300);
    let unrecorded = world.observed.stream.clone();
    world.finish("probe", lost("aaaa"));
    world.observed.stream = unrecorded;
    world.edit(|spec| spec.suspend = true);
    world.finish("probe", lost("aaaa"));
    assert_eq!(world.phases(), [Planning]);
}

#[test]
fn a_waiting_plan_is_superseded_when_its_gap_closes_or_changes() {
    let mut world = World::with_plan();
    world.wait(300);
    world.finish("probe", lost("bbbb"));
    world.wait(5);
    assert_eq!(world.phases(), [Superseded, Planning]);
    world.wait(300);
    world.finish("probe", healthy());
    assert_eq!((world.state(), world.phases()), (State::Suspended, vec![Superseded; 2]));
    world.approve(DIGEST);
    assert_eq!((world.plan_condition("Approved").1, world.runs("execute")), ("PlanEnded", false));
}

#[test]
fn manual_promotion_waits_with_the_worker_running() {
    let mut world = World::executing();
    world.edit(|spec| (spec.suspend, spec.resync.promotion) = (false, Promotion::Manual));
    world.finish("execute", executed());
    world.worker_says(WorkerState::Stopped, Some("bbbb"));
    assert_eq!(world.phases(), [AwaitingPromotion]);
    assert_eq!(world.condition("Stalled"), ("True", "AwaitingPromotion"));
    world.edit_plan(|plan| plan.spec.promote = true);
    world.finish("promote", promoted());
    assert_eq!(world.phases(), [Completed]);
}

#[test]
fn approved_plans_take_turns() {
    let mut world = World::streaming();
    for name in ["first", "second"] {
        world.write_plan(name);
        world.finish("plan", planned(None));
        world.approve(DIGEST);
    }
    assert_eq!(world.plan_condition("Ready"), ("False", "Queued"));
    world.finish("execute", executed());
    world.finish("promote", promoted());
    assert_eq!(world.phases(), [Completed, Executing]);
}

#[test]
fn a_transient_failure_is_retried_after_a_pause() {
    let mut world = World::executing();
    for pause in [5, 10, 20] {
        world.finish("execute", unreachable());
        world.wait(pause - 1);
        assert_eq!(
            (world.plan_condition("Ready").1, world.runs("execute")),
            ("Unreachable", false)
        );
        world.wait(1);
    }
    world.finish("execute", executed());
    assert_eq!((world.phases(), world.jobs("execute").len()), (vec![AwaitingPromotion], 1));
}

#[test]
fn a_plan_fails_only_once_it_is_cancelled_in_the_sink() {
    let mut world = World::executing();
    world.finish("execute", refused("RowRefused"));
    world.finish("cancel", unreachable());
    world.wait(5);
    assert_eq!(world.phases(), [Executing]);
    world.finish("cancel", Ok(Done::Cancelled));
    assert_eq!((world.phases(), world.plan_condition("Stalled").1), (vec![Failed], "RowRefused"));
}

#[test]
fn only_an_outage_is_retried_without_limit() {
    for (reason, is_cancelled) in [("Unreachable", false), ("UnexpectedAnswer", true)] {
        let mut world = World::executing();
        for _ in 0..6 {
            world.finish("execute", Err(Error::transient(reason, "It failed")));
            world.wait(300);
        }
        assert_eq!((world.runs("cancel"), world.runs("execute")), (is_cancelled, !is_cancelled));
    }
}

#[test]
fn superseded_plans_are_replaced_ever_more_slowly_and_pruned() {
    let mut world = World::with_plan();
    for pause in [5, 10, 20] {
        world.approve(DIGEST);
        world.finish("execute", refused(BOUNDS_EXCEEDED));
        world.finish("probe", lost("bbbb"));
        world.wait(pause - 1);
        assert!(world.phases().iter().all(|phase| *phase == Superseded));
        world.wait(1);
        world.finish("plan", planned(Some("bbbb")));
    }
    world.settings.options.plan_history = 2;
    world.settle();
    assert_eq!(world.phases(), [Superseded, Superseded, AwaitingApproval]);
}

#[test]
fn a_persons_plan_is_planned_again_past_a_bound_and_fails_on_a_refusal() {
    let mut world = World::streaming();
    world.write_plan("repair");
    world.finish("plan", planned(None));
    world.approve(DIGEST);
    world.finish("execute", refused(BOUNDS_EXCEEDED));
    let successor = &world.observed.plans[1].spec;
    assert_eq!(
        (&successor.tables[..], &successor.approval),
        (&["public.orders".into()][..], &None)
    );
    world.finish("plan", refused("UnknownTable"));
    world.wait(600);
    assert_eq!(world.phases(), [Superseded, Failed]);
}

#[test]
fn deleting_a_waiting_plan_brings_a_fresh_one() {
    let mut world = World::with_plan();
    let first = world.status().resync_plan.clone();
    world.delete_plan();
    assert_eq!((world.phases(), world.runs("cancel")), (vec![Planning], false));
    assert_ne!(world.status().resync_plan, first);
}

#[test]
fn deleting_an_executing_plan_cancels_it_first() {
    let mut world = World::executing();
    world.delete_plan();
    assert_eq!((world.phases(), world.runs("execute")), (vec![Executing], false));
    world.finish("cancel", Ok(Done::Cancelled));
    assert_eq!((world.state(), world.phases()), (State::GapDetected, vec![]));
    world.finish("probe", lost("bbbb"));
    assert_eq!(world.phases(), [Planning]);
}

#[test]
fn a_cancellation_holds_a_deletion_up_for_a_limited_time() {
    let mut world = World::executing();
    world.delete_stream();
    world.wait(299);
    assert!(world.runs("cancel") && !world.observed.stream.finalizers().is_empty());
    world.wait(1);
    assert!(world.observed.stream.finalizers().is_empty());
    assert!(world.observed.plans[0].finalizers().is_empty() && world.count("CancelAbandoned") > 0);
}

#[test]
fn a_job_keeps_its_assignment_unless_it_cannot_start() {
    let mut world = World::executing();
    let uid = |world: &World| world.jobs("execute")[0].uid();
    let first = uid(&world);
    world.edit(|spec| spec.resync.headroom_rows = Some(5));
    assert_eq!(uid(&world), first);
    world.set_container_state("execute", json!({"waiting": {"reason": "ErrImagePull"}}));
    assert_ne!(uid(&world), first);
}

#[test]
fn a_plan_whose_stream_is_gone_lets_go() {
    let world = World::executing();
    let update = super::super::orphan(&world.observed.plans[0], world.observed.now);
    assert_eq!((update.object.phase(), update.finalizer), (Failed, false));
}
