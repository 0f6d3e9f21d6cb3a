"""The time, CPU time and memory that one piece of work takes."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.profiling import profiled
from lab import LabError
from lab.commands import run
from lab.server import Server
from lab.stream import Variables, environment

TIME_LIMIT = 3600


@dataclass(frozen=True)
class Timing:
    seconds: float
    own_cpu_seconds: float | None = None
    """None for work that is done inside the servers."""
    peak_bytes: int | None = None

    def then(self, other: Timing) -> Timing:
        cpu = (self.own_cpu_seconds or 0) + (other.own_cpu_seconds or 0)
        return Timing(self.seconds + other.seconds, cpu, max(self.peak_bytes or 0, other.peak_bytes or 0))


@dataclass(frozen=True)
class Sample:
    timing: Timing
    source_cpu_seconds: float
    sink_cpu_seconds: float | None


Round = dict[str, Sample]
"""By the contender's name."""


def measure(work: Callable[[], Timing], source: Server, sink: Server | None) -> Sample:
    source_cpu, sink_cpu = source.cpu_seconds(), sink.cpu_seconds() if sink else 0
    with profiled({"source": source, "sink": sink}):
        timing = work()
    return Sample(timing, source.cpu_seconds() - source_cpu, sink.cpu_seconds() - sink_cpu if sink else None)


def timed(*command: str | Path, env: Variables | None = None, expect: int = 0) -> tuple[Timing, str]:
    """Runs a program from its start to its end. Also returns all that it printed."""
    timer = (sys.executable, "-I", "-S", Path(__file__).with_name("timed.py"))
    done = run(*timer, *command, env=environment(env), check=False, timeout=TIME_LIMIT)
    if done.returncode != expect:
        raise LabError(f"{command[0]} exited with {done.returncode}, not {expect}:\n{done.stderr}")
    return Timing(*json.loads(done.stdout)), done.stderr
