"""The differential test's seeds and its minimiser, without Tidemark."""

from collections import Counter

from differential.postgres import PostgresGenerator
from differential.runner import ScenarioFailure
from differential.scenario import Outcome, minimize_failure
from differential.sources import TABLES, PostgresSource
from differential.steps import Action, Step, parse_history


def test_a_seed_determines_the_steps_and_leaves_streamable_tables(source_server, cleanup):
    def generate_history(seed):
        source = PostgresSource(cleanup.enter_context(source_server.create_database()), cleanup)
        history = []

        def apply_step(step):
            history.append(step)
            if step.action in (Action.SQL, Action.OTHER_SQL):
                return source.execute(step.argument, int(step.action is Action.OTHER_SQL))
            return True

        PostgresGenerator(seed, source, apply_step).generate_scenario(round_count=10)
        assert all(map(source.is_streamable, TABLES))
        return history

    assert generate_history(1) == generate_history(1) != generate_history(2)


def test_minimising_keeps_only_the_steps_that_the_failure_needs():
    required_steps = parse_history("sql 3\nsql 11\nverify")

    def replay(history):
        kind = "divergence" if all(step in history for step in required_steps) else "stuck"
        return Outcome(history, Counter(), ScenarioFailure(kind, ""))

    history = [*(Step(Action.SQL, str(number)) for number in range(20)), Step(Action.VERIFY)]

    assert minimize_failure(replay(history), replay).history == required_steps
