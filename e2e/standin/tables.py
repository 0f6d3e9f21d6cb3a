"""Statements that define tables."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from standin import capture, tracking, values
from standin.errors import SqlError, unsupported
from standin.store import Store
from standin.syntax import Name, Node, spelt, split, word
from standin.translate import quoted

AFTER_TYPE = ("COLLATE", "MASKED", "ENCRYPTED", "NOT", "NULL", "PRIMARY", "UNIQUE", "DEFAULT", "SPARSE", "COLUMN_SET")
CLR_TYPE = 240


@contextmanager
def altering(store: Store, object_id: int) -> Iterator[None]:
    store.drop_triggers(object_id)
    yield
    tracking.add_triggers(store, object_id)
    capture.add_triggers(store, object_id)
    # No two changes may fall in one step of a datetime.
    time.sleep(0.004)
    store.run("UPDATE `sys.tables` SET modify_date = ? WHERE object_id = ?", values.now(), object_id)


def create(store: Store, table: Name, body: list[Node]) -> None:
    object_id = store.insert("objects", None, table.table, None)
    # A table's own id serves as its schema's, for SCHEMA_NAME.
    store.insert("sys.tables", table.parts[-1], object_id, object_id, values.now(), 0)
    columns, indexes = [], []
    for item in split(body):
        words = [word(node) for node in item]
        if words[0] in ("PRIMARY", "UNIQUE") and isinstance(listed := item[-1], list):
            indexes.append((words[0] == "PRIMARY", [_name(name) for (name,) in split(listed)]))
        else:
            columns.append(_define(store, object_id, item))
            indexes += [(kind == "PRIMARY", [_name(item[0])]) for kind in ("PRIMARY", "UNIQUE") if kind in words]
    for index_id, (is_primary, names) in enumerate(indexes, 1):
        store.insert("sys.indexes", object_id, index_id, 1, is_primary, 0, 0, 0)
        for ordinal, name in enumerate(names, 1):
            column = (object_id, _column_id(store, object_id, name))
            store.insert("sys.index_columns", object_id, index_id, column[1], ordinal)
            if is_primary:
                store.run("UPDATE `sys.columns` SET is_nullable = 0 WHERE (object_id, column_id) = (?, ?)", *column)
        columns.append(f"UNIQUE ({', '.join(map(quoted, names))})")
    store.run(f"CREATE TABLE {quoted(table.table)} ({', '.join(columns)})")


def alter(store: Store, table: Name, change: list[Node]) -> None:
    object_id, prefix = store.object_id(table.table), f"ALTER TABLE {quoted(table.table)}"
    with altering(store, object_id):
        match change:
            case [Name(word="ENABLE"), Name(word="CHANGE_TRACKING")]:
                tracking.enable(store, object_id)
            case [Name(word="DISABLE"), Name(word="CHANGE_TRACKING")]:
                tracking.disable(store, object_id)
            case [Name(word="SWITCH"), Name(word="TO"), Name() as destination]:
                _switch(store, table, destination)
            case [Name(word="ADD"), *definition]:
                store.run(f"{prefix} ADD {_define(store, object_id, definition)}")
            case [Name(word="DROP"), Name(word="COLUMN"), column]:
                _forget(store, object_id, _name(column))
                store.run(f"{prefix} DROP {quoted(_name(column))}")
            case [Name(word="ALTER"), Name(word="COLUMN"), column, Name(word="ADD"), Name(word="MASKED"), *_]:
                masked = "UPDATE `sys.columns` SET is_masked = 1 WHERE object_id = ? AND name = ?"
                store.run(masked, object_id, _name(column))
            case [Name(word="ALTER"), Name(word="COLUMN"), column, *rest]:
                name = _name(column)
                _define(store, object_id, [column, *rest], _forget(store, object_id, name))
                declared = store.columns(object_id)[name.lower()]
                for changed in (object_id, *capture.instances(store, object_id)):
                    store.run("UPDATE declared SET type = ? WHERE object_id = ? AND name = ?", declared, changed, name)
                    converted = f"{quoted(name)} = convert({quoted(name)}, ?, '')"
                    store.run(f"UPDATE {quoted(store.name(changed))} SET {converted}", declared)
            case _:
                raise unsupported(spelt(change))


def _switch(store: Store, source: Name, destination: Name) -> None:
    """Moves all rows, with no trace in CDC. The caller has dropped the triggers of `source`."""
    for table in (source, destination):
        if tracking.min_valid_version(store, store.object_id(table.table)) is not None:
            raise SqlError(4900, f"The ALTER TABLE SWITCH statement failed for table '{table.table}'.")
    with altering(store, store.object_id(destination.table)):
        store.run(f"INSERT INTO {quoted(destination.table)} SELECT * FROM {quoted(source.table)}")
        store.run(f"DELETE FROM {quoted(source.table)}")


def truncate(store: Store, table: Name) -> None:
    object_id = store.object_id(table.table)
    if capture.instances(store, object_id):
        raise SqlError(4711, f"Cannot truncate table '{table.table}' because it is enabled for Change Data Capture.")
    with altering(store, object_id):
        store.run(f"DELETE FROM {quoted(table.table)}")
        tracking.truncated(store, object_id)


def drop(store: Store, table: Name) -> None:
    object_id = store.object_id(table.table)
    store.run(f"DROP TABLE {quoted(table.table)}")
    store.run("DELETE FROM grants WHERE securable = ?", table.table)
    tracking.disable(store, object_id)
    for change_table in capture.instances(store, object_id):
        capture.disable(store, change_table)
    for catalog in ("objects", "declared", "sys.tables", "sys.columns", "sys.indexes", "sys.index_columns"):
        store.run(f"DELETE FROM {quoted(catalog)} WHERE object_id = ?", object_id)


def _name(node: Node) -> str:
    if not isinstance(node, Name):
        raise unsupported(spelt([node]))
    return node.parts[-1]


def _column_id(store: Store, object_id: int, name: str) -> int:
    return int(store.value("SELECT column_id FROM declared WHERE object_id = ? AND name = ?", object_id, name))


def _forget(store: Store, object_id: int, name: str) -> int:
    column_id = _column_id(store, object_id, name)
    for catalog in ("declared", "`sys.columns`"):
        store.run(f"DELETE FROM {catalog} WHERE object_id = ? AND column_id = ?", object_id, column_id)
    return column_id


def _define(store: Store, object_id: int, definition: list[Node], column_id: int | None = None) -> str:
    """Puts the column in the catalog, and returns its definition for SQLite. A computed one is an int."""
    name, words = _name(definition[0]), [word(node) for node in definition]
    is_computed, is_nullable = words[1] == "AS", "NOT" not in words and "PRIMARY" not in words
    declared = "int" if is_computed else spelt(list(takewhile(lambda it: word(it) not in AFTER_TYPE, definition[1:])))
    sql_type = values.type_named(declared)

    def after(keyword: str) -> str | None:
        return spelt(definition[words.index(keyword) + 1 :][:1]) if keyword in words[1:] else None

    collation = (after("COLLATE") or values.DEFAULT_COLLATION) if sql_type.name in values.CHARACTERS else None
    default = after("DEFAULT")
    default_id = default and store.insert("objects", None, None, f"({default})" if "'" in default else f"(({default}))")
    counted = "UPDATE `sys.tables` SET max_column_id_used = max_column_id_used + 1 WHERE object_id = ?"
    column_id = column_id or store.value(f"{counted} RETURNING max_column_id_used", object_id)
    type_id = values.TYPE_IDS[sql_type.name]
    length = sql_type.length * (2 if sql_type.name in ("nchar", "nvarchar") and sql_type.length > 0 else 1)
    sqlite_collation = values.INSTANT_COLLATION if sql_type.name == "datetimeoffset" else collation
    store.insert("declared", object_id, column_id, name, declared, sqlite_collation)
    store.insert(
        "sys.columns",
        *(object_id, name, column_id, CLR_TYPE if sql_type.name == "hierarchyid" else type_id, type_id, length),
        *(
            sql_type.precision,
            sql_type.scale,
            collation,
            is_nullable,
            is_computed,
            default_id or 0,
            "COLUMN_SET" in words,
            "MASKED" in words,
            1 if "ENCRYPTED" in words else None,
            "SPARSE" in words,
        ),
    )
    if is_computed:
        return f"{quoted(name)} AS ({spelt(definition[2:])})"
    # As in SQL Server, only a column that cannot be NULL gives its default to the rows that are there.
    filled = f"DEFAULT {default.removeprefix('N')}" if default and not is_nullable else ""
    return f"{quoted(name)} COLLATE {sqlite_collation or 'BINARY'} {filled}"
