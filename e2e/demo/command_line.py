"""The story with no cluster."""

import json
import os
from pathlib import Path

import yaml

from demo import shop
from demo.narrator import Shell, heading, say, show_file
from lab import Database, PostgresDatabase, Tidemark
from lab.stream import environment, manifest


def tell(tidemark: Tidemark, source: PostgresDatabase, sink: Database, directory: Path) -> None:
    (directory / "tidemark").symlink_to(tidemark.path)
    path = f"{directory}:{os.environ['PATH']}"
    urls = {"TIDEMARK_SOURCE_URL": source.url, "TIDEMARK_SINK_URL": sink.url}
    shell = Shell(directory, environment({"PATH": path, "TIDEMARK_SAMPLE_WINDOW": None, **urls}))
    file = directory / "shop.yaml"
    file.write_text(yaml.safe_dump(manifest(shop.STREAM, sink.kind, shop.TABLES), sort_keys=False))

    with shop.open_shop(source) as application:
        heading("1. Copy and stream")
        say("An application inserts, updates and deletes rows from here to the last step.")
        show_file(file)
        shell("tidemark preflight -f shop.yaml")
        shell("tidemark run -f shop.yaml --until-caught-up")
        shell("tidemark check -f shop.yaml")

        heading("2. Lose history")
        shop.lose_history(source, application)
        shell("tidemark check -f shop.yaml", expect=1)
        say("The stream does not skip what it has missed.")
        shell("tidemark run -f shop.yaml --until-caught-up", expect=1)

        heading("3. Plan the repair")
        shell("tidemark resync plan -f shop.yaml --output-dir .")
        digest = json.loads((directory / "cdc_resync_plan.json").read_text())["digest"]
        shop.delay_approval(application)

        heading("4. Approve, repair and resume")
        shell(f"tidemark resync execute -f shop.yaml --plan cdc_resync_plan.json --approve {digest}")
        shell("tidemark resync promote -f shop.yaml --plan cdc_resync_plan.json")
        application.wait_for(5)

    say("The application stops, so that the two sides can be compared at rest.")
    shell("tidemark run -f shop.yaml --until-caught-up")
    shell("tidemark compare -f shop.yaml")
    shop.prove_equal(source, sink)
