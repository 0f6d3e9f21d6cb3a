"""Types, and their values as SQLite holds them.

Integers, floats and binaries are SQLite's own. Every other value is the text that SQL Server prints for
it, so equal values are equal text. A sql_variant is JSON of its type and its value.
"""

import json
import re
import struct
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Any

from standin.errors import SqlError

MAX = -1
TICKS_PER_SECOND = 10**7
TICKS_PER_MINUTE = 60 * TICKS_PER_SECOND
TICKS_PER_DAY = 86_400 * TICKS_PER_SECOND
EXACT = Context(prec=80, rounding=ROUND_HALF_UP)
TYPE_IDS = {
    "image": 34, "text": 35, "uniqueidentifier": 36, "date": 40, "time": 41, "datetime2": 42, "datetimeoffset": 43,
    "tinyint": 48, "smallint": 52, "int": 56, "smalldatetime": 58, "real": 59, "money": 60, "datetime": 61, "float": 62,
    "sql_variant": 98, "ntext": 99, "bit": 104, "decimal": 106, "numeric": 108, "smallmoney": 122, "bigint": 127,
    "hierarchyid": 128, "varbinary": 165, "varchar": 167, "binary": 173, "char": 175, "nvarchar": 231, "nchar": 239,
    "xml": 241,
}  # fmt: skip
INTEGER_BYTES = {"bit": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8}
DECIMALS = ("decimal", "numeric", "money", "smallmoney")
TIMES = ("date", "time", "datetime", "smalldatetime", "datetime2", "datetimeoffset")
BINARIES = ("binary", "varbinary", "image", "hierarchyid")
CHARACTERS = ("char", "varchar", "text", "nchar", "nvarchar", "ntext")
INSTANT_COLLATION = "instant"
"""In SQLite only: it compares datetimeoffset values."""
DEFAULT_COLLATION = "SQL_Latin1_General_CP1_CI_AS"
MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d)[ T]?)?(?:(\d\d):(\d\d):(\d\d)(?:\.(\d{1,7}))?)?(?: ?([+-])(\d\d):(\d\d))?")


@dataclass(frozen=True)
class Type:
    name: str
    length: int = MAX
    precision: int = 0
    scale: int = 0


@cache
def type_named(declared: str) -> Type:
    name, *limits = re.findall(r"\w+", declared.lower())
    if name not in TYPE_IDS:
        raise SqlError(2715, f"Cannot find data type {name}.")
    numbers = [MAX if limit == "max" else int(limit) for limit in limits]
    if name in ("decimal", "numeric"):
        return Type(name, precision=(*numbers, 18)[0], scale=(*numbers[1:], 0)[0])
    if name in ("time", "datetime2", "datetimeoffset"):
        return Type(name, scale=(*numbers, 7)[0])
    precision, scale = {"money": (19, 4), "smallmoney": (10, 4), "datetime": (23, 3)}.get(name, (0, 0))
    return Type(name, (*numbers, MAX)[0], precision, scale)


def split_moment(text: str) -> tuple[int, int]:
    """Ticks of 100 ns since the year 1 on the value's own clock, and its offset in minutes."""
    if not (found := MOMENT.fullmatch(text)):
        raise SqlError(241, "Conversion failed when converting date and/or time from character string.")
    day, hours, minutes, seconds, fraction, sign, offset_hours, offset_minutes = found.groups("")
    days = date.fromisoformat(day).toordinal() - 1 if day else 0
    clock = (int(hours or 0) * 60 + int(minutes or 0)) * 60 + int(seconds or 0)
    offset = int(f"{sign}1") * (int(offset_hours or 0) * 60 + int(offset_minutes or 0))
    return days * TICKS_PER_DAY + clock * TICKS_PER_SECOND + int(fraction.ljust(7, "0")), offset


def _moment(text: str, target: Type) -> str:
    if target.name == "datetime" and re.search(r"\.\d{4}", text):
        raise SqlError(241, "Conversion failed when converting date and/or time from character string.")
    ticks, offset = split_moment(text)
    if target.name == "datetime":
        ticks = (ticks * 3 + 50_000) // 100_000 * 100_000 // 3
    step = TICKS_PER_MINUTE if target.name == "smalldatetime" else 10 ** (7 - target.scale)
    days, ticks = divmod((ticks + step // 2) // step * step, TICKS_PER_DAY)
    seconds, fraction = divmod(ticks, TICKS_PER_SECOND)
    day = date.fromordinal(days + 1).isoformat()
    time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:07}"[: 9 + target.scale].rstrip(
        "."
    )
    zone = f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
    return {"date": day, "time": time, "datetimeoffset": f"{day} {time} {zone}"}.get(target.name, f"{day} {time}")


def now() -> str:
    return _moment(datetime.now().isoformat(timespec="milliseconds"), type_named("datetime"))


def get_utc_now() -> str:
    moment = datetime.now(UTC).replace(tzinfo=None)
    return _moment(moment.isoformat(timespec="milliseconds"), type_named("datetime"))


def normalize_instant(text: str) -> str:
    """The same for datetimeoffset values that differ only in their offsets."""
    time, offset = text.rsplit(" ", 1)
    whole_seconds, _, fraction = time.partition(".")
    since_year_one = datetime.fromisoformat(whole_seconds + offset) - datetime(1, 1, 1, tzinfo=UTC)
    return f"{since_year_one.total_seconds():013.0f}.{fraction:0<7}"


def cast(value: Any, declared: str, source: str = "") -> Any:
    """`source` is the value's type, which only a sql_variant needs."""
    target = type_named(declared)
    if value is None:
        return None
    if source == "sql_variant":
        source, value = json.loads(value)
    if target.name == "sql_variant":
        return json.dumps([source, value])
    if target.name in INTEGER_BYTES:
        return int(value)
    if target.name in ("real", "float"):
        return struct.unpack("f", struct.pack("f", float(value)))[0] if target.name == "real" else float(value)
    if target.name in DECIMALS:
        return f"{EXACT.quantize(Decimal(str(value)), Decimal(1).scaleb(-target.scale)):f}"
    if target.name in TIMES:
        return _moment(value, target)
    if target.name == "uniqueidentifier":
        return value.upper()
    value = value if target.name in BINARIES else str(value)
    if target.name in ("char", "varchar", "text"):
        value = value.encode("cp1252", "replace").decode("cp1252")
    if target.length == MAX:
        return value
    padding = {"binary": b"\0", "char": " ", "nchar": " "}.get(target.name)
    return value[: target.length].ljust(target.length, padding) if padding else value[: target.length]


def _without_accents(text: str) -> str:
    return "".join(it for it in unicodedata.normalize("NFD", text) if not unicodedata.combining(it))


# What each collation compares. All of them ignore trailing spaces.
COLLATIONS: dict[str, Callable[[str], str]] = {
    DEFAULT_COLLATION: lambda text: text.rstrip(" ").lower(),
    "Latin1_General_CI_AI": lambda text: _without_accents(text.rstrip(" ").lower()),
    "Latin1_General_CS_AS": lambda text: text.rstrip(" "),
    "Cyrillic_General_CS_AS": lambda text: text.rstrip(" "),
}


def code_page(collation: str) -> int:
    """Only for the catalog: values are always kept in 1252."""
    return 1251 if collation.startswith("Cyrillic") else 1252
