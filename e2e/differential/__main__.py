"""Runs random scenarios for a time, and writes the history of each one that fails."""

import argparse
import itertools
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from differential.scenario import SINK_SERVERS, SOURCE_SERVERS, minimize_failure, replay_history, run_seed
from differential.steps import parse_history
from lab.commands import REPOSITORY, unwind_on_signals
from lab.server import Server


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0, help="start scenarios for this long; 0 runs each pair once")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="of the first scenario")
    parser.add_argument("--source", action="append", choices=SOURCE_SERVERS, help="repeatable; all by default")
    parser.add_argument("--sink", action="append", choices=SINK_SERVERS, help="repeatable; all by default")
    parser.add_argument("--replay", type=Path, metavar="HISTORY", help="run these steps in place of a seed's")
    parser.add_argument("--minimize", action="store_true", help="remove the steps that a failure does not need")
    parser.add_argument("--output-dir", type=Path, default=REPOSITORY / "target/differential")
    options = parser.parse_args()
    if options.replay and len(options.source or []) != 1:
        parser.error("--replay needs exactly one --source, in whose dialect the history is")
    return options


def run_scenarios(options: argparse.Namespace, cleanup: ExitStack) -> Counter[str]:
    @cache
    def get_server(_role: str, server_class: Callable[[], Server]) -> Server:
        return cleanup.enter_context(server_class())

    pairs = [(source, sink) for sink in options.sink or SINK_SERVERS for source in options.source or SOURCE_SERVERS]
    deadline = time.monotonic() + options.seconds
    totals: Counter[str] = Counter(scenarios=0, failures=0)
    for seed, (source, sink) in enumerate(itertools.cycle(pairs) if options.seconds else pairs, options.seed):
        if options.seconds and time.monotonic() > deadline:
            break
        arguments = f"--source {source} --sink {sink} " + (
            f"--replay {options.replay}" if options.replay else f"--seed {seed}"
        )
        print(f"{arguments}: ", end="", flush=True)
        servers = get_server("source", SOURCE_SERVERS[source]), get_server("sink", SINK_SERVERS[sink])
        replay = partial(replay_history, *servers)
        outcome = replay(parse_history(options.replay.read_text())) if options.replay else run_seed(*servers, seed)
        totals.update(outcome.counts, scenarios=1)
        if outcome.failure is None:
            print("passed", flush=True)
            continue
        totals["failures"] += 1
        if options.minimize:
            outcome = minimize_failure(outcome, replay)
        report = outcome.format_failure(arguments)
        options.output_dir.mkdir(parents=True, exist_ok=True)
        path = options.output_dir / f"{source}-{sink}-{seed}.txt"
        path.write_text(report)
        print(f"FAILED, see {path}\n{report}", flush=True)
    return totals


def main() -> None:
    options = parse_options()
    unwind_on_signals()
    with ExitStack() as cleanup:
        totals = run_scenarios(options, cleanup)
    print(", ".join(f"{count} {name}" for name, count in totals.items()))
    sys.exit(1 if totals["failures"] else 0)


if __name__ == "__main__":
    main()
