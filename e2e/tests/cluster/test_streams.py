"""Connections, trouble at the start, rights and deletion."""

import json

import pytest

from lab import Authority, create_orders
from lab.server import CERTIFIED_HOSTS


@pytest.mark.full_only
@pytest.mark.parametrize("kind", ["postgres", "clickhouse"])
def test_both_connection_forms_with_a_private_ca(
    namespace, kind, authority, start_postgres, start_clickhouse, monkeypatch
):
    cluster = namespace.cluster
    for module in ("postgres", "clickhouse"):
        monkeypatch.setattr(f"lab.{module}.CERTIFIED_HOSTS", (*CERTIFIED_HOSTS, cluster.host_address))
    source = start_postgres(tls=authority, client_certificates=True).create_database()
    sink = (start_postgres if kind == "postgres" else start_clickhouse)(tls=authority).create_database()
    # The kubelet would expand this name, were it not escaped.
    table = create_orders(source, 'public."$(TIDEMARK_SINK_PASSWORD)"')
    stream = namespace.stream(source, sink, [{"name": table, "target": "orders"}])
    client = authority.issue(source.user)
    namespace.set_secret("tls", ca=authority.ca.read_text(), cert=client.cert.read_text(), key=client.key.read_text())
    namespace.set_secret("stranger", ca=Authority(authority.ca.parent / "stranger").ca.read_text())

    def connection(side, database, is_split, **tls):
        url = cluster.url(database) + ("?sslmode=verify-full" if database.kind == "postgres" else "")
        namespace.set_secret(side, url=url, username=database.user, password=database.password + "\n")
        whole = {"secretKeyRef": {"name": side, "key": "url"}}
        split = {f"{part}Ref": {"name": side, "key": part} for part in ("username", "password")}
        split["url"] = url.replace(f"{database.user}:{database.password}@", "")
        files = {part: {"name": secret, "key": part} for part, secret in tls.items()}
        return {database.kind: {"connection": {**(split if is_split else whole), "tls": files}}}

    def apply(is_split, sink_ca):
        stream.spec["source"] = connection("source", source, is_split, ca="tls", cert="tls", key="tls")
        stream.spec["sink"] = connection("sink", sink, is_split, ca=sink_ca)
        namespace.apply(stream.manifest)

    apply(is_split=True, sink_ca="absent")
    stream.wait_until(lambda: "absent/ca" in stream.condition("Stalled").get("message", ""), "the missing Secret")
    apply(is_split=True, sink_ca="stranger")
    stream.wait_until(lambda: "certificate" in stream.condition("Ready").get("message", ""), "the wrong CA")

    for is_split, rows in ((True, 90), (False, 80)):
        apply(is_split, sink_ca="tls")
        stream.wait_for_condition("Ready")
        source.query(f"DELETE FROM {table} WHERE id > {rows}")
        stream.wait_until(lambda rows=rows: sink.value("SELECT count(*) FROM orders") == rows, "the deletes")
        visible = namespace.everything_visible()
        for secret in (source.password, sink.password, "PRIVATE KEY"):
            assert secret not in visible


def test_what_keeps_a_stream_from_starting_is_a_condition(namespace, start_postgres, postgres_sink):
    server = start_postgres({"wal_level": "replica"})
    source = server.create_database()
    stream = namespace.stream(source, postgres_sink, [create_orders(source)])
    namespace.apply(stream.manifest)
    assert f'"{stream.name}" not found' in stream.wait_for_condition("Stalled", "True", "SecretUnavailable")["message"]

    stream.connect()
    stream.wait_until(lambda: "wal_level" in stream.condition("Stalled")["message"], "the preflight")
    assert "logical" in stream.wait_for_event(stream.condition("Stalled")["reason"])["message"]
    assert not stream.plans()

    server.configure(wal_level="logical")
    server.restart()
    stream.wait_until_ready().wait_until_same()


@pytest.mark.parametrize(
    ("sink", "policy", "left"), [("postgres", "Delete", 0), ("clickhouse", "Retain", 1)], indirect=["sink"]
)
def test_deletion_drops_the_slot_only_when_told_to(namespace, source, sink, policy, left):
    orders = create_orders(source)
    stream = namespace.stream(source, sink, [orders], deletionPolicy=policy).start().wait_until_ready()
    (worker,) = stream.children("pods", "worker")
    assert "serviceaccount" not in str(worker["spec"]["containers"][0]["volumeMounts"])

    # As Argo CD does. It also takes the Jobs that the deletion itself starts.
    stream.delete(cascade="foreground")
    stream.wait_for_deletion()
    stream.wait_until(lambda: not stream.children("pods", "worker"), "its worker to go")
    assert source.value(f"SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{stream.slot}'") == left
    assert source.value("SELECT count(*) FROM pg_publication") == left
    assert not stream.differences(orders)


def test_a_stream_of_the_command_line_is_taken_over_only_when_asked(namespace, source, postgres_sink, make_stream):
    orders = create_orders(source)
    stream = namespace.stream(source, postgres_sink, [orders], streamId="moved")
    make_stream(source, postgres_sink, [orders], name=stream.name, streamId="moved").catch_up()
    source.query(f"DELETE FROM {orders} WHERE id = 1")

    assert "tidemark.dev/take-over" in stream.start().wait_for_condition("Stalled")["message"]
    assert stream.differences(orders).counts == (0, 1, 0)
    namespace.kubectl("annotate", stream.path, "tidemark.dev/take-over=true")
    stream.wait_until_ready().wait_until_same()


@pytest.mark.full_only
def test_a_stream_of_500_tables_runs_and_plans(namespace, source, postgres_sink):
    tables = [f"public.orders_of_a_tenant_with_a_long_name_{n}" for n in range(500)]
    source.query(";".join(f"CREATE TABLE {it} (id int PRIMARY KEY); INSERT INTO {it} VALUES (1)" for it in tables))
    stream = namespace.stream(source, postgres_sink, tables).start()
    # In two steps, since on a busy machine the whole takes longer than one wait may.
    stream.wait_until(lambda: stream.get().get("status", {}).get("state") in ("Copying", "Streaming"), "its targets")
    stream.wait_until_ready()
    postgres_sink.query(";".join(f"DELETE FROM {table}" for table in tables))
    status = stream.write_plan().wait_for_phase("AwaitingApproval").status
    assert status["tableCount"] == status["counts"]["missingInTarget"] == 500
    assert max(len(json.dumps(it)) for it in (status, stream.status)) < 6000

    stream.lose_slot("")
    stream.wait_for_condition("HistoryRetained", "False", "GapDetected")
    assert len(json.dumps(stream.status)) < 6000


def test_the_operator_reads_neither_secrets_nor_logs(namespace, operator):
    def may(*action):
        account = f"--as=system:serviceaccount:{operator.name}:tidemark-operator"
        return namespace.run("auth", "can-i", account, *action).stdout.strip() == "yes"

    assert may("list", "pods")
    assert not may("get", "secrets")
    assert not may("list", "secrets")
    assert not may("get", "pods", "--subresource=log")
