"""Runs, replays and minimises one scenario, in databases of its own."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from differential.mysql import MySqlGenerator
from differential.postgres import PostgresGenerator
from differential.runner import InvalidScenario, Runner, ScenarioFailure
from differential.sources import TABLES, MySqlSource, PostgresSource, Source
from differential.steps import Action, Step, format_history
from lab import ClickHouse, Postgres, PostgresDatabase, Stream
from lab.mysql import MariaDb, MySql, MySqlDatabase
from lab.redis import Redis
from lab.server import Server

SOURCE_SERVERS: dict[str, Callable[[], Server]] = {"postgres": Postgres, "mysql": MySql, "mariadb": MariaDb}
SINK_SERVERS: dict[str, Callable[[], Server]] = {"postgres": Postgres, "clickhouse": ClickHouse, "redis": Redis}
ROUND_COUNT = 5


@dataclass(frozen=True)
class Outcome:
    history: list[Step]
    counts: Counter[str]
    failure: ScenarioFailure | None

    def format_failure(self, heading: str) -> str:
        """The text is a valid history: all but the steps are comments."""
        comments = "".join(f"# {line}\n" for line in f"{heading}\n{self.failure}".splitlines())
        return comments + format_history(self.history)


def run_seed(source_server: Server, sink_server: Server, seed: int) -> Outcome:
    def generate_steps(source: Source, runner: Runner) -> None:
        generator_class = PostgresGenerator if isinstance(source, PostgresSource) else MySqlGenerator
        generator_class(seed, source, runner.apply_step).generate_scenario(ROUND_COUNT)

    return _run_scenario(source_server, sink_server, generate_steps)


def replay_history(source_server: Server, sink_server: Server, history: Sequence[Step]) -> Outcome:
    def replay_steps(_source: Source, runner: Runner) -> None:
        for step in history:
            runner.apply_step(step)

    return _run_scenario(source_server, sink_server, replay_steps)


def minimize_failure(outcome: Outcome, replay: Callable[[list[Step]], Outcome]) -> Outcome:
    """Removes ever smaller runs of steps, for as long as the same kind of failure remains."""
    assert outcome.failure is not None
    kind = outcome.failure.kind
    chunk_size = len(outcome.history)
    while chunk_size := chunk_size // 2:
        end = len(outcome.history) - 1
        while end > 0:
            start = max(0, end - chunk_size)
            kept_steps = [step for step in outcome.history[start:end] if _ends_transaction(step)]
            candidate = outcome.history[:start] + kept_steps + outcome.history[end:]
            try:
                if candidate != outcome.history and (result := replay(candidate)).failure:
                    outcome = result if result.failure.kind == kind else outcome
            except InvalidScenario:
                pass
            end = min(start, len(outcome.history) - 1)
    return outcome


def _ends_transaction(step: Step) -> bool:
    """Without such a step, the scenario's own locks would block the stream."""
    return step.action in (Action.SQL, Action.OTHER_SQL) and step.argument in ("COMMIT", "ROLLBACK")


def _run_scenario(source_server: Server, sink_server: Server, apply_steps: Callable[[Source, Runner], None]) -> Outcome:
    with ExitStack() as cleanup:
        database = cleanup.enter_context(source_server.create_database())
        sink = cleanup.enter_context(sink_server.create_database())
        source: Source
        if isinstance(database, PostgresDatabase):
            source = PostgresSource(database, cleanup)
        else:
            assert isinstance(database, MySqlDatabase)
            source = MySqlSource(database, cleanup)
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tidemark-differential-")))
        tables = [f"{source.schema}.{table}" for table in TABLES]
        runner = Runner(source, cleanup.enter_context(Stream(database, sink, tables, directory)))
        try:
            apply_steps(source, runner)
        except ScenarioFailure as failure:
            return Outcome(runner.history, runner.counts, failure)
        except Exception as error:
            error.add_note(format_history(runner.history))
            raise
        return Outcome(runner.history, runner.counts, None)
