"""The steps of a scenario. A history has one on each line, and can be edited and replayed."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self


class Action(StrEnum):
    SQL = auto()
    OTHER_SQL = auto()
    """Runs a statement in a second session."""
    START = auto()
    """Starts a worker, with the argument as its failpoint."""
    WAIT = auto()
    """Waits until the worker streams or has exited."""
    SLEEP = auto()
    STOP = auto()
    KILL = auto()
    PLAN = auto()
    """Catches up. On a gap, makes a plan and leaves it open."""
    EXECUTE = auto()
    """Executes the open plan and does not promote it."""
    VERIFY = auto()
    """Catches up, resyncs after each gap, and compares."""


@dataclass(frozen=True)
class Step:
    action: Action
    argument: str = ""

    @classmethod
    def parse(cls, line: str) -> Self:
        action, _, argument = line.strip().partition(" ")
        return cls(Action(action), argument)

    def __str__(self) -> str:
        return f"{self.action} {self.argument}".rstrip()


def parse_history(text: str) -> list[Step]:
    """Ignores empty lines and those that start with `#`."""
    return [Step.parse(line) for line in text.splitlines() if line.strip() and not line.startswith("#")]


def format_history(steps: Iterable[Step]) -> str:
    return "".join(f"{step}\n" for step in steps)
