"""Applies steps to a source and a stream, and checks the targets."""

import re
import subprocess
import time
from collections import Counter
from typing import Any

from differential.sources import TABLES, Source
from differential.steps import Action, Step
from lab import Result, Stream, Worker, wait_until

# Each table may have a gap, and then need another target. A gap may also cover the whole stream.
MAX_RECOVERIES = 2 * len(TABLES) + 1
SINKS_WITH_FIXED_KEYS = ("clickhouse", "redis")


class ScenarioFailure(Exception):
    """`kind` is `divergence`, `stuck` or `crash`."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class InvalidScenario(Exception):
    """The steps left a table that Tidemark does not promise to stream."""


class Runner:
    def __init__(self, source: Source, stream: Stream) -> None:
        self.history: list[Step] = []
        self.counts: Counter[str] = Counter()
        self._source = source
        self._stream = stream
        self._worker: Worker | None = None
        self._open_digest: str | None = None
        self._targets = {table: stream.sink.default_target(f"{source.schema}.{table}") for table in TABLES}
        self._keys: dict[str, list[tuple[str, str]]] = {}
        self._tables_with_changed_key: set[str] = set()

    def apply_step(self, step: Step) -> bool:
        """Returns False for a statement that the source rejects, which the history leaves out."""
        self.history.append(step)
        match step.action:
            case Action.SQL | Action.OTHER_SQL:
                if not self._source.execute(step.argument, int(step.action is Action.OTHER_SQL)):
                    self.history.pop()
                    return False
                self.counts["statements"] += 1
                self._track_key_changes()
            case Action.START:
                self._end_worker(kill=True)
                self._worker = self._stream.start(env={"TIDEMARK_FAILPOINT": step.argument or None})
            case Action.WAIT:
                self._wait_for_worker()
            case Action.SLEEP:
                time.sleep(float(step.argument))
            case Action.STOP | Action.KILL:
                self._end_worker(kill=step.action is Action.KILL)
            case Action.PLAN:
                self._open_plan()
            case Action.EXECUTE:
                self._execute_open_plan()
            case Action.VERIFY:
                self._verify_targets()
        return True

    def _track_key_changes(self) -> None:
        for table in TABLES:
            key = [(column.name, column.sql_type) for column in self._source.get_key(table)]
            if self._keys.get(table) and self._keys[table] != key:
                self._tables_with_changed_key.add(table)
            self._keys[table] = key

    def _wait_for_worker(self) -> None:
        if worker := self._worker:
            try:
                wait_until(lambda: not worker.is_running or "streaming" in worker.output, "the worker", interval=0.02)
            except TimeoutError as error:
                raise ScenarioFailure("stuck", f"{error}:\n{worker.output}") from None

    def _end_worker(self, *, kill: bool) -> None:
        """It may have exited already, on a gap or in the middle of a migration. `_catch_up` finds what persists."""
        if worker := self._worker:
            self._worker = None
            try:
                worker.kill() if kill else worker.stop()
            except TimeoutError as error:
                raise ScenarioFailure("stuck", str(error)) from None
            if "panicked" in worker.output:
                raise ScenarioFailure("crash", worker.output)

    def _run_command(self, *arguments: Any) -> Result:
        try:
            result = self._stream.command(
                *arguments, "--format", "json", "--output-dir", self._stream.directory, expect=None
            )
        except subprocess.TimeoutExpired as error:
            log = (error.stderr or b"").decode(errors="replace")
            raise ScenarioFailure("stuck", f"{arguments} exceeded {error.timeout:g} s:\n{log[-3000:]}") from None
        if result.code not in (0, 1, 2):
            raise ScenarioFailure("crash", f"{arguments} exited with {result.code}:\n{result.stderr}")
        return result

    def _catch_up(self) -> Result:
        """Holds the one assertion: with exit code 0, every target equals its table."""
        if invalid_tables := [table for table in TABLES if not self._source.is_streamable(table)]:
            raise InvalidScenario(f"{invalid_tables} cannot be streamed")
        result = self._run_command("run", "--until-caught-up")
        if result.code == 0:
            self.counts["comparisons"] += 1
            for table, target in self._targets.items():
                try:
                    difference: object = self._source.find_differences(self._stream.sink, table, target)
                except Exception as error:  # The target lacks a column, or holds a value of another type.
                    difference = error
                if difference:
                    raise ScenarioFailure("divergence", f"{table}: {difference!r}\n{result.stderr}")
        return result

    def _open_plan(self) -> None:
        self._end_worker(kill=False)
        self._finish_open_plan()
        if self._catch_up().code == 1 and (plan := self._run_command("resync", "plan")).code == 0:
            self._open_digest = plan.json["digest"]

    def _execute_open_plan(self) -> None:
        if self._open_digest:
            self._execute_plan(self._open_digest)

    def _execute_plan(self, digest: str) -> Result:
        return self._run_command("resync", "execute", "--plan", self._stream.plan_file, "--approve", digest)

    def _end_plan(self, command: str) -> Result:
        return self._run_command("resync", command, "--plan", self._stream.plan_file)

    def _finish_open_plan(self) -> None:
        """The source has changed since this plan was made, so Tidemark may refuse it."""
        if digest := self._open_digest:
            self._open_digest = None
            if self._end_plan("promote").code == 0 or (
                self._execute_plan(digest).code == 0 and self._end_plan("promote").code == 0
            ):
                self.counts["resyncs"] += 1
            else:
                self._end_plan("cancel")

    def _resync(self) -> Result:
        """Returns the result of the first command that fails, else that of the promotion."""
        result = self._run_command("resync", "plan")
        if result.code == 0:
            result = self._execute_plan(result.json["digest"])
            if result.code == 0:
                result = self._end_plan("promote")
                self.counts["resyncs"] += 1
            else:
                self._end_plan("cancel")
        return result

    def _verify_targets(self) -> None:
        self._end_worker(kill=False)
        self._finish_open_plan()
        reports = []
        for _ in range(MAX_RECOVERIES):
            result = self._catch_up()
            if result.code == 0:
                return
            reports.append(result.stdout)
            if result.code == 1:
                result = self._resync()
            if result.code != 0 and not self._replace_target(result):
                raise ScenarioFailure("stuck", f"exit code {result.code}:\n{result.stdout}{result.stderr}")
        raise ScenarioFailure("stuck", f"no catch-up after {MAX_RECOVERIES} recoveries:\n{''.join(reports)}")

    def _replace_target(self, refusal: Result) -> bool:
        """Follows the remedy of the one intended refusal: a new key in a sink that cannot alter one."""
        error = refusal.json.get("error") or {}
        if self._stream.sink.kind not in SINKS_WITH_FIXED_KEYS or "another `target`" not in str(error.get("remedy")):
            return False
        for table, entry in zip(TABLES, self._stream.spec["tables"], strict=True):
            if table in self._tables_with_changed_key and re.search(rf"\b{entry['name']}\b", error["message"]):
                self._tables_with_changed_key.remove(table)
                self.counts["replaced targets"] += 1
                self._targets[table] = f"{table}_{self.counts['replaced targets']}"
                entry["target"] = self._targets[table]
                return True
        return False
