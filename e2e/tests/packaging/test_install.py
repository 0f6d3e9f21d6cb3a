"""The chart's life in a cluster, and the kustomize base."""

import json
import os
import shutil

import pytest

from lab import chart, wait_until
from lab.server import unique_name
from lab.stream import manifest

NEW_TEXT = "Streams tables from a source database"
OLD_TEXT = "An earlier release"
PLAN = {
    "apiVersion": "tidemark.dev/v1alpha1",
    "kind": "ResyncPlan",
    "metadata": {"name": "repair"},
    "spec": {"streamRef": {"name": "orders"}},
}


def test_crds_upgrade_with_the_chart_and_stay_with_their_policy_after_it(cluster, cleanup, tmp_path):
    earlier = shutil.copytree(chart.CHART, tmp_path / "chart")
    crds = earlier / "templates/crds.yaml"
    crds.write_text(crds.read_text().replace(NEW_TEXT, OLD_TEXT))

    def install(folder, *flags):
        cluster.helm("upgrade", "--install", *chart.RELEASE, folder, "--create-namespace", "--set=replicas=0", *flags)
        return cluster.kubectl("get", "crd/cdcstreams.tidemark.dev", "--output=json")

    def may_forge_an_approval():
        patch = json.dumps({"spec": {"approval": {"digest": "0", "by": "someone-else"}}})
        command = ("patch", "resyncplan/repair", scope, "--dry-run=server", "--type=merge", "--patch", patch)
        refusal = cluster.run("kubectl", *command, check=False).stderr
        assert not refusal or "your own name" in refusal
        return not refusal

    assert OLD_TEXT in install(earlier, "--set=approval.enforce=false")
    cluster.kubectl("wait", "crd", "cdcstreams.tidemark.dev", "resyncplans.tidemark.dev", "--for=condition=Established")
    namespace = unique_name("test")
    scope = f"--namespace={namespace}"
    cluster.kubectl("create", "namespace", namespace)
    cleanup.callback(cluster.kubectl, "delete", "namespace", namespace, "--wait=false")
    cluster.apply(manifest("orders", "postgres", ["public.orders"]), PLAN, namespace=namespace)
    wait_until(may_forge_an_approval, "the policy to only audit")

    assert NEW_TEXT in install(chart.CHART)
    cluster.helm("uninstall", *chart.RELEASE)
    assert not cluster.get("deployment/tidemark-operator", chart.RELEASE[1])
    assert len(cluster.items("cdcstreams,resyncplans", scope)) == 2
    wait_until(lambda: not may_forge_an_approval(), "the policy to refuse")


@pytest.mark.full_only
def test_the_kustomize_base_runs_the_operator(cluster, image, cleanup, tmp_path):
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": [os.path.relpath(chart.BASE, tmp_path)]}))
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--kustomize", tmp_path)
    cleanup.callback(cluster.kubectl, "delete", "--filename", chart.BASE / "operator.yaml")
    cluster.kubectl("wait", "crd/resyncplans.tidemark.dev", "--for=condition=Established")
    cluster.apply(PLAN)
    cleanup.callback(cluster.kubectl, "delete", "resyncplan/repair")
    cluster.kubectl("wait", "resyncplan/repair", "--for=condition=Stalled", "--timeout=2m")
