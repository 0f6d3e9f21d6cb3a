"""Debezium's engine with no sink: its events are counted in the JVM, and never serialised."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from bench.contenders import Contender
from bench.stage import Stage
from bench.timing import Timing, timed
from lab import LabError, tools
from lab.commands import run
from lab.server import LOOPBACK

PROGRAM = Path(__file__).with_name("CountDebezium.java")
SETTINGS = {
    "name": "bench",
    "topic.prefix": "bench",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
    "tombstones.on.delete": "false",
    "errors.max.retries": 0,
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "poll.interval.ms": 10,
    "snapshot.max.threads": 2,
}


class Debezium(Contender):
    """The clock runs from the engine's start to its last event, so the JVM's own start is not counted."""

    name = "debezium"

    def __init__(self, stage: Stage) -> None:
        if not (javac := shutil.which("javac")):
            raise LabError("Debezium needs a JDK, 25 or later: install one, or give --without debezium")
        self._stage = stage
        self._id = stage.publish()
        self._java = Path(javac).resolve().with_name("java")
        self._directory = stage.directory()
        self._classes = ("-cp", f"{tools.debezium()}/*:{self._directory}")
        run(javac, "--release", "25", "-proc:none", *self._classes, "-d", self._directory, PROGRAM)

    def first_copy(self) -> Timing:
        return self._time("initial", [self._stage.workload.rows, 0, 0, 0])

    def prepare(self) -> None:
        self._stage.create_slot(self._id)

    def catch_up(self) -> Timing:
        return self._time("no_data", [0, *self._stage.workload.mix])

    def _time(self, snapshot_mode: str, expected: list[int]) -> Timing:
        source = self._stage.source
        settings = SETTINGS | {
            "database.hostname": LOOPBACK,
            "database.port": self._stage.port_for_peers,
            "database.dbname": source.name,
            "database.user": source.user,
            "database.password": source.password,
            "slot.name": self._id,
            "publication.name": self._id,
            "snapshot.mode": snapshot_mode,
        }
        properties = self._directory / "debezium.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        command = (self._java, "-XX:+UseParallelGC", *self._classes, PROGRAM.stem, properties, str(sum(expected)))
        timing, output = timed(*command)
        seconds, counts = json.loads(output.splitlines()[-1])
        if counts != expected:
            raise LabError(f"Debezium gave {counts} reads, inserts, updates and deletes, not {expected}")
        return replace(timing, seconds=seconds)
