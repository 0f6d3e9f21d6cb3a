"""What Argo CD does to a stream and its plan, done with the calls that it makes."""

import copy
import json

import pytest

from lab import Application, create_orders

pytestmark = pytest.mark.timeout(600)

MANAGER = "--field-manager=argocd-controller"
TRACKING_LABEL, TRACKING_ANNOTATION = "app.kubernetes.io/instance", "argocd.argoproj.io/tracking-id"


def tracked(manifest, **spec):
    """As Argo CD would apply the manifest, with these changes to its spec."""
    marks = {"labels": {TRACKING_LABEL: "shop"}, "annotations": {TRACKING_ANNOTATION: "shop"}}
    return copy.deepcopy(manifest | {"metadata": manifest["metadata"] | marks, "spec": manifest["spec"] | spec})


def server_side(namespace, verb, commit, *flags):
    documents = "\n".join(map(json.dumps, commit))
    done = namespace.run(verb, "--server-side", MANAGER, "--filename=-", *flags, stdin=documents)
    assert done.returncode == 0, done.stdout + done.stderr


def sync(namespace, commit):
    """Without force, so that it fails if the operator has taken a field."""
    server_side(namespace, "apply", commit)


def assert_unchanged_by_sync(namespace, commit):
    def versions():
        specs = namespace.items("cdcstreams") + namespace.items("resyncplans")
        workers = namespace.items("pods", labels="tidemark.dev/task=worker")
        return [(it["metadata"]["uid"], it["metadata"].get("generation"), it["spec"]) for it in specs + workers]

    before = versions()
    for _ in range(2):
        sync(namespace, commit)
    assert versions() == before


def test_sync_self_heal_revert_and_prune_cause_no_drift_no_second_resync_and_no_loss(namespace, source, postgres_sink):
    orders, refunds = create_orders(source), create_orders(source, "public.refunds")
    stream = namespace.stream(source, postgres_sink, [orders, refunds], suspend=False)
    latest, older = [tracked(stream.manifest)], [tracked(stream.manifest, tables=[{"name": orders}])]
    stream.connect()

    with Application(source, orders, refunds, pause=0.1) as application:
        sync(namespace, latest)
        stream.wait_until_ready()
        assert_unchanged_by_sync(namespace, latest)

        # Self-heal takes an edit back, and leaves an annotation.
        stream.patch(suspend=True)
        namespace.kubectl("annotate", stream.path, "tidemark.dev/paused=true")
        server_side(namespace, "apply", latest, "--force-conflicts")
        assert "spec.suspend" not in stream.wait_for_condition("Ready", "False", "Suspended")["message"]

        # The table that a revert takes out misses changes, so it comes back through a plan.
        sync(namespace, older)
        namespace.kubectl("annotate", stream.path, "tidemark.dev/paused-")
        stream.wait_for_condition("Ready")
        assert not stream.plans()
        source.query(f"UPDATE {refunds} SET note = 'missed'")
        namespace.kubectl("annotate", stream.path, "tidemark.dev/paused=true")
        sync(namespace, latest)
        plan = stream.wait_for_plan()
        assert [table["name"] for table in plan.status["tables"]] == [refunds]
        # A worker that starts after the plan is made does not outdate it.
        namespace.kubectl("annotate", stream.path, "tidemark.dev/paused-")
        source.query(f"UPDATE {orders} SET note = 'resumed'")
        resumed = f"SELECT FROM {orders} WHERE note = 'resumed'"
        stream.wait_until(lambda: postgres_sink.query(resumed), "the other table to stream")

        approval = {"digest": plan.status["digest"]}
        written = {"apiVersion": "tidemark.dev/v1alpha1", "kind": "ResyncPlan", "metadata": {"name": plan.name}}
        latest.append(tracked(written | {"spec": {"streamRef": {"name": stream.name}}}, approval=approval))
        sync(namespace, latest)
        plan.wait_for_phase("Completed")
        stream.wait_for_condition("Ready")
        assert_unchanged_by_sync(namespace, latest)
        for entry in stream.get()["metadata"]["managedFields"]:
            if entry["manager"] == "tidemark" and entry.get("subresource") != "status":
                assert entry["fieldsV1"] == {
                    "f:metadata": {"f:finalizers": {".": {}, 'v:"tidemark.dev/finalizer"': {}}}
                }
        children = namespace.kubectl("get", "deployments,jobs,pods", "--output=json")
        assert TRACKING_LABEL not in children
        assert TRACKING_ANNOTATION not in children

        # A row that only a copy or a resync would write again.
        postgres_sink.query(f"INSERT INTO {orders} SELECT -1, 0, 'witness', 0, true, null, now()")
        # The plan first, which would otherwise go with its owner.
        for pruned in (plan, stream):
            pruned.delete(cascade="foreground")
        for pruned in (stream, plan):
            pruned.wait_for_deletion()
        application.wait_for(3)
        sync(namespace, latest)
        plan.wait_for_condition("Approved", "False", "DigestMismatch")
        stream.wait_until_ready()

    stream.wait_until_same(refunds)
    stream.wait_until(lambda: stream.differences(orders).counts == (0, 1, 0), "all but the witness to be equal")
    assert [it["status"]["phase"] for it in stream.plans()] == ["AwaitingApproval"]
    assert not stream.children("jobs", "execute")
    assert postgres_sink.value("SELECT count(*) FROM tidemark.ledger") == 1


@pytest.mark.full_only
def test_a_persons_plan_replaces_the_operators_and_history_spares_what_git_has(namespace, source, postgres_sink):
    orders = create_orders(source)
    stream = namespace.stream(source, postgres_sink, [orders]).start().wait_until_ready()
    stream.lose_slot(f"DELETE FROM {orders} WHERE id <= 3")
    proposed, own = stream.wait_for_plan(), stream.write_plan(orders)
    assert own.name in proposed.wait_for_condition("Stalled", "True", "Replaced")["message"]
    own.approve()
    own.wait_for_phase("Completed")
    assert not stream.differences(orders)

    spec = {"streamRef": {"name": stream.name}, "tables": ["public.absent"]}
    mistaken = {"apiVersion": "tidemark.dev/v1alpha1", "kind": "ResyncPlan", "spec": spec}
    sync(namespace, [mistaken | {"metadata": {"name": "from-git"}}])
    namespace.plan("from-git").wait_for_phase("Failed")
    created = (json.dumps(mistaken | {"metadata": {"name": f"created-{n}"}}) for n in range(11))
    assert namespace.run("create", "--filename=-", stdin="\n".join(created)).returncode == 0

    def kept():
        plans = {it["metadata"]["name"]: it["status"].get("finishTime") for it in stream.plans()}
        return all(plans.values()) and len(plans) == 10 + 2 and set(plans)

    assert {own.name, "from-git"} < stream.wait_until(kept, "the history limit") - {proposed.name}
