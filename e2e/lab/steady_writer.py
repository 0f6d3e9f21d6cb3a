"""Writes at a fixed rate, whatever the database."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from lab.application import ORDER_CHANGE, insert_orders_sql
from lab.commands import wait_until
from lab.postgres import PostgresDatabase

TICK_SECONDS = 0.1
WriteSteps = Callable[[int, int], None]
"""Makes the steps from the first number to the second, inclusive. The first step is 1."""


class SteadyWriter:
    """For the length of a `with` block, calls `write_steps` for the steps that are due. It catches up after a delay."""

    def __init__(self, write_steps: WriteSteps, steps_per_second: float) -> None:
        self.step_count = 0
        self._write_steps = write_steps
        self._steps_per_second = steps_per_second
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._executor = ThreadPoolExecutor(1)
        self._writing = self._executor.submit(self._write_until_stopped)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._executor.shutdown()
        self._writing.result()

    def wait_for_steps(self, count: int) -> None:
        """Returns once `count` more steps are committed."""
        expected_count = self.step_count + count
        wait_until(lambda: self.step_count >= expected_count or self._writing.done(), "the writer", timeout=120)
        if self._writing.done():
            self._writing.result()

    def _write_until_stopped(self) -> None:
        started_at = time.monotonic()
        while not self._stopping.wait(TICK_SECONDS):
            due_count = int((time.monotonic() - started_at) * self._steps_per_second)
            if due_count > self.step_count:
                self._write_steps(self.step_count + 1, due_count)
                self.step_count = due_count


def build_order_steps(database: PostgresDatabase, table: str, row_count: int) -> WriteSteps:
    """For a table from `create_orders`: each step inserts a row, updates one and deletes the oldest."""

    def write_steps(first: int, last: int) -> None:
        database.query(
            f"{insert_orders_sql(table, row_count + first, row_count + last)};"
            f"UPDATE {table} SET {ORDER_CHANGE} WHERE id BETWEEN {row_count // 2 + first} AND {row_count // 2 + last};"
            f"DELETE FROM {table} WHERE id BETWEEN {first} AND {last}"
        )

    return write_steps
