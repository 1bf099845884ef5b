"""Finds a machine's YAML, applies overrides and validates the result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from archsim import _registry
from archsim.config.machine import Machine
from archsim.config.validation import validated
from archsim.config.yaml_file import place_of, read_yaml
from archsim.errors import InputError, UnavailableError, suggestion

_MOST_BASES = 8
_DISPLACED = {"gb_s": ("bytes_per_cycle",), "bytes_per_cycle": ("gb_s",), "spm": ("spm_a", "spm_w", "acc")}
"""Keys that say the same in another way, which a key replaces if they come from a base or before a --set."""

_Block = dict[str, object]
_Places = dict[str, str]
"""For messages: the file and line, or the --set, that gave each dotted key."""


def builtin_folder() -> Path:
    return Path(import_module("archsim_configs").__path__[0])


def builtin_machines() -> dict[str, Path]:
    return {path.stem: path for path in sorted(builtin_folder().glob("*.yaml"))}


def load_machine(source: str | Path | Machine, overrides: Mapping[str, object] | None = None) -> Machine:
    """`source` is a path, a built-in's name or a machine; `overrides` maps dotted keys to values."""
    places: _Places = {}
    if isinstance(source, Machine) and not overrides:
        return source
    origin = source.name if isinstance(source, Machine) else str(source)
    data = source.model_dump() if isinstance(source, Machine) else _read(source, Path(), places)
    for key, value in (overrides or {}).items():
        _override(data, key.strip().lower(), value, places)
        _include_energy(data, Path(), places)

    return _checked(data, partial(place_of, places, origin))


def restored(settings: Mapping[str, object], origin: str) -> Machine:
    """From what a machine's `model_dump` gave."""
    return _checked(dict(settings), lambda key: origin)


def machine_yaml(machine: Machine, name: str, comments: Sequence[str]) -> bytes:
    """A file that holds every setting, and so needs no base."""
    import yaml

    heading = "".join(f"# {''.join(filter(str.isprintable, comment))}\n" for comment in comments)
    settings = machine.model_dump(mode="json", exclude_none=True) | {"name": name}
    return (heading + yaml.safe_dump(settings, sort_keys=False)).encode()


def _checked(data: _Block, place: Callable[[str], str]) -> Machine:
    kind = data["kind"] = str(data.get("kind", "")).lower()
    if not _registry.is_kind(kind):
        cause = f"unknown kind of machine {kind!r}" if kind else "the key kind is missing"
        raise InputError(f"{place('kind')}: {cause}. {suggestion(kind, _registry.kinds())}")
    if isinstance(version := data.get("version"), int) and version > 1:
        raise InputError(f"{place('version')}: version {version} needs a newer archsim. Upgrade it.")
    return validated(_registry.target(kind).settings, data, place)


def _read(source: str | Path, folder: Path, places: _Places, bases: int = 0) -> _Block:
    if Path(source).suffix.lower() == ".cfg":
        from archsim.config.scalesim import read_cfg

        data = _read("kea1", builtin_folder(), {})
        for key, value in read_cfg(folder / source).items():
            _override(data, key, value, {})
        return data
    path, own_places = _find(source, folder, builtin_machines(), "machine"), _Places()
    origin = str(path if bases else source)
    data, place = read_yaml(path, origin, "a machine description. Start from configs/kea1.yaml", own_places)
    data.setdefault("name", path.stem)
    if "base" in data:
        if bases == _MOST_BASES:
            raise InputError(f"{place('base')}: the bases go round in a circle. Name another machine.")
        base = _read(str(data.pop("base")), path.parent, places, bases + 1)
        data = _merged(base, data)
    places |= own_places
    _include_energy(data, path.parent, places)
    return data


def _merged(base: _Block, changes: _Block) -> _Block:
    displaced = {other for key, value in changes.items() if value is not None for other in _DISPLACED.get(key, ())}
    merged = {key: value for key, value in base.items() if key not in displaced}
    for key, value in changes.items():
        old = base.get(key)
        merged[key] = _merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def _include_energy(data: _Block, folder: Path, places: _Places) -> None:
    """A name under `energy` stands for the table in that file."""
    if not isinstance(name := data.get("energy"), str):
        return
    data["energy"] = None
    if name.lower() != "none":
        tables = {path.stem: path for path in sorted(builtin_folder().glob("energy/*.yaml"))}
        path, lines = _find(name, folder, tables, "energy table"), _Places()
        data["energy"], _ = read_yaml(path, str(path), "an energy table. Start from configs/energy/45nm.yaml", lines)
        for key in [key for key in places if key.startswith("energy.")]:
            del places[key]
        places |= {"energy": str(path)} | {f"energy.{key}": line for key, line in lines.items()}


def _find(source: str | Path, folder: Path, builtins: Mapping[str, Path], what: str) -> Path:
    if (path := folder / source).is_file():
        return path
    name = Path(source).as_posix().lower().removeprefix("configs/").removeprefix("energy/").removesuffix(".yaml")
    if name not in builtins:
        raise UnavailableError(f"{source}: no such file or built-in {what}. {suggestion(name, builtins)}")
    return builtins[name]


def _displace(block: _Block, key: str) -> None:
    for other in _DISPLACED.get(key, ()):
        block.pop(other, None)


def _override(data: _Block, key: str, value: object, places: _Places) -> None:
    *parents, last = key.split(".")
    place = f"--set {key}={value}"
    for depth, parent in enumerate(parents, 1):
        if data.get(parent) is None:
            data[parent] = {}
            places[".".join(parents[:depth])] = place
        if not isinstance(block := data[parent], dict):
            raise InputError(f"{place}: {parent} is a value and has no keys. Set {parent} itself.")
        _displace(data, parent)
        data = block
    if value is not None:
        _displace(data, last)
    data[last] = value
    places[key] = place
