"""Reads a .pt2 file as data: its JSON, and the raw bytes of its tensors.

PyTorch's own loader unpickles parts of the file, evaluates its formulas and loads its compiled libraries. None of
that is done here, so a file cannot make any code of its own run.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archsim._files import stamp
from archsim._ledger import note_input
from archsim.errors import InputError, UnavailableError, suggestion
from archsim.workloads.importers.pytorch.program import (
    Input,
    Program,
    Ref,
    Routine,
    Spec,
    Step,
    Stored,
    leaf_names,
    named_outputs,
)

_Json = Any
_SCHEMA = 8
_DTYPE_NAMES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), start=1)),
    **dict(enumerate(("complex32", "complex64", "complex128", "bool", "bfloat16"), start=9)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2"), start=28)),
    **{34: "uint32", 35: "uint64"},
}
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_STRIDED, _KEYWORD = 7, 2
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_SYMBOL = re.compile(r"(?:Symbol\(')?(s\d+)(?:'[^()]*\))?")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, StopIteration, TypeError, ValueError)
_REMEDY = "Save it again with torch.export.save, from PyTorch 2.9 or later."


def read_archive(path: Path, sizes: Mapping[str, int]) -> Program:
    """`sizes` binds dynamic dimensions. Those that it leaves out keep the size of the example."""
    note_input(path)
    try:
        with zipfile.ZipFile(path) as file:
            return _Archive(path, file).program(sizes)
    except InputError:
        raise
    except OSError as error:
        raise UnavailableError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except _DAMAGE:
        raise InputError(f"{path}: this is not a whole .pt2 file. Copy it again, or save it again.") from None
    except _MALFORMED as error:
        raise InputError(f"{path}: the model is malformed ({type(error).__name__}: {error!s:.80}). {_REMEDY}") from None


class _Archive:
    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self._path, self._file, self._stamp = path, file, stamp(path)
        models = [found for name in file.namelist() if (found := re.fullmatch(r"(.*/)?models/([^/]+)\.json", name))]
        if not models:
            raise InputError(f"{path}: holds no exported program that can be read without unpickling. {_REMEDY}")
        if len(models) > 1:
            raise InputError(f"{path}: holds {len(models)} programs. Save the one to run with torch.export.save.")
        self._folder, self._model = models[0][1] or "", models[0][2]
        self._first_names: dict[tuple[object, ...], str] = {}

    def program(self, sizes: Mapping[str, int]) -> Program:
        saved = self._json(f"models/{self._model}.json")
        if (schema := saved["schema_version"]["major"]) != _SCHEMA:
            raise InputError(
                f"{self._path}: has version {schema} of the format, but archsim reads {_SCHEMA}. {_REMEDY}"
            )
        if self._file.read(f"{self._folder}byteorder") != b"little":
            raise InputError(f"{self._path}: was saved on a big-endian computer, which is not supported.")
        module = saved["graph_module"]
        graph, signature = module["graph"], module["signature"]
        user_inputs = [each["user_input"]["arg"] for each in signature["input_specs"] if "user_input" in each]
        metas = {ref.name: graph["tensor_values"][ref.name] for ref in map(self._tensor_name, user_inputs)}
        shapes, is_resized = self._bound(metas, sizes, saved["range_constraints"])
        stored = self._stored()
        arguments: list[object] = []
        for spec, given in zip(signature["input_specs"], graph["inputs"], strict=True):
            ((kind, facts),) = spec.items()
            if kind in _STORED:
                arguments.append(stored[facts[_STORED[kind]]]._replace(is_parameter=kind == "parameter"))
            elif kind == "user_input":
                name = _argument(given).name
                arguments.append(Input(name, Spec(shapes[name], _dtype(metas[name]["dtype"]))))
            elif kind in ("constant_input", "token"):
                arguments.append(None)  # the steps hold its value themselves
            else:
                raise self._pickled(facts.get("custom_obj_name", kind))
        outputs = [_argument(each["user_output"]["arg"]) for each in signature["output_specs"] if "user_output" in each]
        _, layout = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
        notes = ["the file's own conditions on its sizes are code, and were not checked"]
        return Program(
            self._path.stem,
            str(self._path),
            _routine(graph, has_sizes_of_example=not is_resized),
            arguments,
            named_outputs(_paths(layout), outputs),
            tuple(notes if is_resized and saved.get("guards_code") else ()),
        )

    def _json(self, name: str) -> _Json:
        return json.loads(self._file.read(self._folder + name))

    def _tensor_name(self, given: _Json) -> Ref:
        if "as_tensor" not in given:
            raise InputError(f"{self._path}: has an input that is a dynamic number. Export it with that number fixed.")
        return _argument(given)

    def _pickled(self, name: str) -> InputError:
        return InputError(
            f"{self._path}: keeps {name} as a pickle, and archsim unpickles nothing, since that can run any code. "
            "Export the model with plain tensors."
        )

    def _stored(self) -> dict[str, Stored]:
        found = {}
        for kind in ("weights", "constants"):
            listing = f"data/{kind}/{self._model}_{kind}_config.json"
            if self._folder + listing not in self._file.namelist():
                raise self._pickled(f"its {kind}")
            for name, entry in self._json(listing)["config"].items():
                if entry["use_pickle"]:
                    raise self._pickled(name)
                found[name] = self._tensor(
                    name, f"{self._folder}data/{kind}/{entry['path_name']}", entry["tensor_meta"]
                )
        return found

    def _tensor(self, name: str, member: str, meta: _Json) -> Stored:
        spec, size = _spec(meta, takes_hints=False), self._file.getinfo(member).file_size
        if spec is None or meta["layout"] != _STRIDED:
            raise InputError(f"{self._path}: {name} is not a plain dense tensor. Export the model with dense ones.")
        if not size:  # it was on the meta device, or has no elements
            return Stored(name, spec, None)
        strides, offset = [each["as_int"] for each in meta["strides"]], meta["storage_offset"]["as_int"]
        last = offset + sum((length - 1) * stride for length, stride in zip(spec.shape, strides, strict=True))
        if min(offset, *strides, 0) < 0 or (last + 1) * spec.dtype.itemsize > size or size % spec.dtype.itemsize:
            raise InputError(f"{self._path}: has too few bytes for {name}. Copy it again, or save it again.")
        tied_name = self._first_names.setdefault((member, offset, *strides, spec), name)
        return Stored(tied_name, spec, partial(self._load, member, spec, strides, offset))

    def _load(self, member: str, spec: Spec, strides: list[int], offset: int) -> torch.Tensor:
        """A run for timing alone never gets here, so it needs no memory for the weights."""
        if stamp(self._path) != self._stamp:
            raise UnavailableError(f"{self._path}: was changed while it was in use. Run this again.")
        try:
            with zipfile.ZipFile(self._path) as file:
                data = bytearray(file.read(member))
        except _DAMAGE:
            raise InputError(f"{self._path}: {member} is damaged. Copy the file again, or save it again.") from None
        return torch.frombuffer(data, dtype=spec.dtype).as_strided(spec.shape, strides, offset)

    def _bound(
        self, metas: Mapping[str, _Json], sizes: Mapping[str, int], ranges: _Json
    ) -> tuple[dict[str, tuple[int, ...]], bool]:
        """The shape of each input, and whether any differs from the example's."""
        dynamic = [
            (name, axis, size["as_expr"])
            for name, meta in metas.items()
            for axis, size in enumerate(meta["sizes"])
            if "as_expr" in size
        ]
        keys, chosen = set[str](), dict[str, int]()
        for name, axis, size in dynamic:
            own_keys = [f"{name}.{axis}".lower(), *_usual_name(axis, len(metas[name]["sizes"]))]
            keys.update(own_keys)
            for key in (key for key in own_keys if sizes.get(key, size["hint"]["as_int"]) != size["hint"]["as_int"]):
                self._require_allowed(key, sizes[key], size["expr_str"], ranges)
                chosen.setdefault(size["expr_str"], sizes[key])
        for key in sorted(sizes.keys() - keys):
            raise InputError(f"--param {key}: {self._path.name} has no such dynamic dimension. {suggestion(key, keys)}")
        if chosen and not all(_SYMBOL.fullmatch(size["expr_str"]) for *_, size in dynamic):
            raise InputError(f"{self._path}: one size of an input is a formula of another. Export it at the new size.")

        def length(size: _Json) -> int:
            if "as_int" in size:
                return size["as_int"]
            return chosen.get(size["as_expr"]["expr_str"], size["as_expr"]["hint"]["as_int"])

        return {name: tuple(map(length, meta["sizes"])) for name, meta in metas.items()}, bool(chosen)

    def _require_allowed(self, key: str, size: int, formula: str, ranges: _Json) -> None:
        symbol = _SYMBOL.fullmatch(formula)
        limits = ranges.get(symbol[1], {}) if symbol else {}
        least, most = limits.get("min_val") or 1, limits.get("max_val")
        least = 1 if least == 2 else least  # PyTorch writes 2 where no least size was given
        if size < least or (most is not None and size > most):
            allowed = f"{least} to {most}" if most is not None else f"{least} and more"
            raise InputError(
                f"--param {key}={size}: {self._path.name} was exported for {allowed}. Choose one of those."
            )


def _usual_name(axis: int, rank: int) -> list[str]:
    if axis == 0:
        return ["batch"]
    if rank == 4:
        return ["resolution"] if axis > 1 else []
    return ["context"] if axis == 1 else []


def _dtype(number: int) -> torch.dtype:
    return getattr(torch, _DTYPE_NAMES[number])


def _spec(meta: _Json, takes_hints: bool) -> Spec | None:
    sizes = [
        (each["as_expr"].get("hint") or {}) if takes_hints and "as_expr" in each else each for each in meta["sizes"]
    ]
    if not all("as_int" in each for each in sizes):
        return None
    return Spec(tuple(int(each["as_int"]) for each in sizes), _dtype(meta["dtype"]))


def _routine(graph: _Json, has_sizes_of_example: bool) -> Routine:
    steps = []
    for node in graph["nodes"]:
        given = [(each, _argument(each["arg"], has_sizes_of_example)) for each in node["inputs"]]
        made = [_argument(each) for each in node["outputs"]]
        made = made[0] if len(made) == 1 and isinstance(made[0], list) else made
        results = [each.name if isinstance(each, Ref) else "" for each in made] if any(made) else []
        metas = [graph["tensor_values"].get(name) for name in results]
        steps.append(
            Step(
                node["target"].removeprefix("torch.ops.").removeprefix("_"),
                [value for each, value in given if each.get("kind") != _KEYWORD],
                {each["name"]: value for each, value in given if each.get("kind") == _KEYWORD},
                results,
                [meta and _spec(meta, has_sizes_of_example) for meta in metas],
                _module(node["metadata"].get("nn_module_stack", "")),
            )
        )
    inputs = [each.name if isinstance(each, Ref) else "" for each in map(_argument, graph["inputs"])]
    return Routine(inputs, steps, [_argument(each) for each in graph["outputs"]])


def _module(stack: str) -> str:
    """Each entry is a key, a path and a class. Some tools end the stack with an entry of their own."""
    entries = [entry.split(",") for entry in stack.split(";")]
    return next((entry[1] for entry in reversed(entries) if len(entry) == 3 and "_empty_" not in entry[1]), "")


def _argument(given: _Json, has_sizes_of_example: bool = False) -> _Json:
    ((kind, value),) = given.items()
    match kind:
        case "as_none":
            return None
        case "as_name":
            return Ref(value)
        case "as_tensor" | "as_custom_obj":
            return Ref(value["name"])
        case "as_tensors":
            return [Ref(each["name"]) for each in value]
        case "as_nested_tensors":
            return [[Ref(each["name"]) for each in row] for row in value]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _argument(value)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return [_argument(each) for each in value]
        case "as_float":
            return float(value)  # an infinity is written as text
        case "as_floats":
            return list(map(float, value))
        case "as_complex":
            return complex(value["real"], value["imag"])
        case "as_scalar_type":
            return _dtype(value)
        case "as_memory_format":
            return getattr(torch, _MEMORY_FORMATS[value])
        case "as_layout":
            return torch.strided if value == _STRIDED else torch.sparse_coo
        case "as_device":
            return torch.device("cpu")
        case "as_graph":
            return _routine(value["graph"], has_sizes_of_example)
    return value


def _paths(layout: _Json) -> list[str]:
    """Of the leaves of the outputs. A dict, or one of transformers' outputs, lists its keys."""
    if layout["type"] is None:
        return [""]
    try:
        keys = json.loads(layout["context"])
    except (TypeError, ValueError):
        keys = None
    return leaf_names(keys if isinstance(keys, list) else None, list(map(_paths, layout["children_spec"])))
