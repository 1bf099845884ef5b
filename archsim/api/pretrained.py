"""A Hugging Face id, folder or config.json: archsim builds the families that it knows, and PyTorch exports others."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from archsim._files import read_json, stamp
from archsim._ledger import note_input
from archsim.api.images import OwnPreparation
from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.errors import InputError, UnavailableError, optional_module
from archsim.workloads.builtin.checkpoint import has_weights
from archsim.workloads.graph import Graph
from archsim.workloads.importers import hub, huggingface


class Importer(Section):
    importer: Literal["auto", "torch"] = "auto"
    """`torch` exports even a family that archsim builds itself."""


class _Sizes(Section):
    batch: Count = 1
    context: Count | None = None
    prompt: Count | None = None
    resolution: Count | None = None


class Pretrained(NamedTuple):
    graph: Graph
    labels: tuple[str, ...]
    prepare: OwnPreparation | None = None
    is_pytorch: bool = False


def read_pretrained(path: Path, importer: Importer, settings: huggingface.Settings, needs_values: bool) -> Pretrained:
    """A run for timing alone downloads no weights."""
    model_id = None if path.exists() else path.as_posix()
    folder = hub.config_folder(model_id) if model_id else path if path.is_dir() else path.parent
    file = path if path.is_file() else folder / "config.json"
    config = read_json(file)
    if model_id and needs_values:
        hub.weight_files(model_id)
    brings_weights = needs_values if model_id else path.is_dir()
    if importer.importer == "auto" and not huggingface.is_foreign(config):
        graph = huggingface.read_huggingface(folder if brings_weights else file, settings)
        return Pretrained(replace(graph, name=model_id or graph.name), _labels(config, graph))
    _require_torch(config, path)
    name = model_id or (folder.resolve() if file.name == "config.json" else file).name
    if needs_values and path.is_dir() and not has_weights(folder) and any(folder.glob("*.bin")):
        raise InputError(f"{path}: has its weights as pickles, which archsim never reads. Save them as safetensors.")
    takes_weights = brings_weights and needs_values and has_weights(folder)
    files = [
        file,
        *(folder / each for each in hub.PREPROCESSORS),
        *(folder.glob("*.safetensors") if takes_weights else ()),
    ]
    for each in files:
        note_input(each)
    export = _exported.__wrapped__ if takes_weights else _exported  # weights would fill the cache
    sizes = tuple(settings(_Sizes).model_dump(exclude_none=True).items())
    graph, prepare = export(file, name, sizes, takes_weights, tuple(map(stamp, files)))
    return Pretrained(graph, _labels(config, graph), prepare, is_pytorch=True)


def _require_torch(config: object, path: Path) -> None:
    try:
        optional_module("torch", "torch")
        optional_module("transformers", "torch")
    except UnavailableError as error:
        kind = config.get("model_type") if isinstance(config, dict) else None
        raise UnavailableError(
            f"{path}: this model of the model_type {kind} is read through PyTorch. {error}"
        ) from None


@lru_cache(maxsize=4)
def _exported(
    file: Path, name: str, sizes: tuple[tuple[str, int], ...], takes_weights: bool, stamps: object
) -> tuple[Graph, OwnPreparation | None]:
    """A sweep or a comparison asks again and again. `stamps` only keys the cache."""
    from archsim.workloads.importers.pytorch import pretrained

    return pretrained.read_pretrained(file, name, pretrained.Sizes(**dict(sizes)), takes_weights)


def _labels(config: object, graph: Graph) -> tuple[str, ...]:
    """The names of the classes, if the model has a score for each of them."""
    names = config.get("id2label") if isinstance(config, dict) else None
    count = graph.tensors[graph.outputs[0]].shape[-1]
    if not isinstance(names, dict) or names.keys() != set(map(str, range(count))):
        return ()
    return tuple(str(names[str(number)]) for number in range(count))
