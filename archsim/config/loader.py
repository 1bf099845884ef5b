"""Finds a machine's YAML, applies overrides and validates the result."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from archsim import _registry
from archsim._files import read_text
from archsim.config.machine import Machine
from archsim.config.validation import validated
from archsim.errors import InputError, suggestion

_MOST_LEVELS, _MOST_KEYS = 8, 500_000


def builtin_machines() -> dict[str, Path]:
    folder = Path(import_module("archsim_configs").__path__[0])
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_machine(source: str | Path | Machine, overrides: Mapping[str, Any] | None = None) -> Machine:
    """`source` is a path, a built-in's name or a machine; `overrides` maps dotted keys to values."""
    places: dict[str, str] = {}
    if isinstance(source, Machine):
        if not overrides:
            return source
        origin, data = source.name, source.model_dump()
    elif Path(source).suffix.lower() == ".cfg":
        from archsim.config.scalesim import read_cfg

        origin, data = str(source), load_machine("kea1").model_dump()
        for key, value in read_cfg(Path(source)).items():
            _override(data, key, value, {})
    else:
        path = _find(source)
        origin = str(source)
        data, _ = read_yaml(path, origin, "a machine description. Start from configs/kea1.yaml", places)
        data.setdefault("name", path.stem)
    for key, value in (overrides or {}).items():
        _override(data, key.strip().lower(), value, places)

    place = partial(_place, places, origin)
    kind = data["kind"] = str(data.get("kind", "")).lower()
    if kind not in _registry.kinds():
        cause = f"unknown kind of machine {kind!r}" if kind else "the key kind is missing"
        raise InputError(f"{place('kind')}: {cause}. {suggestion(kind, _registry.kinds())}")
    if isinstance(data.get("version"), int) and data["version"] > 1:
        raise InputError(f"{place('version')}: version {data['version']} needs a newer archsim. Upgrade it.")
    return validated(_registry.part("machines", kind), data, place)


def _find(source: str | Path) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    builtins = builtin_machines()
    name = path.as_posix().lower().removeprefix("configs/").removesuffix(".yaml")
    if name not in builtins:
        raise InputError(f"{source}: no such file or built-in machine. {suggestion(name, builtins)}")
    return builtins[name]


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

    text = read_text(path).expandtabs(2)
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        data = plain(root, "") if root else None
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}:{line}: not valid YAML ({error.problem}). Correct this line.") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        data = None
    if not isinstance(data, dict):
        raise InputError(f"{origin}: this is not {expected}.")
    return data, partial(_place, lines, origin)


def _place(places: dict[str, str], origin: str, key: str) -> str:
    return places.get(key) or (_place(places, origin, key.rpartition(".")[0]) if key else origin)


def _override(data: dict[str, Any], key: str, value: Any, places: dict[str, str]) -> None:
    *parents, last = key.split(".")
    place = f"--set {key}={value}"
    for depth, parent in enumerate(parents, 1):
        if parent not in data:
            places[".".join(parents[:depth])] = place
        data = data.setdefault(parent, {})
        if not isinstance(data, dict):
            raise InputError(f"{place}: {parent} is a value and has no keys. Set {parent} itself.")
    data[last] = value
    places[key] = place
