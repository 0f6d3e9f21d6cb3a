"""`make demo` on a machine where no node can start."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from lab import tools
from lab.commands import REPOSITORY


@pytest.fixture
def scratch():
    """The demo's TMPDIR. Unlike `tmp_path`, the account that runs PostgreSQL can enter it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def demo(scratch, tidemark):
    tools.postgres()
    tools.libchdb()
    # With only the base system's shell on its PATH, the demo lacks the programs that a node needs.
    with tempfile.TemporaryDirectory() as programs:
        (Path(programs) / "sh").symlink_to("/bin/sh")
        env = {**os.environ, "PATH": programs, "TMPDIR": str(scratch), "TIDEMARK_BIN": str(tidemark.path)}
        with subprocess.Popen(
            [sys.executable, "-m", "demo"],
            cwd=REPOSITORY / "e2e",
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            yield process
            process.terminate()


def test_falls_back_to_the_command_line(demo, scratch):
    story, _ = demo.communicate()

    assert demo.returncode == 0, story
    assert "No cluster can start here" in story
    assert re.search(r"up to \d+ deletes, plus \d+ an hour", story)
    assert "$ tidemark resync promote" in story
    assert "equal the source, value for value" in story
    assert list(scratch.iterdir()) == []


def test_ctrl_c_leaves_nothing_behind(demo, scratch):
    assert any("2. Lose history" in line for line in demo.stdout)
    servers = psutil.Process(demo.pid).children()

    demo.send_signal(signal.SIGINT)
    demo.communicate()

    assert demo.returncode == 130
    assert len(servers) == 2
    assert not any(server.is_running() for server in servers)
    assert list(scratch.iterdir()) == []
