"""The workloads of a sweep, each with its name, its parameters and its weight."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archsim.errors import InputError, suggestion

Given = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
_NAME = re.compile(r"[\w.-]+")


class Workload(NamedTuple):
    name: str
    source: Path
    params: dict[str, object]
    weight: float


def workloads(given: Given, params: Mapping[str, object], weights: Mapping[str, object]) -> list[Workload]:
    if isinstance(given, Mapping):
        sources = [(name.strip().lower(), Path(source)) for name, source in given.items()]
    else:
        sources = [_named(str(each)) for each in ([given] if isinstance(given, str | Path) else given)]
    names = [name for name, _ in sources]
    if not names:
        raise InputError("A sweep needs a workload. Name at least one.")
    for name, source in sources:
        if names.count(name) > 1 or (len(names) > 1 and not _NAME.fullmatch(name)):
            raise InputError(f"{source}: {name!r} cannot tell it from the others. Give it a name: NAME={source}.")
    for name in weights:
        require_name(name, names, f"--weight {name}")
    found = [
        Workload(name, source, _own(params, name, names), _weight(name, weights.get(name, 1)))
        for name, source in sources
    ]
    if not any(each.weight for each in found):
        raise InputError("--weight: every weight is 0. Raise one.")
    return found


def require_name(name: str, names: Collection[str], place: str) -> None:
    if name not in names:
        raise InputError(f"{place}: no workload here is called {name}. {suggestion(name, names)}")


def owner_and_key(key: str, names: Collection[str], flag: str) -> tuple[str | None, str]:
    """NAME:KEY is for the workload of that name alone. A lone workload's own keys may have a colon in them."""
    owner, colon, rest = key.partition(":")
    if not colon or (len(names) == 1 and owner not in names):
        return None, key
    require_name(owner, names, f"{flag} {key}")
    return owner, rest


def _named(text: str) -> tuple[str, Path]:
    name, equals, source = text.partition("=")
    path = Path(text)
    if equals and source and _NAME.fullmatch(name) and not path.exists():
        return name.lower(), Path(source)
    if path.name.lower() == "config.json":
        name = path.absolute().parent.name
    else:
        name = path.stem.removesuffix(".kgraph") if path.is_file() else path.absolute().name
    return re.sub(r"[^\w.-]+", "_", name.lower()), path


def _own(params: Mapping[str, object], name: str, names: Collection[str]) -> dict[str, object]:
    """Its own outrank those for all."""
    parted = [(*owner_and_key(key, names, "--param"), value) for key, value in params.items()]
    shared = {key: value for owner, key, value in parted if owner is None}
    return shared | {key: value for owner, key, value in parted if owner == name}


def _weight(name: str, given: object) -> float:
    try:
        weight = float(str(given))
    except ValueError:
        weight = math.nan
    if not 0 <= weight <= 1e12:
        raise InputError(f"--weight {name}={given}: a weight is a number from 0 up. Correct it.")
    return weight
