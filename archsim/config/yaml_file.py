"""Reads YAML as plain data, and remembers the line of each key."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from archsim._files import read_text
from archsim.errors import InputError

_MOST_LEVELS, _MOST_KEYS, _MOST_BYTES = 8, 200_000, 2**21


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
) -> tuple[dict[str, Any], Callable[[str], str]]:
    """The file as plain data with lower-case keys, and a function from a dotted key to its line."""
    lines = {} if places is None else places

    def plain(node: yaml.Node, prefix: str) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return yaml.constructor.SafeConstructor().construct_document(node)
        if prefix.count(".") > _MOST_LEVELS or len(lines) > _MOST_KEYS:
            raise InputError(f"{origin}: has too many keys, or nests them too deeply. Remove any alias.")
        is_list, block = isinstance(node, yaml.SequenceNode), dict[str, Any]()
        for at, entry in enumerate(node.value):
            key_node, value_node = (entry, entry) if is_list else entry
            key, place = str(at if is_list else key_node.value).lower(), f"{origin}:{key_node.start_mark.line + 1}"
            if key in block:
                raise InputError(f"{place}: the key {prefix}{key} is given twice. Remove one.")
            lines[prefix + key] = place
            block[key] = plain(value_node, f"{prefix}{key}.")
        return list(block.values()) if is_list else block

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


def place_of(places: dict[str, str], origin: str, key: str) -> str:
    return places.get(key) or (place_of(places, origin, key.rpartition(".")[0]) if key else origin)
