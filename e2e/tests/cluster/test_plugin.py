"""An incident handled with `kubectl tidemark` alone, by people who hold one role each."""

import json
import re
import subprocess

import pytest

from lab import create_orders
from lab.commands import run

VERB = "takes the verb `approve`"


class Plugin:
    """The binary, installed for a real kubectl to find."""

    def __init__(self, namespace, binary, folder):
        for name in ("kubectl-tidemark", "kubectl_complete-tidemark"):
            (folder / name).symlink_to(binary)
        self.scope = ("-n", namespace.name)
        self.env = namespace.cluster.env
        self.env["PATH"] += f":{folder}"

    def __call__(self, *arguments, expect=0, stdin=""):
        done = run("kubectl", "tidemark", *self.scope, *arguments, env=self.env, stdin=stdin, check=False)
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def report(self, *arguments, expect=0):
        return json.loads(self(*arguments, "-o", "json", expect=expect).stdout)

    def refusal(self, *arguments, stdin=""):
        return self(*arguments, expect=2, stdin=stdin).stderr

    def complete(self, *words):
        lines = run("kubectl", "__complete", "tidemark", *words, env=self.env).stdout.splitlines()
        return [line.split("\t")[0] for line in lines[:-1]]

    def answer_after(self, meanwhile, *arguments):
        """Says yes to a question, once `meanwhile` has happened behind it."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(["kubectl", "tidemark", *self.scope, *arguments], env=self.env, **pipes) as asking:
            shown = b""
            while not shown.endswith(b"[y/N] "):
                more = asking.stderr.read1()
                assert more, shown
                shown += more
            meanwhile()
            return asking.communicate(b"y\n")[1].decode()


@pytest.fixture
def plugin(namespace, tidemark, tmp_path):
    return Plugin(namespace, tidemark.path, tmp_path)


def test_an_incident_from_the_pause_to_the_promotion(namespace, plugin, source, postgres_sink, tmp_path):
    viewer, editor, approver = namespace.team()
    orders = create_orders(source)
    spec = {"resync": {"promotion": "Manual"}, "retention": {"probeInterval": "1h"}}
    stream = namespace.stream(source, postgres_sink, [orders], **spec)
    create_orders(postgres_sink, rows=0)
    with postgres_sink.connect() as holder, holder.transaction():
        holder.execute(f"LOCK {orders} IN SHARE MODE")
        stream.start().wait_until(lambda: stream.status.get("state") == "Copying", "its first copy")
        assert "first copy" in stream.wait_for_health("Progressing")
    stream.wait_until_ready()
    assert plugin.report("verify", stream.name, "--wait", editor)["verification"]["driftedRows"] == 0
    assert "no open ResyncPlan" in plugin.refusal("plan", stream.name, viewer)
    assert stream.refusal(editor, resync={"promotion": "AfterVerification"}) == "", "no plan is open"

    assert "cannot patch" in plugin.refusal("pause", stream.name, viewer)
    plugin("pause", stream.name, editor)
    namespace.apply(stream.manifest)
    stream.wait_until(lambda: not stream.children("pods", "worker"), "its worker to stop")
    stream.wait_for_health("Suspended")
    assert stream.get()["metadata"]["generation"] == 1, "Git's part is untouched"
    assert "only a running one" in plugin.refusal("verify", stream.name, "--wait", editor)

    source.query(f"DELETE FROM {orders} WHERE id <= 5")
    source.query("SELECT pg_drop_replication_slot(%s)", [stream.slot])
    assert plugin.report("probe", stream.name, "--wait", editor, expect=1)["retention"]["level"] == "gap_detected"
    plan = stream.wait_for_plan()
    digest = plan.status["digest"]
    (listed,) = plugin.report("status", viewer, expect=1)["streams"]
    assert (listed["name"], listed["state"], listed["resyncPlan"]) == (stream.name, "GapDetected", plan.name)
    row = f"{namespace.name} +{stream.name} +GapDetected .* gap_detected +lost +{plan.name}\n"
    assert re.search(row, plugin("status", expect=1).stdout)
    assert f"kubectl tidemark plan {plan.name} -n {namespace.name}" in plugin("status", stream.path, expect=1).stdout
    assert plugin.complete("approve", *plugin.scope, "") == [plan.name]

    markdown = plugin("plan", viewer, "-o", "markdown", "--output-dir", tmp_path).stdout
    for text in (markdown, (tmp_path / "cdc_resync_plan.md").read_text()):
        for expected in (f"| {orders} | 0 | 5 | 0 |", "1005 deletes", stream.slot, f"--digest {digest}", "## Evidence"):
            assert expected in text

    refusal = plugin.refusal("approve", plan.name, editor, stdin="y\n")
    assert VERB in refusal
    assert "[y/N]" not in refusal
    assert "1005 deletes" in plugin("approve", stream.name, approver, expect=2).stdout, "silence is a no"
    assert "WrongDigest" in plugin.refusal("approve", plan.name, "--yes", "--digest=0", approver)
    assert "cannot be promoted" in plugin.refusal("promote", plan.name, approver)
    assert "PlanChanged" in plugin.answer_after(lambda: plan.patch(maxActions=5000), "approve", plan.name, approver)
    assert "approval" not in plan.get()["spec"]

    plugin("approve", stream.name, "--max-actions=2000", approver, stdin="y\n")
    assert plan.get()["spec"]["approval"] == {"digest": digest, "by": "approver"}
    plan.wait_for_condition("Stalled", "True", "AwaitingPromotion")
    assert "Approved by:  approver" in plugin("plan", plan.name, viewer).stdout
    assert VERB in plugin.refusal("promote", plan.name, editor)
    assert VERB in stream.refusal(editor, resync={"promotion": "AfterVerification"})
    assert VERB in stream.refusal(editor, sink={"postgres": {"connection": {"secretKeyRef": {"name": "other"}}}})
    plan.patch(approval=None)
    assert VERB in plan.refusal(editor, maxActions=None), "it has begun"

    plugin("promote", stream.name, approver)
    plugin("resume", stream.name, editor)
    plan.wait_for_phase("Completed")
    source.query(f"DELETE FROM {orders} WHERE id = 6")
    stream.wait_until_same()
    assert plugin.report("plan", plan.path, viewer)["applied"]["deletes"] == 5
    assert "cannot be approved" in plugin.refusal("approve", plan.name, "--yes", approver)


def test_it_finds_streams_as_kubectl_does(namespace, plugin, tidemark, source, postgres_sink):
    stream = namespace.stream(source, postgres_sink, ["public.orders"], suspend=True)
    stream.manifest["metadata"]["labels"] = {"team": stream.name}
    namespace.apply(stream.manifest)
    cluster = namespace.cluster
    context = cluster.kubectl("config", "current-context").strip()

    def names(*flags):
        done = tidemark("status", "--kubeconfig", cluster.kubeconfig, "-o=json", *flags, env={"KUBECONFIG": None})
        return [it["name"] for it in done.json["streams"]]

    assert names() == []
    assert names("-A", f"--selector=team={stream.name}", f"--context={context}") == [stream.name]
    assert "cannot list" in plugin.refusal("status", "--as=stranger")
    assert "no CdcStream" in plugin.refusal("pause", "absent")
    assert plugin.report("pause", "-A", stream.name)["paused"]
    assert "spec.suspend keeps it stopped" in plugin.refusal("resume", f"cdc/{stream.name}")
    assert "once it streams again" in plugin("verify", stream.name).stdout
    assert "The request stands" in plugin.refusal("probe", stream.name, "--wait", "--timeout=0s")

    assert plugin.complete("p") == ["plan", "promote", "pause", "probe"]
    assert plugin.complete("probe", "--w") == ["--wait"]
    assert plugin.complete(*plugin.scope, "resume", "") == [stream.name]
    assert plugin.complete("status", "-n", namespace.name[:-1]).count(namespace.name) == 1
    assert plugin.complete("status", "--context=") == [context]
    assert "unrecognized subcommand 'statsu'" in plugin.refusal("statsu")
    stream.wait_for_condition("Ready", "False", "Suspended")
    assert "preflight" not in run("kubectl", "tidemark", "--help", env=plugin.env).stdout


@pytest.mark.full_only
def test_another_tools_stream_is_not_the_plugins_to_steer(namespace, plugin, source, postgres_sink):
    stream = namespace.stream(source, postgres_sink, [], external={"slot": {}})
    del stream.spec["sink"], stream.spec["tables"]
    stream.start()
    for command in ("pause", "resume", "verify", "plan", "approve", "promote"):
        assert "only watches" in plugin.refusal(command, stream.name), command
