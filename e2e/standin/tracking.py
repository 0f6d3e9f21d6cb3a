"""Change Tracking: a side table of keys for each table, which CHANGETABLE folds to one row a key."""

from standin import reference, values
from standin.errors import SqlError
from standin.store import Store
from standin.translate import Relation, quoted

INSERT, UPDATE, DELETE = 1, 2, 3
SIDE_TABLE = 209


def is_on(store: Store) -> bool:
    return bool(store.run("SELECT 1 FROM `sys.change_tracking_databases`"))


def min_valid_version(store: Store, object_id: int | None) -> int | None:
    sql = "SELECT min_valid_version FROM `sys.change_tracking_tables` WHERE object_id = ?"
    version: int | None = store.value(sql, object_id)
    return version


def enable(store: Store, object_id: int) -> None:
    if not is_on(store):
        raise SqlError(1718, "Change tracking must be enabled on the database before it can be enabled on a table.")
    if not (key := store.key(object_id)):
        raise SqlError(4997, "Cannot enable change tracking on the table. It requires a primary key.")
    columns = ", ".join(f"{quoted(name)} COLLATE {collation or 'BINARY'}" for name, collation in key)
    store.run(f"CREATE TABLE tracked{object_id} (_version, _operation, {columns})")
    store.run(f"CREATE INDEX by_version{object_id} ON tracked{object_id} (_version)")
    store.run("INSERT INTO `sys.change_tracking_tables` SELECT ?, version, version FROM state", object_id)
    store.insert("sys.internal_tables", object_id, SIDE_TABLE, values.now())


def disable(store: Store, object_id: int) -> None:
    store.run(f"DROP TABLE IF EXISTS tracked{object_id}")
    store.run("DELETE FROM `sys.change_tracking_tables` WHERE object_id = ?", object_id)
    store.run("DELETE FROM `sys.internal_tables` WHERE parent_id = ?", object_id)


def truncated(store: Store, object_id: int) -> None:
    """As if tracking had just been enabled, and so that every earlier version fails validation."""
    if min_valid_version(store, object_id) is not None:
        store.run("UPDATE state SET version = version + 1")
        disable(store, object_id)
        enable(store, object_id)


def clean_up(store: Store) -> None:
    """As when the retention period has passed for every change."""
    store.run("UPDATE `sys.change_tracking_tables` SET min_valid_version = (SELECT version FROM state)")
    store.run("DELETE FROM `sys.dm_tran_commit_table` WHERE commit_ts < (SELECT version FROM state)")
    for (object_id,) in store.run("SELECT object_id FROM `sys.change_tracking_tables`"):
        store.run(f"DELETE FROM tracked{object_id}")


def add_triggers(store: Store, object_id: int) -> None:
    if min_valid_version(store, object_id) is None:
        return
    key = [quoted(name) for name, _ in store.key(object_id)]
    moved = " OR ".join(f"old.{name} <> new.{name} COLLATE BINARY" for name in key)

    def record(operation: int, image: str, condition: str = "1") -> str:
        cells = ", ".join(f"{image}.{name}" for name in key)
        return f"INSERT INTO tracked{object_id} SELECT version + 1, {operation}, {cells} FROM state WHERE {condition};"

    update = record(DELETE, "old", moved) + record(INSERT, "new", moved) + record(UPDATE, "new", f"NOT ({moved})")
    for event, body in (("INSERT", record(INSERT, "new")), ("DELETE", record(DELETE, "old")), ("UPDATE", update)):
        store.add_trigger(object_id, f"track{object_id}", event, f"{body} UPDATE state SET has_tracked = 1;")


def changes(store: Store, object_id: int, since: str) -> Relation:
    """A version that is too old raises no error. Which spelling a key has is not defined."""
    if min_valid_version(store, object_id) is None:
        raise SqlError(22105, f"Change tracking is not enabled on table '{store.name(object_id)}'.")
    names = [name for name, _ in store.key(object_id)]
    key, order = ", ".join(map(quoted, names)), "rowid * 4 + _operation"
    sql = f"""(SELECT max(_version) AS sys_change_version, {key},
        CASE WHEN max({order}) % 4 = {DELETE} THEN 'D' WHEN min({order}) % 4 = {INSERT} THEN 'I' ELSE 'U' END
            AS sys_change_operation
        FROM tracked{object_id} WHERE _version > coalesce({since}, -1) GROUP BY {key})"""
    types = store.columns(object_id)
    return sql, {**reference.CHANGETABLE, **{name.lower(): types[name.lower()] for name in names}}
