use super::*;
use crate::api::annotations;
use crate::api::pod::{Assignment, Task};
use crate::api::stream::{DeletionPolicy, Table};
use crate::controller::workloads;

#[test]
fn a_stream_is_ready_once_it_streams_and_a_probe_has_seen_it() {
    let mut world = World::new();
    world.finish("probe", probed(Level::Unknown, "NotStarted", None));
    world.worker_says(WorkerState::Copying, None);
    assert_eq!((world.state(), world.runs("probe")), (State::Copying, false));

    world.worker_says(WorkerState::Streaming, None);
    assert_eq!(world.condition("Ready").0, "False");
    world.finish("probe", healthy());
    assert_eq!(world.condition("Ready"), ("True", "Streaming"));
    assert_eq!(world.status().retention.as_ref().unwrap().time_to_loss, "1d1h");
    assert_eq!(world.events, ["Copying", "Streaming", "Healthy"]);
}

#[test]
fn a_quiet_stream_causes_no_write_and_a_busy_one_few() {
    let mut world = World::streaming();
    let before = world.version;
    world.wait(60);
    assert_eq!(world.version, before);

    for second in 0..10 {
        world.observed.report.as_mut().unwrap().committed_offset = Some(format!("0/{second}"));
        world.wait(1);
    }
    assert_eq!(world.version, before + 2);
}

#[test]
fn probes_go_on_while_suspended_and_the_latest_stays() {
    let mut world = World::streaming();
    world.edit(|spec| spec.suspend = true);
    assert_eq!((world.state(), world.runs(WORKER)), (State::Suspended, false));
    world.finish("probe", healthy());
    world.wait(149);
    assert!(!world.runs("probe"));
    world.wait(151);
    let second = world.observed.live_pods("probe").next().unwrap().name_any();
    world.finish("probe", healthy());
    assert_eq!(Vec::from_iter(world.jobs("probe").iter().map(|job| job.name_any())), [second]);
}

#[test]
fn probes_come_sooner_as_loss_nears() {
    for (left, interval) in [(90_000, 300), (1000, 100), (0, 15)] {
        let mut world = World::streaming();
        world.wait(300);
        let Ok(Done::Probed(result)) = healthy() else { unreachable!() };
        world.finish(
            "probe",
            Ok(Done::Probed(ProbeResult { time_to_loss_seconds: Some(left), ..result })),
        );
        world.wait(interval / 2 - 1);
        assert!(!world.runs("probe"));
        world.wait(interval - interval / 2 + 1);
        assert!(world.runs("probe"));
    }
}

#[test]
fn only_changes_that_concern_the_worker_restart_it() {
    let mut world = World::streaming();
    let first = world.worker_uid();
    world.edit(|spec| spec.retention.probe_interval = Duration::from_secs(7).into());
    assert_eq!((world.worker_uid(), world.runs("probe")), (first.clone(), true));
    world.edit(|spec| spec.tables[0].hold = true);
    assert_ne!(world.worker_uid(), first);
    assert_eq!(world.condition("Ready").0, "False");
}

#[test]
fn a_held_table_shows_as_stale_even_if_the_worker_cannot_be_asked() {
    let mut world = World::streaming();
    world.edit(|spec| spec.tables[0].hold = true);
    world.set_worker_ready(true);
    assert_eq!(world.status().held_tables, [world.observed.stream.spec.tables[0].name.clone()]);
    assert_eq!(world.condition("Ready"), ("True", "StreamingSomeTables"));
}

#[test]
fn unknown_neither_stops_a_stream_nor_clears_a_gap() {
    let mut world = World::streaming();
    world.wait(300);
    world.set_container_state("probe", json!({"terminated": {"exitCode": 137}}));
    assert_eq!(world.condition("HistoryRetained"), ("Unknown", "JobFailed"));
    assert_eq!((world.state(), world.phases()), (State::Streaming, vec![]));

    let mut world = World::with_plan();
    world.wait(300);
    world.finish("probe", probed(Level::Unknown, "Timeout", None));
    assert_eq!(
        (world.level(), world.phases()),
        (Level::GapDetected, vec![Phase::AwaitingApproval])
    );
}

#[test]
fn readiness_and_probes_are_enough_where_the_worker_cannot_be_asked() {
    let mut world = World::new();
    world.finish("probe", probed(Level::Unknown, "NotStarted", None));
    world.set_worker_ready(true);
    world.finish("probe", healthy());
    assert_eq!(world.state(), State::Streaming);
    world.set_worker_ready(false);
    world.finish("probe", lost("aaaa"));
    assert_eq!((world.state(), world.phases()), (State::GapDetected, vec![Phase::Planning]));
}

#[test]
fn a_worker_that_a_probe_contradicts_restarts_with_the_current_secret() {
    let mut world = World::streaming();
    let first = world.worker_uid();
    world.worker_says(WorkerState::Stopped, Some("aaaa"));
    world.finish("probe", healthy());
    assert_ne!(world.worker_uid(), first);
    assert_eq!(world.state(), State::GapDetected);

    world.worker_says(WorkerState::Streaming, None);
    world.finish("probe", healthy());
    assert_eq!((world.state(), world.phases()), (State::Streaming, vec![Phase::Superseded]));
}

#[test]
fn a_pod_that_cannot_start_shows_why() {
    for (waiting, reason) in
        [("CreateContainerConfigError", "SecretUnavailable"), ("ErrImagePull", "ImageUnavailable")]
    {
        let mut world = World::new();
        world.set_container_state(WORKER, json!({"waiting": {"reason": waiting}}));
        assert_eq!((world.condition("Stalled"), world.count(reason)), (("True", reason), 1));
    }
}

#[test]
fn a_spec_that_fits_no_variable_is_a_condition() {
    let mut world = World::streaming();
    let table = world.observed.stream.spec.tables[0].clone();
    let named = |length, n| Table { name: format!("{n:0length$}"), ..table.clone() };
    world.edit(|spec| spec.tables = (0..1000).map(|n| named(100, n)).collect());
    assert!(world.runs(WORKER));
    world.edit(|spec| spec.tables = (0..1000).map(|n| named(200, n)).collect());
    assert_eq!(world.condition("Stalled"), ("True", "SpecTooLarge"));
    assert!(!world.runs(WORKER) && !world.runs("probe"));
}

#[test]
fn an_assignment_survives_the_kubelet_and_names_fit() {
    let World { observed: Observed { mut stream, .. }, settings, .. } = World::new();
    stream.metadata.name = Some("n".repeat(253));
    stream.spec.tables[0].name = "$(TIDEMARK_SOURCE_URL)$$".to_owned();
    stream.annotations_mut().insert(annotations::TAKE_OVER.to_owned(), "true".to_owned());
    let name = names::job(&stream, "cleanup", "");
    let job = workloads::job(&stream, &settings, &name, &Task::Cleanup);
    assert!(name.len() <= 63 && job.labels().values().all(|value| value.len() <= 63));

    let pod = json!(job)["spec"]["template"]["spec"].take();
    let value = pod["containers"][0]["env"][0]["value"].as_str().unwrap();
    assert!(!value.replace("$$", "").contains('$'));
    let assignment: Assignment = serde_json::from_str(&value.replace("$$", "$")).unwrap();
    let given = manifest::parse(&assignment.stream.to_string(), None).unwrap();
    assert_eq!((given.config(), assignment.take_over), (stream.config(), true));
}

#[test]
fn deletion_cleans_up_only_when_told_to() {
    let mut world = World::streaming();
    world.delete_stream();
    assert!(world.observed.stream.finalizers().is_empty() && !world.runs("cleanup"));

    // The operator sees the policy and the deletion in one version of the stream.
    let mut world = World::streaming();
    world.observed.stream.spec.deletion_policy = DeletionPolicy::Delete;
    world.delete_stream();
    world.finish("cleanup", unreachable());
    assert_eq!(world.condition("Ready"), ("False", "Unreachable"));
    world.wait(30);
    assert!(!world.observed.stream.finalizers().is_empty());
    world.finish("cleanup", Ok(Done::CleanedUp));
    assert!(world.observed.stream.finalizers().is_empty());
}

#[test]
fn a_cleanup_that_cannot_run_warns_and_lets_go() {
    let mut world = World::streaming();
    world.edit(|spec| spec.deletion_policy = DeletionPolicy::Delete);
    world.delete_stream();
    world.wait(299);
    assert!(!world.observed.stream.finalizers().is_empty());
    world.wait(1);
    assert!(world.observed.stream.finalizers().is_empty());
    assert_eq!(world.count("CleanupAbandoned"), 1);
}
