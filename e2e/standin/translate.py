"""Turns a query or a write into SQLite's dialect, and works out the types of its result."""

from collections.abc import Callable, Iterator

from standin import reference, values
from standin.errors import SqlError, unsupported
from standin.syntax import Name, Node, literal, spelt, split, word

Columns = dict[str, str]
"""Declared types by lower-case name."""
Relation = tuple[str, Columns]
"""How SQLite reads it, and its columns."""

BEFORE_TABLE = ("FROM", "JOIN", "INTO", "UPDATE")
BEFORE_GROUP = (*BEFORE_TABLE, "SELECT", "IN", "VALUES", "AND", "OR", "NOT", "ON", "WHERE", "WHEN", "THEN", "ELSE")
PAGING = ["OFFSET", "ROWS", "FETCH", "NEXT", "ROWS", "ONLY"]


def quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


class Translator:
    """For one statement. All of its aliases share one scope."""

    def __init__(self, table: Callable[[str], Relation], changes: Callable[[str, str], Relation]) -> None:
        self._table = table
        self._changes = changes
        self._scope: dict[str, Columns] = {}

    def select(self, nodes: list[Node]) -> tuple[str, list[tuple[str, str]]]:
        # A cast may need the type of a column, which is known only once FROM has been seen.
        self.sql(nodes)
        return self.sql(nodes), self._result(nodes)

    def sql(self, nodes: list[Node]) -> str:
        limit = ""
        if [word(it) for it in nodes[:2]] == ["SELECT", "TOP"]:
            nodes, limit = [nodes[0], *nodes[3:]], f" LIMIT {self.sql(nodes[2:3])}"
        elif len(nodes) > 8 and [word(nodes[at]) for at in (-8, -6, -5, -4, -2, -1)] == PAGING:
            nodes, limit = nodes[:-8], f" LIMIT {word(nodes[-3])} OFFSET {word(nodes[-7])}"
        return " ".join(self._pieces(nodes[::-1])) + limit

    def _pieces(self, rest: list[Node]) -> Iterator[str]:
        """`rest` is reversed, and used up."""
        while rest:
            node = rest.pop()
            if isinstance(node, list):
                yield f"({self.sql(node)})"
            elif isinstance(node, str):
                yield f"x'{node[2:]}'" if node.startswith("0x") else node.removeprefix("N")
            elif node.word in BEFORE_TABLE:
                yield f"{node.word} {self._relation(rest, is_target=node.word in ('INTO', 'UPDATE'))}"
            elif rest and isinstance(arguments := rest[-1], list) and node.word not in BEFORE_GROUP:
                rest.pop()
                yield self._call(node, arguments)
            else:
                yield node.word or ".".join(map(quoted, node.parts))

    def _relation(self, rest: list[Node], *, is_target: bool) -> str:
        source, alias = rest.pop(), ""
        arguments = rest.pop() if word(source) in ("CHANGETABLE", "GENERATE_SERIES") else []
        if rest and word(rest[-1]) == "AS" and not is_target:
            alias = spelt([rest.pop(), rest.pop()][1:]).lower()
        match source, arguments:
            case Name(word="CHANGETABLE"), [Name(word="CHANGES"), Name() as table, ",", str(version)] if alias:
                sql, columns = self._changes(table.table, version)
            case Name(word="GENERATE_SERIES"), [str(first), ",", str(last)]:
                series = (
                    f"SELECT {first} WHERE {first} <= {last} UNION ALL SELECT value + 1 FROM s WHERE value < {last}"
                )
                sql, columns = f"(WITH RECURSIVE s(value) AS ({series}) SELECT value FROM s)", {"value": "int"}
            case [Name(word="VALUES"), list(first_row), *_] as rows, _ if isinstance(listed := rest.pop(), list):
                names = [spelt(name).lower() for name in split(listed)]
                renamed = ", ".join(f"column{number} AS {name}" for number, name in enumerate(names, 1))
                sql = f"(SELECT {renamed} FROM ({self.sql(rows)}))"
                columns = dict(zip(names, map(self._type, split(first_row)), strict=True))
            case list(inner), _:
                sql, columns = f"({self.sql(inner)})", {name.lower(): it for name, it in self._result(inner)}
            case Name() as table, []:
                sql, columns = self._table(table.table)
            case _:
                raise unsupported(spelt([source, arguments]))
        self._scope[alias or sql] = columns
        return f"{sql} AS {alias}" if alias else sql

    def _call(self, name: Name, arguments: list[Node]) -> str:
        if name.word == "CAST":
            value, target = split(arguments, "AS")
            value, *collation = split(value, "COLLATE")
            converted = f"convert({self.sql(value)}, '{spelt(target)}', '{self._type(value)}')"
            if word(target[0]) == "DATETIMEOFFSET":
                return f"{converted} COLLATE {values.INSTANT_COLLATION}"
            return " COLLATE ".join([converted, *map(spelt, collation)])
        if name.word.lower() not in reference.FUNCTIONS:
            raise SqlError(195, f"'{spelt([name])}' is not a recognized built-in function name.", 15)
        return f"{name.word}({self.sql(arguments)})"

    def _result(self, nodes: list[Node]) -> list[tuple[str, str]]:
        listed = split(nodes[3 if word(nodes[1]) == "TOP" else 1 :], "FROM")[0]
        result = []
        for expression, *alias in (split(item, "AS") for item in split(listed)):
            named = alias[0] if alias else expression
            name = named[0].parts[-1] if len(named) == 1 and isinstance(named[0], Name) else ""
            result.append((name, self._type(expression)))
        return result

    def _type(self, nodes: list[Node]) -> str:
        """That of the first operand. An unknown column is SQLite's to refuse."""
        match nodes:
            case [Name(word="CASE"), *branches, Name(word="END")]:
                return self._type(split(branches, "ELSE")[-1])
            case [Name(word="CAST"), list(arguments), *_]:
                return spelt(split(arguments, "AS")[-1])
            case [Name() as function, list(arguments), *_]:
                return reference.FUNCTIONS.get(function.word.lower()) or self._type(split(arguments)[0])
            case [Name(parts=(*alias, column)), *_]:
                scopes = [self._scope.get(alias[0].lower(), {})] if alias else self._scope.values()
                return next((it[column.lower()] for it in scopes if column.lower() in it), "int")
            case [[Name(word="SELECT"), *_] as inner, *_]:
                return self._result(inner)[0][1]
            case [list(inner), *_]:
                return self._type(inner)
            case [str(token), *_] if token.endswith("'") or token.startswith("0x"):
                return "nvarchar(max)" if isinstance(literal(token), str) else "varbinary(max)"
        return "int"
