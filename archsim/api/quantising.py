"""Quantises a float model, on the data that the user gives for it."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from archsim._files import read_bytes
from archsim.api import images, tensors
from archsim.api.models import Model
from archsim.api.tensors import Inputs
from archsim.errors import InputError
from archsim.plan import endpoints
from archsim.target import Observe
from archsim.workloads.expanding import expanded
from archsim.workloads.graph import Graph


def folded(graph: Graph) -> Graph:
    from archsim_compiler import passes

    return passes.drop_unused(passes.fold_affine(graph))


def quantised(model: Model, needs_values: bool, inputs: Inputs | None = None) -> Graph:
    from archsim_compiler import quantiser

    return converted(model._replace(graph=expanded(model.graph)), needs_values, inputs, quantiser.quantise)


def converted(
    model: Model, needs_values: bool, inputs: Inputs | None, convert: Callable[[Graph, Observe | None, int], Graph]
) -> Graph:
    """Calibrate on the named data; failing that on the inputs about to be run; failing that on noise."""
    from archsim.workloads.builtin.checkpoint import SEEDED
    from archsim_compiler import calibration

    graph = folded(model.graph) if model.graph.is_float else model.graph
    is_seeded = SEEDED in graph.notes
    notes = []

    def observe() -> calibration.Ranges:
        data = list(samples(model, None if is_seeded else inputs))
        if not (is_seeded or model.calibration.calibration):
            on = "its own input" if inputs is not None else "noise, so its values mean little"
            notes.append(f"the model was calibrated on {on}; give --param calibration=DIR to use data")
        return calibration.observe(graph, data, model.calibration.observer)

    # Seeded weights cost time to make and change no cycle count. A model's own scales may change one.
    result = convert(
        graph, observe if needs_values or not (is_seeded or model.is_pytorch) else None, model.calibration.bits
    )
    return replace(result, notes=(*result.notes, *notes))


def samples(model: Model, inputs: Inputs | None = None) -> Iterator[Mapping[str, np.ndarray]]:
    from archsim_compiler.calibration import seeded_sample

    ends, source = endpoints(model.graph, model.graph.inputs), model.calibration.calibration
    if source:
        path = Path(source)
        for sample in _files_in(path) if path.is_dir() else _stacked_samples(path, model.graph):
            staged = tensors.read_inputs(sample, ends, model.preprocessing, origin=source)
            tensors.refuse_non_numbers(staged, source)
            yield staged
    elif inputs is not None:
        yield tensors.read_inputs(inputs, ends, model.preprocessing)
    else:
        yield seeded_sample(model.graph)


def _files_in(folder: Path) -> Sequence[Inputs]:
    files = [each for each in sorted(folder.rglob("[!.]*")) if each.suffix.lower() in (*images.SUFFIXES, ".npy")]
    if not files:
        raise InputError(f"{folder}: has no images or .npy files to calibrate on. Name another folder.")
    return files


def _stacked_samples(path: Path, graph: Graph) -> Sequence[Inputs]:
    """From an array for each input, which holds one sample or a stack of them."""
    arrays, stacks = _arrays(path), {}
    for name in graph.inputs:
        key = name
        if len(graph.inputs) == 1 and name not in arrays:
            key = next(iter(arrays)) if len(arrays) == 1 else "inputs"
        if key not in arrays:
            raise InputError(f"{path}: has no array for the input {name}. Save its samples under that name.")
        is_one_sample = arrays[key].size == graph.tensors[name].size
        stacks[name] = arrays[key][None] if is_one_sample else np.atleast_1d(arrays[key])
    counts = sorted({len(stack) for stack in stacks.values()})
    if len(counts) != 1 or counts == [0]:
        raise InputError(f"{path}: has {' and '.join(map(str, counts))} samples. Give each input as many, from 1 up.")
    return [{name: stack[index] for name, stack in stacks.items()} for index in range(counts[0])]


def _arrays(path: Path) -> dict[str, np.ndarray]:
    data = io.BytesIO(read_bytes(path))
    try:
        loaded = np.load(data, allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: this is not a folder, nor a whole .npz or .npy. Give one of those.") from None
