"""Running programs and waiting for things."""

import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class LabError(Exception):
    """The lab could not do what was asked of it."""


def run(
    *command: str | Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. A failure carries what the program printed."""
    done = subprocess.run(command, input=stdin, env=env, cwd=cwd, timeout=timeout, capture_output=True, text=True)
    if check and done.returncode != 0:
        raise LabError(f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def wait_until[T](condition: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.1) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value


def last_lines(log: Path, count: int = 20) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-count:])


def unwind_on_signals() -> None:
    """Turns the first signal to stop into KeyboardInterrupt, and ignores later ones so that cleanup ends."""
    stopping = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in stopping:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in stopping:
        signal.signal(number, interrupt)
