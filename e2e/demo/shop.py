"""The source that both stories stream, and what happens to it."""

from demo.narrator import say
from lab import Application, Database, PostgresDatabase, create_orders, differences, wait_until

STREAM = "shop"
TABLES = ("public.orders", "public.refunds")
# Each inserts, updates and deletes a row: far more than a plan's initial headroom of 1,000 rows.
REVIEW_TRANSACTIONS = 1500


def open_shop(source: PostgresDatabase) -> Application:
    for table, rows in zip(TABLES, (50_000, 2_000), strict=True):
        create_orders(source, table, rows)
    return Application(source, *TABLES, pause=0.004)


def lose_history(source: PostgresDatabase, application: Application) -> None:
    say("The application keeps writing. To save hours, max_slot_wal_keep_size is lowered until the log outgrows it.")
    application.wait_for(30)
    source.server.lose_slot(STREAM)
    logged = next(line for line in source.server.log.read_text().splitlines() if "invalidating" in line)
    say(f"PostgreSQL logs: {logged.split('LOG:')[-1].strip()}")


def delay_approval(application: Application) -> None:
    say(f"The review takes a while. Meanwhile the application commits {REVIEW_TRANSACTIONS:,} more transactions.")
    application.wait_for(REVIEW_TRANSACTIONS)


def prove_equal(source: PostgresDatabase, sink: Database) -> None:
    wait_until(lambda: not any(differences(source, sink, table) for table in TABLES), "the target to equal the source")
    rows = sum(source.value(f"SELECT count(*) FROM {table}") for table in TABLES)
    say(f"Checked without Tidemark: all {rows:,} rows in {sink.kind} equal the source, value for value.")


def wait_for_reader_to_stop(source: PostgresDatabase) -> None:
    wait_until(lambda: not source.query("SELECT FROM pg_replication_slots WHERE active"), "the worker to stop")
