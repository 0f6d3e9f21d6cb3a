"""A copy, a comparison and a repair as Indexed Jobs."""

import re

import pytest

from lab import Application, create_orders

ROWS, SHARDS = 3000, 2


def shard_jobs(stream):
    """By the name of their leader."""
    return {job["metadata"]["annotations"]["tidemark.dev/leader"]: job for job in stream.children("jobs", "shard")}


def wait_for_shards(stream, task, done):
    """The pods of the Indexed Job beside that task, by their index, once so many have succeeded."""

    def find():
        for leader, job in shard_jobs(stream).items():
            status = job["status"]
            if f"-{task}-" in leader and (status.get("succeeded", 0), status.get("ready")) == (done, SHARDS - done):
                return job
        return None

    job = stream.wait_until(find, f"the shards of its {task}")
    assert (job["spec"]["completionMode"], job["spec"]["completions"]) == ("Indexed", SHARDS)
    pods = stream.namespace.items("pods", labels=f"job-name={job['metadata']['name']}")
    pods = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return {int(pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]): pod for pod in pods}


def rows_in_logs(namespace, pods, what):
    logs = (namespace.kubectl("logs", pod["metadata"]["name"]) for pod in pods.values())
    return [int(re.search(f'"{what}".*"rows":(\\d+)', log)[1]) for log in logs]


def test_shards_copy_compare_and_repair_and_a_lost_one_is_retried_alone(namespace, source, postgres_sink):
    orders = create_orders(source, rows=ROWS)
    stream = namespace.stream(source, postgres_sink, [orders], parallelism=SHARDS).start().wait_until_ready()
    assert rows_in_logs(namespace, wait_for_shards(stream, "worker", SHARDS), "copied a range") == [1500, 1500]
    assert not stream.differences(orders)

    stream.suspend()
    source.query(f"SELECT pg_drop_replication_slot('{stream.slot}')")
    source.query(f"UPDATE {orders} SET note = 'missed' WHERE id % 10 = 0")
    stream.patch(suspend=False)
    plan = stream.wait_for_plan()
    assert plan.status["counts"] == {"missingInTarget": 0, "extraInTarget": 0, "valueMismatch": ROWS // 10}
    assert rows_in_logs(namespace, wait_for_shards(stream, "plan", SHARDS), "compared its ranges") == [1500, 1500]

    blocked = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"
    )
    with postgres_sink.connect() as lock:
        lock.execute(f"BEGIN; SELECT FROM {orders} WHERE id = {ROWS} FOR UPDATE")
        plan.approve()
        stream.wait_until(lambda: postgres_sink.value(blocked), "the last shard to be held up in a write")
        before = wait_for_shards(stream, "execute", 0)
        namespace.kubectl("delete", "pod", before[1]["metadata"]["name"])
        lock.execute("COMMIT")
    with Application(source, orders, pause=0.2):
        plan.wait_for_phase("Completed")
    after = wait_for_shards(stream, "execute", SHARDS)
    assert [before[index]["metadata"]["uid"] == after[index]["metadata"]["uid"] for index in (0, 1)] == [True, False]
    assert after[0]["status"]["containerStatuses"][0]["restartCount"] == 0
    assert len(stream.children("jobs", "execute")) == 1
    stream.wait_until_ready().wait_until_same()


@pytest.mark.full_only
def test_shards_verify_while_the_stream_runs(namespace, source, clickhouse_sink):
    orders = create_orders(source, rows=ROWS)
    stream = namespace.stream(source, clickhouse_sink, [orders]).start().wait_until_ready()
    clickhouse_sink.query("INSERT INTO orders_cdc_state (id) VALUES (-1), (1000000000)")
    with Application(source, orders, pause=0.01):
        stream.patch(parallelism=SHARDS, verify={"interval": "1h"})
        stream.wait_for_condition("TargetVerified", "False", "DriftDetected")
    assert stream.status["verification"]["driftedRows"] == 2
    assert min(rows_in_logs(namespace, wait_for_shards(stream, "verify", SHARDS), "compared its ranges")) > ROWS // 3
