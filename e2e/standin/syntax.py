"""T-SQL as a tree of names, other tokens, and groups in parentheses."""

import re
from dataclasses import dataclass

from standin.errors import unsupported

PART = r"\[(?:[^\]]+|\]\])*+\]|[A-Za-z_][\w$]*"
TOKEN = re.compile(
    rf"""\s*(?:(?P<other>N?'(?:[^']+|'')*+'|0x[0-9A-Fa-f]*|\d+(?:\.\d+)?|@\w+|::|<=|>=|<>|[-+*/%=<>,;()])
    |(?P<name>(?:{PART})(?:\.(?:{PART}))*))""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Name:
    parts: tuple[str, ...]
    word: str
    """In upper case, if it is one part with no brackets and so may be a keyword."""

    @property
    def table(self) -> str:
        return ".".join(("dbo", *self.parts)[-2:])


type Node = Name | str | list[Node]


def name_of(text: str) -> Name:
    parts = [it[1:-1].replace("]]", "]") if it.startswith("[") else it for it in re.findall(PART, text)]
    return Name(tuple(parts), text.upper() if parts == [text] else "")


def parse(sql: str) -> list[list[Node]]:
    """The statements of a batch, which semicolons must separate."""
    stack: list[list[Node]] = [[]]
    at, end = 0, len(sql.rstrip())
    while at < end:
        if not (token := TOKEN.match(sql, at)):
            raise unsupported(sql[at:])
        at = token.end()
        if token["other"] == "(":
            stack.append([])
        elif token["other"] == ")":
            group = stack.pop()
            stack[-1].append(group)
        else:
            stack[-1].append(token["other"] or name_of(token["name"]))
    return [statement for statement in split(stack[0], ";") if statement]


def word(node: Node) -> str:
    """A keyword or a token, for comparing."""
    return node.word if isinstance(node, Name) else node if isinstance(node, str) else "()"


def split(nodes: list[Node], separator: str = ",") -> list[list[Node]]:
    pieces: list[list[Node]] = [[]]
    for node in nodes:
        if word(node) == separator:
            pieces.append([])
        else:
            pieces[-1].append(node)
    return pieces


def spelt(nodes: list[Node]) -> str:
    """The nodes as T-SQL, with one space between any two."""

    def spell(node: Node) -> str:
        if isinstance(node, Name):
            return node.parts[0] if node.word else ".".join(f"[{it.replace(']', ']]')}]" for it in node.parts)
        return node if isinstance(node, str) else f"({spelt(node)})"

    return " ".join(map(spell, nodes))


def literal(token: str) -> str | bytes | int | None:
    if token.endswith("'"):
        return token.removeprefix("N")[1:-1].replace("''", "'")
    return bytes.fromhex(token[2:]) if token.startswith("0x") else None if token.upper() == "NULL" else int(token)
