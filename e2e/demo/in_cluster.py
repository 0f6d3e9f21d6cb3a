"""The story with the operator, in a cluster."""

import json
from pathlib import Path

import yaml

from demo import shop
from demo.narrator import Shell, heading, say, show_file
from lab import Cluster, Database, PostgresDatabase, Tidemark
from lab.commands import REPOSITORY
from lab.image import TAG, build_image
from lab.stream import manifest

WAIT = "kubectl wait --timeout=3m"


def tell(cluster: Cluster, tidemark: Tidemark, source: PostgresDatabase, sink: Database, directory: Path) -> None:
    shell = Shell(directory, cluster.env)
    (directory / "charts").symlink_to(REPOSITORY / "charts")
    cluster.load_image(build_image(tidemark.path, directory / "image.tar"))
    urls = {"source": cluster.url(source), "sink": cluster.url(sink)}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": shop.STREAM}, "stringData": urls})
    file = directory / "shop.yaml"
    stream = manifest(shop.STREAM, sink.kind, shop.TABLES, retention={"probeInterval": "10s"})
    file.write_text(yaml.safe_dump(stream, sort_keys=False))

    def patch(resource: str, spec: object) -> None:
        shell(f"kubectl patch {resource} --type=merge --patch '{json.dumps({'spec': spec})}'")

    with shop.open_shop(source) as application:
        heading("1. Install the operator, then copy and stream")
        repository, tag = TAG.split(":")
        shell(
            "helm install tidemark charts/tidemark --namespace tidemark-system --create-namespace --wait --hide-notes"
            f" --set image.repository={repository},image.tag={tag},image.pullPolicy=Never"
        )
        say("An application inserts, updates and deletes rows from here to the last step.")
        show_file(file)
        shell("kubectl apply -f shop.yaml")
        shell(f"{WAIT} cdcstream/shop --for=condition=Ready")
        cluster.run(*WAIT.split(), "cdcstream/shop", "--for=condition=HistoryRetained")
        shell("kubectl get cdcstreams")

        heading("2. Suspend the stream, and lose history")
        patch("cdcstream/shop", {"suspend": True})
        shop.wait_for_reader_to_stop(source)
        shop.lose_history(source, application)
        say("Probes go on while a stream is suspended. The next one finds the gap.")
        shell(f"{WAIT} cdcstream/shop --for=condition=HistoryRetained=False")
        probe = cluster.get("cdcstream/shop")["status"]["probe"]["job"]
        cluster.run(*WAIT.split(), f"job/{probe}", "--for=condition=Complete", check=False)
        shell("kubectl get cdcstreams,jobs")
        shell("kubectl events --for cdcstream/shop --types Warning")

        heading("3. Review the plan")
        say("Resuming does not skip the gap. The operator plans a repair, and writes nothing until it is approved.")
        patch("cdcstream/shop", {"suspend": False})
        cluster.run(*WAIT.split(), "cdcstream/shop", "--for=jsonpath={.status.resyncPlan}")
        plan = f"resyncplan/{cluster.get('cdcstream/shop')['status']['resyncPlan']}"
        shell(f"{WAIT} {plan} --for=jsonpath={{.status.phase}}=AwaitingApproval")
        shell("kubectl get resyncplans")
        say(f"Approving it allows {cluster.get(plan)['status']['boundsSummary']}.")
        shop.delay_approval(application)

        heading("4. Approve, repair and resume")
        patch(plan, {"approval": {"digest": cluster.get(plan)["status"]["digest"]}})
        shell(f"{WAIT} {plan} --for=jsonpath={{.status.phase}}=Completed")
        shell(f"{WAIT} cdcstream/shop --for=condition=Ready")
        shell("kubectl get cdcstreams,resyncplans")
        shell(f"kubectl events --for {plan}")
        application.wait_for(5)

    say("The application stops, so that the two sides can be compared at rest.")
    shop.prove_equal(source, sink)
