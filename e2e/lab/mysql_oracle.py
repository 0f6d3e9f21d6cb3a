"""Compares a MySQL table with its target by value: what the server prints against what the sink holds."""

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from lab.mysql import MySqlDatabase
from lab.oracle import Differences
from lab.redis import RedisDatabase
from lab.server import Database

Plain = Callable[[Any], Any]
BINARY = r"bit|.*binary|.*blob|vector|geometry|point|linestring|polygon"


def _moment(value: object) -> datetime | None:
    """A date that no calendar has is NULL in a sink."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _bytes(value: bytes | str) -> bytes:
    return value if isinstance(value, bytes) else bytes.fromhex(value.removeprefix("\\x"))


def _plain(sql_type: str) -> Plain:
    """What makes the values at the two ends comparable."""
    kinds: dict[str, Plain] = {
        "(tiny|small|medium|big)?int|year|decimal": Decimal,
        "float": lambda it: struct.pack("f", float(it)),
        "double": float,
        "date|datetime|timestamp": _moment,
        BINARY: _bytes,
    }
    return next((plain for pattern, plain in kinds.items() if re.fullmatch(pattern, sql_type)), str)


def differences(
    source: MySqlDatabase,
    sink: Database,
    table: str,
    exclude: Sequence[str] = (),
    as_text: Sequence[str] = (),
    target: str | None = None,
) -> Differences:
    catalog = [column for column in source.query(f"SHOW COLUMNS FROM {table}") if column[0] not in exclude]
    types = {name: "text" if name in as_text else re.split(r"\W", str(declared))[0] for name, declared, *_ in catalog}
    key = [place for place, column in enumerate(catalog) if column[3] == "PRI"]
    plains = [_plain(sql_type) for sql_type in types.values()]

    def by_key(rows: Iterable[tuple[Any, ...]]) -> Iterable[tuple[Any, list[Any]]]:
        for row in rows:
            plain = [None if it is None else to(it) for to, it in zip(plains, row, strict=True)]
            yield tuple(plain[place] for place in key), plain

    # The server prints only six digits of a FLOAT.
    in_source = ", ".join(f"`{name}` * 1e0" if it == "float" else f"`{name}`" for name, it in types.items())
    is_hex = {name: sink.kind == "clickhouse" and re.fullmatch(BINARY, it) for name, it in types.items()}
    in_sink = ", ".join(f'hex("{name}")' if is_hex[name] else f'"{name}"' for name in types)
    target = target or sink.default_target(table)
    if isinstance(sink, RedisDatabase):
        rows = list(sink.rows(target, list(types)))
    else:
        rows = sink.query(f"SELECT {in_sink} FROM {target}")
    return Differences.between(dict(by_key(source.query(f"SELECT {in_source} FROM {table}"))), by_key(rows))
