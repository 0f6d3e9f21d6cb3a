"""What one login may see and read in a database, and the built-in functions, most of which depend on that."""

import json
import zlib
from collections.abc import Callable
from typing import Any

from standin import capture, reference, tracking, values
from standin.errors import SqlError
from standin.store import Store
from standin.syntax import name_of
from standin.translate import Relation, quoted

ADMINISTRATOR = "sa"
HIDING_ROWS = ("sys.tables", "sys.columns", "sys.indexes", "sys.index_columns", "sys.change_tracking_tables")
SERVER_START = values.now()
TYPE_NAMES = {number: name for name, number in values.TYPE_IDS.items()}


class Access:
    """A securable is `schema.table`, `schema::name`, or empty for the database."""

    def __init__(self, store: Store, user: str) -> None:
        self._store = store
        self._user = user
        functions: dict[str, Callable[..., Any]] = {
            "change_tracking_current_version": self._current_version,
            "change_tracking_min_valid_version": self._min_valid_version,
            "checksum": _checksum,
            "collationproperty": lambda name, _: name and json.dumps(["int", values.code_page(name)]),
            "concat": lambda *parts: "".join(str(part) for part in parts if part is not None),
            "databasepropertyex": lambda _, name: _variant({"Updateability": "READ_WRITE"}[name]),
            "db_name": lambda: store.value("SELECT name FROM `sys.databases`"),
            "getdate": values.now,
            "getutcdate": values.get_utc_now,
            "has_perms_by_name": self._has_permission,
            # Nobody here is in a role, and its page says that dbo is not either.
            "is_member": lambda _: 0,
            "is_visible": self._is_visible,
            "object_definition": self._definition,
            "object_id": lambda name: found if self._is_visible(found := store.find(name_of(name).table)) else None,
            "quotename": lambda name: f"[{name.replace(']', ']]')}]",
            "replicate": lambda text, times: text * times,
            "schema_name": lambda schema_id: store.name(schema_id).split(".")[0],
            "sql_variant_property": lambda value, _: value and _variant(values.type_named(json.loads(value)[0]).name),
            "type_name": TYPE_NAMES.get,
            "user_name": lambda: "dbo" if self.is_owner else user,
        }
        for name, function in functions.items():
            store.sqlite.create_function(name, -1, function)

    @property
    def is_owner(self) -> bool:
        return self._user == ADMINISTRATOR

    def holds(self, permission: str, securable: str = "") -> bool:
        """`permission` is a pattern."""
        schema = f"schema::{securable.split('.')[0]}"
        sql = "SELECT 1 FROM grants WHERE user = ? AND permission LIKE ? AND securable IN ('', ?, ?)"
        return self.is_owner or bool(self._store.run(sql, self._user, permission, securable, schema))

    def table(self, name: str) -> Relation:
        if name.startswith("cdc.") and not capture.is_on(self._store):
            raise SqlError(208, f"Invalid object name '{name}'.")
        columns = reference.CATALOG.get(name) or self._store.columns(self._store.object_id(name))
        if name == "sys.databases":
            tempdb = f"SELECT 'tempdb', 2, 0, 0, '{values.DEFAULT_COLLATION}', '{SERVER_START}'"
            return f"(SELECT * FROM {quoted(name)} UNION ALL {tempdb})", columns
        if name == "sys.dm_tran_commit_table" and not self.is_owner:
            checkpointed = "commit_ts <= (SELECT checkpointed_version FROM engine)"
            return f"(SELECT * FROM {quoted(name)} WHERE {checkpointed})", columns
        if name.startswith("sys.dm_") and not self.holds("VIEW DATABASE STATE"):
            raise SqlError(297, "The user does not have permission to perform this action.")
        if not name.startswith("sys."):
            self._require("SELECT", name)
        if name in HIDING_ROWS:
            return f"(SELECT * FROM {quoted(name)} WHERE is_visible(object_id))", columns
        return quoted(name), columns

    def changes(self, name: str, since: str) -> Relation:
        object_id = self._store.object_id(name)
        self._require("VIEW CHANGE TRACKING", name)
        return tracking.changes(self._store, object_id, since)

    def _require(self, permission: str, name: str) -> None:
        if not self.holds(permission, name):
            raise SqlError(229, f"The {permission} permission was denied on the object '{name}'.", 14)

    def _is_visible(self, object_id: int | None) -> bool:
        name = self._store.name(object_id or 0)
        permissions = ("SELECT", "VIEW DEFINITION", "VIEW CHANGE TRACKING")
        return object_id is not None and any(self.holds(permission, name) for permission in permissions)

    def _has_permission(self, securable: str, kind: str, permission: str, *_column: str) -> bool | None:
        if permission not in reference.PERMISSIONS:
            return None
        if kind == "SCHEMA":
            exists = securable != "cdc" or capture.is_on(self._store)
            return exists and self.holds(permission, f"schema::{securable}")
        return self.holds(permission, {"DATABASE": "", "OBJECT": name_of(securable).table}[kind])

    def _definition(self, object_id: int) -> Any:
        sql = "SELECT definition FROM objects WHERE object_id = ?"
        return self._store.value(sql, object_id) if self.holds("VIEW DEFINITION") else None

    def _current_version(self) -> Any:
        return self._store.value("SELECT version FROM state") if tracking.is_on(self._store) else None

    def _min_valid_version(self, object_id: int) -> int | None:
        is_allowed = self.holds("VIEW CHANGE TRACKING", self._store.name(object_id))
        return tracking.min_valid_version(self._store, object_id) if is_allowed else None


def _variant(text: str) -> str:
    return json.dumps([reference.SYSNAME, text])


def _checksum(*cells: Any) -> int:
    """Equal for equal keys, and on purpose for many that are not."""
    fold = values.COLLATIONS["Latin1_General_CI_AI"]
    plain = [fold(cell) if isinstance(cell, str) else cell for cell in cells]
    return (zlib.crc32(repr(plain).encode()) % 1021 - 510) * 4_000_000
