"""Drives the `tidemark` binary as a person would: a manifest, two variables and a command."""

import json
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from lab.commands import REPOSITORY, LabError, run, wait_until
from lab.server import Database, unique_name

Table = str | Mapping[str, Any]
Variables = Mapping[str, str | Path | None]
"""Changes to the environment. None removes a variable."""


def manifest(
    name: str, sink_kind: str, tables: Sequence[Table], origin: Database | None = None, **spec: Any
) -> dict[str, Any]:
    """A CdcStream whose URLs are the keys `source` and `sink` of a Secret of the same name.

    Its source is PostgreSQL, unless `origin` is another kind of database.
    """

    def connection(key: str) -> dict[str, Any]:
        return {"connection": {"secretKeyRef": {"name": name, "key": key}}}

    source = {"postgres": {**connection("source"), "slot": name.replace("-", "_")}}
    if origin and origin.kind != "postgres":
        source = {origin.kind: {**connection("source"), **origin.source_options()}}
    return {
        "apiVersion": "tidemark.dev/v1alpha1",
        "kind": "CdcStream",
        "metadata": {"name": name},
        "spec": {
            "source": source,
            "sink": {sink_kind: connection("sink")},
            "tables": [_entry(table, origin) for table in tables],
            **spec,
        },
    }


def _entry(table: Table, origin: Database | None) -> dict[str, Any]:
    entry = {"name": table} if isinstance(table, str) else dict(table)
    return (origin.table_options(entry["name"]) if origin else {}) | entry


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


class Tidemark:
    """One build of the binary: by default $TIDEMARK_BIN, else the release build."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("TIDEMARK_BIN") or REPOSITORY / "target/release/tidemark").resolve()
        if not self.path.is_file():
            raise LabError(f"there is no binary at {self.path}: run `make build`")

    def __call__(
        self,
        *arguments: str | Path,
        expect: int | None = 0,
        env: Variables | None = None,
        stdin: str = "",
        cwd: Path | None = None,
        timeout: float = 120,
    ) -> Result:
        """Runs a command, and fails unless it exits with `expect`. None takes any code."""
        done = run(self.path, *arguments, env=environment(env), stdin=stdin, cwd=cwd, check=False, timeout=timeout)
        if expect is not None and done.returncode != expect:
            command = shlex.join(map(str, arguments))
            raise AssertionError(
                f"tidemark {command} exited with {done.returncode}, not {expect}:\n{done.stdout}{done.stderr}"
            )
        return Result(done.returncode, done.stdout, done.stderr)


class Worker:
    """A command in the background. The end of a `with` block kills it."""

    def __init__(self, command: Sequence[str | Path], env: Variables, log: Path) -> None:
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, env=environment(env), cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def wait(self, timeout: float = 60) -> int:
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"tidemark still runs after {timeout:g} s:\n{self.output}") from None

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.wait()

    def wait_until_frozen(self) -> None:
        """Returns once a failpoint has stopped the process."""
        changes = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        wait_until(lambda: os.waitid(os.P_PID, self.process.pid, changes), "the failpoint", interval=0.01)
        if not self.is_running:
            raise AssertionError(f"tidemark ended before the failpoint:\n{self.output}")

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class Stream:
    """A manifest and its databases. Changes to `spec`, `env` and `tidemark` hold from the next command."""

    def __init__(
        self,
        source: Database,
        sink: Database,
        tables: Sequence[Table],
        directory: Path,
        *,
        name: str | None = None,
        tidemark: Tidemark | None = None,
        **spec: Any,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.source = source
        self.sink = sink
        self.directory = directory
        self.name = name or unique_name("stream")
        self.tidemark = tidemark or Tidemark()
        self.manifest = manifest(self.name, sink.kind, tables, source, **spec)
        self.spec: dict[str, Any] = self.manifest["spec"]
        self.env: dict[str, str | Path | None] = {"TIDEMARK_SOURCE_URL": source.url, "TIDEMARK_SINK_URL": sink.url}
        self.plan_file = directory / "cdc_resync_plan.json"
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()

    @property
    def slot(self) -> str:
        return str(self.spec["source"]["postgres"]["slot"])

    def add_table(self, table: Table) -> None:
        self.spec["tables"].append(_entry(table, self.source))

    def write_manifest(self) -> Path:
        path = self.directory / "stream.yaml"
        # Replaced in one step, since a worker may be reading it.
        draft = path.with_suffix(".draft")
        draft.write_text(yaml.safe_dump(self.manifest, sort_keys=False))
        return draft.replace(path)

    def command(
        self, *arguments: str | Path, expect: int | None = 0, env: Variables | None = None, timeout: float = 120
    ) -> Result:
        """`tidemark ARGUMENTS -f MANIFEST`."""
        file, variables = self.write_manifest(), {**self.env, **(env or {})}
        return self.tidemark(*arguments, "-f", file, expect=expect, env=variables, cwd=self.directory, timeout=timeout)

    def report(self, *arguments: str | Path, expect: int | None = 0, env: Variables | None = None) -> Any:
        """A command's JSON report. Its files go to `directory`."""
        return self.command(*arguments, "--format", "json", "--output-dir", self.directory, expect=expect, env=env).json

    def catch_up(self, expect: int | None = 0, env: Variables | None = None) -> Result:
        return self.command("run", "--until-caught-up", expect=expect, env=env)

    def start(self, *arguments: str | Path, env: Variables | None = None) -> Worker:
        """Starts a command, by default `run`, in the background."""
        command = [self.tidemark.path, *(arguments or ["run"]), "-f", self.write_manifest()]
        worker = Worker(command, {**self.env, **(env or {})}, self.directory / f"worker-{len(self._workers)}.log")
        self._workers.append(worker)
        return worker

    def guard(self, store_url: str | None = None, **external: Any) -> Self:
        """Makes it another tool's stream."""
        self.spec.pop("sink", None)
        self.spec["external"] = external
        self.env["TIDEMARK_OFFSETS_URL"] = store_url
        return self

    def verdict(self, expect: int = 0) -> Any:
        """Of a guarded stream, by a check that remembers the ones before."""
        return self.report("check", "--memory", "memory.json", expect=expect)

    def resync(self) -> Any:
        """Plans, approves, executes and promotes. Returns the plan."""
        plan = self.report("resync", "plan")
        self.command("resync", "execute", "--plan", self.plan_file, "--approve", plan["digest"])
        self.command("resync", "promote", "--plan", self.plan_file)
        return plan


def environment(changes: Variables | None) -> dict[str, str]:
    # The developer's own connections must not reach a test.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TIDEMARK_", "PG"))}
    # Most tests have no use for a write rate.
    no_sampling = {"TIDEMARK_SAMPLE": "0s", "TIDEMARK_SAMPLE_WINDOW": "0s"}
    merged = {**inherited, "KUBECONFIG": os.devnull, **no_sampling, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}
