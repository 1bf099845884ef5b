"""What every public function and method does first: it checks its arguments, and records the files that it reads.

An argument's name means the same throughout the API, so the name chooses the check, with few exceptions.
"""

import inspect
import math
import os
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from archsim._ledger import recording
from archsim.config.machine import Machine
from archsim.errors import CallError, UnavailableError, suggestion

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def public(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        bound = _bound(function.__qualname__, signature, args, kwargs)
        owner = bound.arguments.get("self")
        with recording(owner._files_read if isinstance(owner, Product) else ()):
            try:
                return function(*bound.args, **bound.kwargs)
            except OSError as error:
                if error.filename is None or isinstance(error, BrokenPipeError):
                    raise
                raise UnavailableError(f"{error.filename!s:.200}: {error.strerror}. Check the path.") from error

    return call


class Product:
    """What a public call returns. It never writes over the files that it was made from, and it can be pickled."""

    _files_read: tuple[Path, ...] = ()

    def __getstate__(self) -> bytes:
        from archsim._pickling import dumps

        return dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def _bound(
    called: str, signature: inspect.Signature, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> inspect.BoundArguments:
    for name in kwargs.keys() - signature.parameters.keys():
        known = [each for each in signature.parameters if each != "self"]
        raise CallError(f"{called}: has no argument {name}. {suggestion(name, known)}")
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CallError(f"{called}: {error}. See help({called}).") from None
    has_module = "inputs" in signature.parameters and any(map(_is_module, bound.arguments.values()))
    for name, value in bound.arguments.items():
        is_for_export = has_module and name in ("workload", "model", "inputs")
        rule = _RULES.get(f"{called}.{name}") or _RULES.get(name)
        if not rule or value is signature.parameters[name].default or is_for_export:
            continue
        try:
            bound.arguments[name] = rule.convert(value)
        except (TypeError, ValueError, OverflowError, RecursionError):
            wanted = "a .pt2 file of it, from torch.export.save" if _is_module(value) else rule.wanted
            raise CallError(f"{called}: {name} is {reprlib.repr(value)}. Give {wanted}.") from None
    return bound


def _is_module(value: object) -> bool:
    """Whoever has one has imported PyTorch."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.nn.Module | torch.export.ExportedProgram))


def _is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def _require(holds: object) -> None:
    if not holds:
        raise TypeError


def _path(value: Any) -> str | Path:
    text = os.fsdecode(value)
    _require(text and b"\0" not in os.fsencode(text))
    return value if isinstance(value, Path) else text


def _optional_path(value: object) -> str | Path | None:
    return None if isinstance(value, str) and not value else _path(value)


def _machine(value: object) -> Machine | str | Path:
    return value if isinstance(value, Machine) else _path(value)


def _listed(value: object) -> list[object]:
    """One item stands for a list of one."""
    is_one = isinstance(value, str | bytes | Machine) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)  # type: ignore[call-overload]


def _machines(value: object) -> list[Machine | str | Path]:
    return list(map(_machine, _listed(value)))


def _workloads(value: object) -> object:
    if isinstance(value, Mapping):
        _require(all(isinstance(name, str) for name in value))
        return {name: _path(each) for name, each in value.items()}
    return list(map(_path, _listed(value)))


def _keys(value: object) -> list[object]:
    keys = [] if value is None else _listed(value)
    _require(all(isinstance(key, str) for key in keys))
    return keys


def _settings(value: Any, prefix: str = "") -> dict[str, object]:
    """Nested dicts become dotted keys, and the values of NumPy and pathlib become plain ones."""
    flat: dict[str, object] = {}
    for key, each in dict(value).items():
        _require(isinstance(key, str))
        if isinstance(each, Mapping):
            flat |= _settings(each, f"{prefix}{key}.")
        elif isinstance(each, np.generic | np.ndarray):
            flat[prefix + key] = each.tolist()
        else:
            _require(not (isinstance(each, str) and "\0" in each))
            flat[prefix + key] = os.fspath(each) if isinstance(each, os.PathLike) else each
    return flat


def plain_inputs(value: object) -> object:
    if isinstance(value, Mapping):
        _require(all(isinstance(name, str) for name in value))
        return {name: _tensor(each) for name, each in value.items()}
    if isinstance(value, list) and all(isinstance(entry, str | os.PathLike) for entry in value):
        return [str(_path(entry)) for entry in value]  # as on the command line
    if isinstance(value, tuple) and any(map(_is_torch_tensor, value)):  # a module's arguments
        return tuple(map(_tensor, value))
    return _tensor(value)


def _tensor(value: Any) -> np.ndarray | str | Path:
    if isinstance(value, str | os.PathLike):
        return _path(value)
    if _is_torch_tensor(value):
        _require(not value.is_meta)
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    array = np.asarray(value)
    # An array of strings is refused later, once the model has had its turn to say what it lacks.
    _require(isinstance(value, np.ndarray) or array.dtype.kind not in "OSU")
    return array


def _switch(value: object) -> bool:
    _require(value is None or (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)))
    return bool(value)


def _whole(value: Any) -> int:
    _require(not isinstance(value, bool) and (isinstance(value, str) or int(value) == value))
    return int(value)


def _seed(value: object) -> object:
    return value if value is None or isinstance(value, str | bytes | float) else _whole(value)


def _positive(value: Any) -> float:
    _require(isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf)
    return float(value)


def _real(value: Any) -> float:
    _require(isinstance(value, Real) and not isinstance(value, bool))
    return float(value)


def _reals(value: object) -> list[float]:
    return list(map(_real, _listed(value)))


def _text(value: object) -> object:
    _require(isinstance(value, str))
    return value


def _length(value: object) -> object:
    return value if isinstance(value, str) else _whole(value)


def _progress(value: Any) -> object:
    _require(callable(value))
    with suppress(ValueError):  # some built-in functions have no signature
        inspect.signature(value).bind(0, 1)
    return value


def _address(value: object) -> str:
    address = getattr(value, "scheduler_address", value)  # a Dask cluster has one
    _require(isinstance(address, str))
    return str(address)


def _axes(value: object) -> object:
    from matplotlib.axes import Axes

    _require(isinstance(value, Axes))
    return value


class _Rule(NamedTuple):
    convert: Callable[[Any], object]
    """Raises TypeError or ValueError for what it cannot use."""
    wanted: str


_RULES = {
    "machine": _Rule(_machine, "the name of a built-in, the path of a YAML, or a result's machine"),
    "machines": _Rule(_machines, "a list of machines, such as ['kea1', 'xdna2']"),
    **dict.fromkeys(("workload", "model"), _Rule(_path, "the name of a built-in, or the path of a file")),
    "sweep.workload": _Rule(_workloads, "a built-in's name or a file's path, or a list or dict of those"),
    **dict.fromkeys(("path", "folder", "measurements"), _Rule(_path, "a path")),
    **dict.fromkeys(
        ("output", "plot", "save_as", "report", "arrivals", "map_file", "const_file"), _Rule(_optional_path, "a path")
    ),
    "overrides": _Rule(_settings, "a dict by key, such as {'mxu.rows': 32}"),
    "params": _Rule(_settings, "a dict by name, such as {'batch': 4}"),
    "vary": _Rule(_settings, "a dict of lists by key, such as {'mxu.rows': [16, 32]}"),
    "keys": _Rule(_keys, "a list of machine keys"),
    "inputs": _Rule(plain_inputs, "an array of numbers, a path, or a dict of those by name"),
    **dict.fromkeys(("verify", "values", "fresh", "unroll", "mappings"), _Rule(_switch, "True or False")),
    **dict.fromkeys(
        ("sample", "workers", "budget", "requests", "max_batch", "chunk", "max_cycles"), _Rule(_whole, "a whole number")
    ),
    "seed": _Rule(_seed, "a whole number"),
    "function": _Rule(_text, "a name, such as 'main'"),
    **dict.fromkeys(("noise", "grid_ratio"), _Rule(_real, "a number")),
    "rate": _Rule(_reals, "a number, or a list of numbers"),
    **dict.fromkeys(("prompt", "generate"), _Rule(_length, "a whole number, or a range such as '64..512'")),
    "limits": _Rule(_keys, "conditions, such as ['ttft <= 500ms']"),
    "where": _Rule(_keys, "conditions, such as ['area_mm2 <= 4']"),
    **dict.fromkeys(("minimize", "maximize"), _Rule(_text, "the name of a figure, such as 'seconds'")),
    "sweep.weights": _Rule(_settings, "a dict by workload, such as {'bert_base': 2}"),
    "period_seconds": _Rule(_positive, "a number above 0"),
    "progress": _Rule(_progress, "a function that takes done and total"),
    "scheduler": _Rule(_address, "the address of a Dask scheduler"),
    "axes": _Rule(_axes, "one matplotlib Axes"),
}
"""The compiler's options are checked with CompileOptions."""
