"""Runs one login's statements."""

import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from standin import capture, reference, tables, tracking
from standin.access import ADMINISTRATOR, Access
from standin.errors import SqlError, unsupported
from standin.instance import Instance
from standin.store import Store
from standin.syntax import Name, Node, literal, name_of, parse, spelt, split, word
from standin.translate import Relation, Translator

Result = tuple[Sequence[tuple[str, str]], Iterable[Sequence[Any]]]
"""Each column's name and type, and the rows."""
SQLITE_ERRORS = {"no such column": 207, "no such table": 208, "UNIQUE": 2627}


class Session:
    def __init__(self, instance: Instance, database: str, store: Store, user: str) -> None:
        self.in_transaction = False
        self._instance = instance
        self._database = database
        self._store = store
        self._access = Access(store, user)
        self._is_snapshot = False
        self._overrides_cost_limit = False

    def execute(self, statement: list[Node], parameters: dict[str, Any]) -> Result | None:
        try:
            return self._execute(statement, parameters)
        except (sqlite3.Error, SqlError) as error:
            if not self.in_transaction:
                self._store.sqlite.rollback()
            if isinstance(error, SqlError):
                raise
            number = next((number for text, number in SQLITE_ERRORS.items() if text in str(error)), 102)
            raise SqlError(number, str(error)) from error

    def _execute(self, statement: list[Node], parameters: dict[str, Any]) -> Result | None:
        store, translator = self._store, Translator(self._table, self._access.changes)
        match [word(node) for node in statement[:6]]:
            case ["SELECT", *_]:
                self._let_others_act(spelt(statement))
                sql, columns = translator.select(statement)
                return columns, store.sqlite.execute(sql, parameters)
            case ["SET", "TRANSACTION", "ISOLATION", "LEVEL", *level]:
                self._is_snapshot = level == ["SNAPSHOT"]
            case ["SET", "TEXTSIZE" | "ROWCOUNT", _] | ["RECONFIGURE"]:
                pass
            case ["SET", "QUERY_GOVERNOR_COST_LIMIT", "0"]:
                self._overrides_cost_limit = True
            case ["BEGIN", "TRANSACTION"]:
                self.in_transaction = True
                if self._is_snapshot:
                    store.run("BEGIN")
            case ["COMMIT", "TRANSACTION"]:
                self.in_transaction = False
                store.commit()
            case _ if not self._access.is_owner:
                raise SqlError(262, f"{spelt(statement[:2])} permission denied in database '{self._database}'.")
            case ["INSERT" | "UPDATE" | "DELETE", *_]:
                store.begin_writing()
                store.sqlite.execute(translator.sql(statement), parameters)
                if not self.in_transaction:
                    store.commit()
            case _ if not self._instance.run(spelt(statement)):
                with store.writing():
                    return self._define(statement)
        return None

    def _table(self, name: str) -> Relation:
        allows = self._store.value("SELECT snapshot_isolation_state FROM `sys.databases`")
        if self._is_snapshot and not allows and not name.startswith("sys."):
            raise SqlError(3952, "Snapshot isolation transaction failed, because it is not allowed in this database.")
        # Under a cost limit, each read of a user's table counts as too costly.
        is_limited = not self._overrides_cost_limit and self._store.value("SELECT cost_limit FROM engine")
        if is_limited and not self._access.is_owner and not name.startswith(("sys.", "cdc.")):
            raise SqlError(8649, "The query has been canceled because its estimated cost exceeds the threshold.", 17)
        return self._access.table(name)

    def _let_others_act(self, sql: str) -> None:
        """The capture job, and whatever a test has asked to happen just before changes are read."""
        reads_changes = "CHANGETABLE" in sql or "_CT]" in sql
        if not self._store.sqlite.in_transaction and "cdc" in sql:
            capture.scan_if_due(self._store)
        if reads_changes and self._store.run("SELECT 1 FROM hooks"):
            store = Store(self._instance.path(self._database))
            with closing(store.sqlite):
                other = Session(self._instance, self._database, store, ADMINISTRATOR)
                for (batch,) in store.run("DELETE FROM hooks RETURNING sql"):
                    for statement in parse(batch):
                        other.execute(statement, {})

    def _define(self, statement: list[Node]) -> Result | None:
        store = self._store
        match statement:
            case [Name(word="CREATE"), Name(word="TABLE"), Name() as table, list(body)]:
                tables.create(store, table, body)
            case [Name(word="ALTER"), Name(word="TABLE"), Name() as table, *change]:
                tables.alter(store, table, change)
            case [Name(word="CHECKPOINT")]:
                store.run("UPDATE engine SET checkpointed_version = (SELECT version FROM state)")
            case [Name(word="TRUNCATE"), Name(word="TABLE"), Name() as table]:
                tables.truncate(store, table)
            case [Name(word="DROP"), Name(word="TABLE"), Name() as table]:
                tables.drop(store, table)
            case [Name(word="CREATE"), Name(word="SECURITY"), *_, Name(word="ON"), Name() as table]:
                # Only the catalog has it: no row is hidden.
                policy = store.insert("objects", None, None, None)
                store.insert("sys.security_policies", policy, 1)
                store.insert("sys.security_predicates", policy, store.object_id(table.table), 0)
            case [Name(word="CREATE"), Name(word="USER"), Name(parts=(user,)), *_]:
                store.insert("grants", user, "CONNECT", "")
            case [Name(word="GRANT" | "REVOKE" as verb), *right, _, Name(parts=(user,))]:
                permission, _, on = spelt(right).partition(" ON ")
                securable = re.sub(" ", "", on.lower()) if "::" in on else on and name_of(on).table
                store.run(
                    "DELETE FROM grants WHERE (user, permission, securable) = (?, ?, ?)", user, permission, securable
                )
                if verb == "GRANT":
                    store.insert("grants", user, permission, securable)
            case [Name(word="EXEC"), Name() as procedure, *listed]:
                named = {word(it[0])[1:]: literal("".join(map(word, it[2:]))) for it in split(listed) if it}
                return self._call(procedure.table, named)
            case _:
                raise unsupported(spelt(statement))
        return None

    def _call(self, procedure: str, named: dict[str, Any]) -> Result | None:
        store = self._store
        table = f"{named.get('source_schema')}.{named.get('source_name')}"
        instance = named.get("capture_instance") or table.replace(".", "_")
        match procedure:
            case "sys.sp_cdc_enable_db":
                store.run("UPDATE `sys.databases` SET is_cdc_enabled = 1")
            case "sys.sp_cdc_enable_table":
                with tables.altering(store, store.object_id(table)):
                    capture.enable(store, store.object_id(table), instance, named.get("captured_column_list"))
            case "sys.sp_cdc_disable_table":
                with tables.altering(store, store.object_id(table)):
                    capture.disable(store, store.object_id(f"cdc.{instance}_CT"))
            case "sys.sp_cdc_cleanup_change_table":
                capture.clean_up(store, store.object_id(f"cdc.{instance}_CT"), named["low_water_mark"])
            case "sys.sp_cdc_start_job" | "sys.sp_cdc_stop_job":
                store.run("UPDATE jobs SET is_running = ?", "start" in procedure)
            case "sys.sp_cdc_change_job":
                for setting in named.keys() & {"pollinginterval", "retention"}:
                    store.run(f"UPDATE jobs SET {setting} = ?", named[setting])
            case "sys.sp_cdc_help_jobs":
                if not store.run("SELECT 1 FROM jobs"):
                    raise SqlError(208, "Invalid object name 'msdb.dbo.cdc_jobs'.")
                jobs = "SELECT 'capture', pollinginterval, 0 FROM jobs UNION SELECT 'cleanup', 0, retention FROM jobs"
                return list(reference.HELP_JOBS.items()), store.run(jobs)
            case "sys.sp_configure" if named["configname"] == "max text repl size":
                pass  # The stand-in has no such limit.
            case "sys.sp_configure" if named["configname"] == "query governor cost limit":
                store.run("UPDATE engine SET cost_limit = ?", named["configvalue"])
            case "standin.skip_lsns":
                store.run("UPDATE state SET commits = commits + ?", named["count"])
            case "standin.clean_up_change_tracking":
                tracking.clean_up(store)
            case "standin.skip_versions":
                store.run("UPDATE state SET version = version + ?", named["count"])
            case "standin.fail_over_to_a_server_with_no_jobs":
                store.run("DELETE FROM jobs")
            case "standin.before_changes_are_read":
                store.insert("hooks", named["sql"])
            case _:
                raise SqlError(2812, f"Could not find stored procedure '{procedure}'.")
        return None
