"""`compare --live` of rows that are updated faster than the stream delivers them."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lab import wait_until

NO_DIFFERENCES = {"missingInTarget": 0, "extraInTarget": 0, "valueMismatch": 0}


@contextmanager
def repeat_write(write, interval):
    """Calls `write(iteration)` in a thread, for the length of the block."""
    stop_event = threading.Event()

    def run_loop():
        for iteration in itertools.takewhile(lambda _: not stop_event.wait(interval), itertools.count()):
            write(iteration)

    with ThreadPoolExecutor(1) as executor:
        writing = executor.submit(run_loop)
        try:
            yield
        finally:
            stop_event.set()
        writing.result()


def start_worker(stream):
    stream.catch_up()
    worker = stream.start()
    wait_until(lambda: "streaming" in worker.output, "the reader")


def create_documents(source, row_count):
    source.query(
        f"""CREATE TABLE documents (id int PRIMARY KEY, counter bigint, body text);
        ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
        INSERT INTO documents SELECT n, 0, rpad('', 2500, md5(n::text)) FROM generate_series(1, {row_count}) n"""
    )
    return "public.documents"


# The larger count does not fit one sampler.
@pytest.mark.parametrize("wrong_count", [10, pytest.param(2500, marks=pytest.mark.full_only)])
def test_a_wrong_toast_value_is_found_in_frequently_updated_rows(source, postgres_sink, make_stream, wrong_count):
    stream = make_stream(source, postgres_sink, [create_documents(source, wrong_count + 20)])
    stream.catch_up()
    assert stream.report("compare")["tables"][0]["unverifiedRows"] == 0
    postgres_sink.query(f"UPDATE documents SET body = 'wrong' WHERE id <= {wrong_count}")
    start_worker(stream)
    interval = 0.05 if wrong_count == 10 else 1
    with (
        source.connect() as connection,
        repeat_write(lambda _: connection.execute("UPDATE documents SET counter = counter + 1"), interval),
    ):
        report = stream.command("compare", "--live", "--format", "json", expect=1, timeout=280).json
    assert report["totals"] == NO_DIFFERENCES | {"valueMismatch": wrong_count}
    assert (report["equal"], report["tables"][0]["unverifiedRows"]) == (False, 0)


def test_rows_that_never_match_and_never_keep_a_value_are_unverified(source, postgres_sink, make_stream):
    stream = make_stream(source, postgres_sink, [create_documents(source, 5)])
    stream.catch_up()
    # A deferred trigger fires after the sink has read its write back.
    postgres_sink.query(
        """CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE documents SET counter = -abs(counter) WHERE id = NEW.id; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER negate AFTER INSERT OR UPDATE ON documents INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.counter > 0) EXECUTE FUNCTION negate();
        ALTER TABLE documents ENABLE ALWAYS TRIGGER negate"""
    )
    start_worker(stream)
    update = "UPDATE documents SET counter = counter + 1 WHERE id <= 2"
    with source.connect() as connection, repeat_write(lambda _: connection.execute(update), 0.005):
        wait_until(lambda: postgres_sink.value("SELECT min(counter) < 0 FROM documents"), "a wrong value")
        report = stream.report("compare", "--live", expect=2, env={"TIDEMARK_TIME_LIMIT": "12s"})
    assert (report["equal"], report["totals"]) == (False, NO_DIFFERENCES)
    assert (report["unverifiedRows"], report["tables"][0]["unverifiedRows"]) == (2, 2)
    assert "value for value" not in (stream.directory / "cdc_compare.md").read_text()


@pytest.mark.default_cases(destination="clickhouse")
def test_rows_that_alternate_count_up_or_come_and_go_are_equal(origin, destination, pipe):
    table = origin.create("orders", 200)
    stream = pipe([table])
    start_worker(stream)

    def write(iteration):
        alternating = [("update", row, "ab"[iteration % 2]) for row in range(1, 100)]
        counting = [("update", row, str(iteration)) for row in range(100, 200)]
        queue = [("insert", 1000 + iteration, "new"), ("delete", 999 + iteration, None)]
        origin.commit([(table, change) for change in (*alternating, *counting, *queue)])

    with repeat_write(write, 0.01):
        report = stream.report("compare", "--live")
    assert (report["equal"], report["totals"], report["unverifiedRows"]) == (True, NO_DIFFERENCES, 0)
