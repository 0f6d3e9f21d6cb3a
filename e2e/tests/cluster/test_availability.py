"""Pods that are killed or cannot run, Secrets that change, and an operator that stops, fails over or is upgraded."""

import json
import random
import subprocess
import time
from contextlib import contextmanager

import pytest

from lab import Application, create_orders, release, wait_until
from lab.server import unique_name

# A wait to be alone counts too.
pytestmark = pytest.mark.timeout(900)

BLOCKED = "SELECT count(*) FROM pg_locks WHERE NOT granted"


@contextmanager
def locked(database, table, mode="ACCESS EXCLUSIVE"):
    """Gives a function that returns once something waits for the lock."""
    with database.connect() as holder, holder.transaction():
        holder.execute(f"LOCK {table} IN {mode} MODE")
        waiting = f"{BLOCKED} AND relation = {holder.execute('SELECT %s::regclass::oid', [table]).fetchone()[0]}"
        yield lambda: wait_until(lambda: database.value(waiting), f"a wait for {table}", timeout=120)


def kill(stream, task, kind):
    """Deletes the task's pod or Job, and waits for a pod in its place."""

    def running():
        pods = stream.children("pods", task)
        return {pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] in ("Pending", "Running")}

    killed = stream.wait_until(running, f"a {task} pod")
    selector = f"--selector=tidemark.dev/stream={stream.name},tidemark.dev/task={task}"
    stream.namespace.kubectl("delete", kind, selector, "--grace-period=1", "--wait=false")
    stream.wait_until(lambda: running() - killed, f"another {task} pod")


def assert_resynced_once(stream):
    assert [plan["status"]["phase"] for plan in stream.plans()] == ["Completed"]
    assert stream.sink.value("SELECT count(*) FROM tidemark.ledger") == 1


def assert_each_change_arrived_once(stream, table):
    stream.wait_until_same()
    log = f"{stream.sink.default_target(table)}_cdc"
    assert stream.sink.value(f"SELECT count() - uniqExact(_version, id) FROM {log}") == 0
    assert stream.sink.value(f"SELECT countIf(_op IN ('snapshot', 'resync')) FROM {log}") == 100
    assert not stream.plans()


def test_a_rotated_password_is_picked_up_unaided(namespace, source, postgres_sink):
    orders, user = create_orders(source), unique_name("app").replace("-", "_")
    source.query(f"CREATE ROLE {user} LOGIN SUPERUSER PASSWORD 'first'")
    stream = namespace.stream(source, postgres_sink, [orders], retention={"probeInterval": "1h"})
    stream.connect(source.as_user(user, "first"))
    namespace.apply(stream.manifest)
    stream.wait_until_ready()

    # In this order no probe ever fails, so nothing tells the operator.
    source.query(f"ALTER ROLE {user} PASSWORD 'second-password'")
    stream.connect(source.as_user(user, "second-password"))
    source.query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", [user])
    source.query(f"DELETE FROM {orders} WHERE id = 1")
    stream.wait_until_same()
    stream.wait_until_ready()
    assert "second-password" not in namespace.everything_visible()


def test_each_reason_why_a_pod_cannot_run_is_a_condition(namespace, source, postgres_sink):
    orders = create_orders(source)
    impossible = {"resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}}}
    stream = namespace.stream(source, postgres_sink, [orders], pods=impossible).start()
    assert "memory limit" in stream.wait_for_condition("Stalled", "True", "RequestRefused")["message"]

    stream.patch(pods={"resources": None, "nodeSelector": {"pool": "absent"}})
    assert "selector" in stream.wait_for_condition("Stalled", "True", "Unschedulable")["message"]

    # Enough to start, and too little for the row.
    source.query(f"UPDATE {orders} SET note = repeat('x', 100 << 20) WHERE id = 1")
    stream.patch(pods={"nodeSelector": None, "resources": {"limits": {"memory": "48Mi"}}})
    assert "spec.pods.resources" in stream.wait_for_condition("Stalled", "True", "OutOfMemory")["message"]

    source.query(f"DELETE FROM {orders} WHERE id = 1")
    stream.patch(pods=None)
    stream.wait_for_condition("Ready")
    stream.wait_until_same()
    (worker,) = stream.children("pods", "worker")
    namespace.kubectl("set", "image", f"pod/{worker['metadata']['name']}", "tidemark=absent:1")
    assert "absent:1" in stream.wait_for_condition("Stalled", "True", "ImageUnavailable")["message"]


@pytest.mark.full_only
def test_a_job_that_is_killed_in_each_phase_neither_repeats_nor_strands_a_resync(namespace, source, postgres_sink):
    orders, busy = create_orders(source), create_orders(source, "public.refunds")
    stream = namespace.stream(source, postgres_sink, [orders, busy], resync={"promotion": "Manual"})
    with Application(source, busy, pause=0.2):
        stream.start().wait_until_ready()
        kill(stream, "worker", "pods")

        def kill_pod_and_job(task, is_reached):
            is_reached()
            kill(stream, task, "pods")
            kill(stream, task, "jobs")

        with locked(postgres_sink, orders) as is_reached:
            stream.lose_slot(f"UPDATE {orders} SET note = 'missed' WHERE id <= 5")
            kill_pod_and_job("plan", is_reached)
        plan = stream.wait_for_plan()
        with locked(postgres_sink, orders, "SHARE") as is_reached:
            plan.approve()
            kill_pod_and_job("execute", is_reached)
        plan.wait_for_phase("AwaitingPromotion")
        with locked(postgres_sink, "tidemark.ledger", "SHARE") as is_reached:
            plan.patch(promote=True)
            kill_pod_and_job("promote", is_reached)
        plan.wait_for_phase("Completed")
        stream.patch(suspend=False)
        stream.wait_for_condition("Ready")
    stream.wait_until_same()
    assert_resynced_once(stream)


@pytest.mark.full_only
def test_helm_upgrade_and_a_new_leader_under_load_lose_nothing(
    namespace, operator, alone, source, postgres_sink, clickhouse_sink
):
    orders, busy = create_orders(source), create_orders(source, "public.refunds")
    repaired = namespace.stream(source, postgres_sink, [orders]).start()
    loaded = namespace.stream(source, clickhouse_sink, [busy]).start()
    repaired.wait_until_ready()
    postgres_sink.query(f"DELETE FROM {orders} WHERE id <= 5")
    plan = repaired.write_plan().wait_for_phase("AwaitingApproval")
    loaded.wait_until_ready()

    with alone(), Application(source, busy) as application:
        with locked(postgres_sink, orders, "SHARE") as is_reached:
            plan.approve()
            is_reached()
            first, (job,) = operator.leader(), repaired.children("jobs", "execute")
            operator.kubectl("delete", "pod", first)
            assert operator.leader() != first, "a clean stop releases the Lease"
            wait_until(operator.leader, "the other replica to lead")

            mark = unique_name("release")
            release.upgrade(namespace.cluster, f"--set=dataPods.labels.release={mark}")
            loaded.wait_until(lambda: namespace.items("pods", labels=f"release={mark}"), "its new worker")
            assert [it["metadata"]["uid"] for it in repaired.children("jobs", "execute")] == [job["metadata"]["uid"]]
        plan.wait_for_phase("Completed")
        application.wait_for(5)

    assert_each_change_arrived_once(loaded, busy)
    repaired.wait_until_ready().wait_until_same()
    assert_resynced_once(repaired)


@pytest.mark.full_only
def test_a_leader_that_loses_its_lease_stands_by_until_it_runs_out(namespace, operator, alone):
    def leaders():
        pods = operator.items("pods", fields="status.phase=Running")
        names = [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [name for name in names if "tidemark_operator_info" in operator.metrics(name)]

    def renew_as_a_stranger():
        spec = {"holderIdentity": f"stranger_{random.random()}", "leaseDurationSeconds": 15}
        operator.kubectl("patch", "lease/tidemark-operator", "--type=merge", "--patch", json.dumps({"spec": spec}))

    with alone():
        assert leaders() == [operator.leader()]
        wait_until(lambda: renew_as_a_stranger() or not leaders(), "the leader to step down")
        last_renewal = time.monotonic()
        renew_as_a_stranger()
        wait_until(lambda: operator.leader() != "stranger", "the Lease to run out")
        assert time.monotonic() - last_renewal >= 15
        wait_until(lambda: leaders() == [operator.leader()], "one leader")


@pytest.mark.full_only
def test_workers_stream_without_an_operator_and_one_that_keeps_being_killed_resyncs_once(
    namespace, alone, tidemark, source, postgres_sink
):
    orders, cluster, seeded = create_orders(source), namespace.cluster, random.Random(1)
    stream = namespace.stream(source, postgres_sink, [orders]).start().wait_until_ready()
    command = [tidemark.path, "operator", "--image=tidemark:dev", "--image-pull-policy=Never", "--metrics-port=0"]

    def between_kills(holds, what):
        """Each life ends within a few writes of its first."""

        def live_once():
            scope = f"--watch-namespaces={namespace.name}"
            with subprocess.Popen([*command, scope], env=cluster.env, stderr=subprocess.DEVNULL) as process:
                time.sleep(seeded.uniform(0.1, 2))
                process.kill()
            return holds()

        return wait_until(live_once, what, timeout=240, interval=0)

    with alone():
        release.upgrade(cluster, "--set=replicas=0")
        try:
            wait_until(lambda: not cluster.items("pods", f"--namespace={release.NAMESPACE}"), "the operator to stop")
            source.query(f"DELETE FROM {orders} WHERE id = 1")
            stream.wait_until_same()

            stream.patch(suspend=True)
            between_kills(lambda: not stream.children("pods", "worker"), "the worker to stop")
            stream.lose_slot(f"UPDATE {orders} SET note = 'missed' WHERE id <= 5")
            stream.patch(suspend=False)
            plan = namespace.plan(between_kills(lambda: stream.status.get("resyncPlan"), "a plan"))
            between_kills(lambda: plan.status.get("digest"), "its digest")
            plan.approve()
            between_kills(lambda: stream.status["state"] == "Streaming", "the stream to recover")
        finally:
            release.upgrade(cluster)
    stream.wait_until_same()
    assert_resynced_once(stream)


@pytest.mark.full_only
def test_an_operator_for_a_list_of_namespaces_leaves_the_others_alone(namespace, alone, source, postgres_sink):
    cluster, other = namespace.cluster, namespace.another()
    ours, theirs = (
        it.stream(source, postgres_sink, [create_orders(source, f"public.{table}")])
        for it, table in ((namespace, "orders"), (other, "refunds"))
    )
    with alone():
        release.upgrade(cluster, f"--set=watchNamespaces={{{namespace.name},{release.NAMESPACE}}}")
        try:
            account = f"--as=system:serviceaccount:{release.NAMESPACE}:tidemark-operator"
            assert other.run("auth", "can-i", account, "list", "pods").returncode == 1
            theirs.start()
            ours.start().wait_until_ready().wait_until_same()
            assert theirs.status["observedGeneration"] == -1
        finally:
            theirs.delete()
            release.upgrade(cluster)
