"""MLIR text as a tree: words, and groups of them in brackets."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<idle> \s+ | //.* )
    | (?P<opening> \{-\# | [({\[<] )
    | (?P<closing> \#-\} | [)}\]>] )
    | dense<[^>]*>                          # one word, however many values it has
    | "[^"\\\n]*(?:\\.[^"\\\n]*)*"
    | ->
    | [%@^!\#]? (?: [\w$.?*+\#] | -(?!>) )+
    | \S
    """,
    re.VERBOSE,
)
_CLOSING = {"(": ")", "{": "}", "[": "]", "<": ">", "{-#": "#-}"}


class Item(NamedTuple):
    """A word, or else an opening bracket and what lies `inside` it."""

    text: str
    line: int
    inside: tuple["Item", ...] = ()

    def __str__(self) -> str:
        return f"{self.text}{joined(self.inside)}{_CLOSING.get(self.text, '')}"


class UnbalancedError(ValueError):
    def __init__(self, line: int) -> None:
        self.line = line


def parsed(text: str) -> tuple[Item, ...]:
    """Without comments and source locations."""
    line, open_groups, items = 1, list[tuple[Item, list[Item]]](), list[Item]()
    for match in _TOKEN.finditer(text):
        if match["opening"]:
            open_groups.append((Item(match[0], line), items))
            items = []
        elif match["closing"]:
            if not open_groups or _CLOSING[open_groups[-1][0].text] != match[0]:
                raise UnbalancedError(line)
            inside, (opening, items) = tuple(items), open_groups.pop()
            if items and items[-1].text == "loc":
                items.pop()
            else:
                items.append(opening._replace(inside=inside))
        elif not match["idle"]:
            items.append(Item(match[0], line))
        line += match[0].count("\n")
    if open_groups:
        raise UnbalancedError(open_groups[-1][0].line)
    return tuple(items)


def joined(items: Sequence[Item]) -> str:
    return "".join(map(str, items))


def listed(items: Sequence[Item]) -> Iterator[list[Item]]:
    """The parts between commas."""
    part: list[Item] = []
    for item in items:
        if item.text == ",":
            yield part
            part = []
        else:
            part.append(item)
    if part:
        yield part
