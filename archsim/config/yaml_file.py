"""Reads YAML as plain data, and remembers the line of each key."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from archsim._files import read_text
from archsim.errors import InputError

_MOST_LEVELS, _MOST_KEYS, _MOST_BYTES = 8, 200_000, 2**21
_RATIO = re.compile(r"\d+:\d+")


if yaml.__with_libyaml__:

    class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
        """libyaml parses several times faster, but its composer would overflow the C stack on deep nesting."""

        def __init__(self, text: str) -> None:
            yaml.CSafeLoader.__init__(self, text)
            yaml.composer.Composer.__init__(self)

else:
    _Loader = yaml.SafeLoader  # type: ignore[assignment,misc]


def read_yaml(
    path: Path, origin: str, expected: str, places: dict[str, str] | None = None
) -> tuple[dict[str, object], Callable[[str], str]]:
    """The file as plain data with lower-case keys, and a function from a dotted key to its line.

    Messages call the file `origin`, and say that it is not the `expected` thing. `places` is given each key's line.
    """
    lines = {} if places is None else places

    def plain(node: yaml.Node, prefix: str) -> object:
        if isinstance(node, yaml.ScalarNode):
            if _RATIO.fullmatch(node.value):  # YAML 1.1 would read 2:4 in base 60, as 124
                return node.value
            return yaml.constructor.SafeConstructor().construct_document(node)
        if prefix.count(".") > _MOST_LEVELS or len(lines) > _MOST_KEYS:
            raise InputError(f"{origin}: has too many keys, or nests them too deeply. Remove any alias.")
        block: dict[str, object] = {}
        for key, line, value in _entries(node):
            if key in block:
                raise InputError(f"{origin}:{line}: the key {prefix}{key} is given twice. Remove one.")
            lines[prefix + key] = f"{origin}:{line}"
            block[key] = plain(value, f"{prefix}{key}.")
        return list(block.values()) if isinstance(node, yaml.SequenceNode) else block

    text = read_text(path, _MOST_BYTES).expandtabs(2)
    try:
        root = yaml.compose(text, Loader=_Loader)
        data = plain(root, "") if root else None
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line + 1, len(text.splitlines())) if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{origin}:{line}: not valid YAML ({cause}). Correct this line.") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        data = None
    if not isinstance(data, dict):
        raise InputError(f"{origin}: this is not {expected}.")
    return data, partial(place_of, lines, origin)


def _entries(node: yaml.Node) -> list[tuple[str, int, yaml.Node]]:
    """The key, line and value of each. A list's keys are its indices."""
    if isinstance(node, yaml.SequenceNode):
        return [(str(index), item.start_mark.line + 1, item) for index, item in enumerate(node.value)]
    return [(str(key.value).lower(), key.start_mark.line + 1, value) for key, value in node.value]


def place_of(places: dict[str, str], origin: str, key: str) -> str:
    """That of the key, or else of the nearest block around it."""
    while key and key not in places:
        key = key.rpartition(".")[0]
    return places.get(key, origin)
