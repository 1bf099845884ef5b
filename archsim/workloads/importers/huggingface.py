"""A Hugging Face config.json, as transformers 4 or 5 writes it. Each key is honoured, or refused by name."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from pydantic import JsonValue

from archsim._files import read_json
from archsim.config.machine import Section
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.workloads.builtin.blocks import Text
from archsim.workloads.builtin.checkpoint import has_weights
from archsim.workloads.builtin.llama import Llama, llama
from archsim.workloads.builtin.transformers import bert
from archsim.workloads.builtin.vit import Vit
from archsim.workloads.graph import Graph
from archsim.workloads.importers import huggingface_keys as keys
from archsim.workloads.importers.huggingface_vit import Images, read_vit
from archsim.workloads.rope import RopeSettings
from archsim.workloads.transformer import Length, Transformer

_Config = dict[str, object]
_Params = TypeVar("_Params", bound=Section)


class Settings(Protocol):
    """Gives the user's parameters as this section, and refuses those that it lacks."""

    def __call__(self, section: type[_Params], /) -> _Params: ...


class _Identity(Section):
    model_type: str = ""
    architectures: tuple[str, ...] = ()


class _Window(Section):
    sliding_window: Length | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: tuple[Literal["full_attention", "sliding_attention"], ...] | None = None


class _RopeSpellings(Section):
    rope_scaling: dict[str, JsonValue] | None = None
    rope_parameters: dict[str, JsonValue] | None = None


def read_huggingface(path: Path, settings: Settings) -> Graph:
    """A folder brings its weights, if it has any. A lone config.json gets seeded ones."""
    file = path / "config.json" if path.is_dir() else path
    given, place = read_json(file), str(file)
    if not isinstance(given, dict):
        raise InputError(f"{place}: the content should be a block of keys. Give a Hugging Face config.")
    identity = validated(_Identity, _part(given, _Identity), place)
    family = _family(identity, place)
    notes = _check_keys(given, family, place, is_named=identity != _Identity())
    name = path.resolve().parent.name if path.name == "config.json" else path.resolve().name

    def parameters(section: type[_Params]) -> _Params:
        params = settings(section)
        brings_weights = path.is_dir() and not dict(params)["weights"] and has_weights(path)
        return params.model_copy(update={"weights": str(path)}) if brings_weights else params

    config = _transformer(given, family, place)
    if family == "vit":
        graph = read_vit(name, config, validated(Images, _part(given, Images), place), parameters(Vit), file.parent)
    elif family == "bert":
        graph = bert(name, config, parameters(Text))
        if heads := [each for each in identity.architectures if each.lower() != "bertmodel"]:
            notes.append(f"the encoder runs without the head of {heads[0]}")
    else:
        params = parameters(Llama)
        if family == "llama":
            _require_clear_window(config, params.prompt or params.context, place)
        graph = llama(name, config, params)
    return replace(graph, notes=(*graph.notes, *notes))


def is_foreign(config: object) -> bool:
    """Whether it is a well-formed config of a family, or with a head, that archsim does not build itself."""
    if not (isinstance(config, dict) and config.get("model_type")):
        return False
    identity = validated(_Identity, _part(config, _Identity), "config.json")
    try:
        _family(identity, "")
    except InputError:
        return True
    return False


def _part(config: _Config, section: type[Section]) -> _Config:
    """The section's keys that are set. To transformers, null means unset."""
    return {key: value for key, value in config.items() if key in section.model_fields and value is not None}


def _family(identity: _Identity, place: str) -> str:
    def builds(family: str, architecture: str) -> bool:
        return bool(re.fullmatch(keys.FAMILIES[family].architectures, architecture.strip().lower()))

    implied = (family for family in keys.FAMILIES for name in identity.architectures if builds(family, name))
    family = identity.model_type.strip().lower() or next(implied, "llama")
    if family not in keys.FAMILIES:
        raise InputError(f"{place}: the model_type {family} is not supported. Choose from: {', '.join(keys.FAMILIES)}.")
    for name in identity.architectures:
        if not builds(family, name):
            raise InputError(
                f"{place}: architectures names {name}, which is not what archsim builds for the model_type {family}. "
                "Give a LlamaForCausalLM, MistralForCausalLM, Qwen2ForCausalLM, BERT, ViTModel or "
                "ViTForImageClassification, or export the model to ONNX."
            )
    return family


def _check_keys(given: _Config, family: str, place: str, is_named: bool) -> list[str]:
    """Refuses every key that archsim cannot honour, and gives a note of those that this family does not read."""
    # Where the family is only assumed, another family's key says that the assumption is wrong.
    of_any_family = {key for each in keys.FAMILIES.values() for key in each.keys} if is_named else set()
    faults, unread = [], []
    for key, value in given.items():
        if key in keys.FAMILIES[family].keys or key in _Identity.model_fields or keys.IDLE.fullmatch(key):
            continue
        if key in keys.ONLY_VALUES:
            if value not in (None, keys.ONLY_VALUES[key]):
                shown, only = json.dumps(value)[:60], json.dumps(keys.ONLY_VALUES[key])
                faults.append(f"{key} is {shown}, but archsim builds only {only}. Export the model to ONNX.")
        elif key in of_any_family or value is None:
            unread.append(key)
        else:
            reasons = (reason for pattern, reason in keys.KNOWN_REFUSALS.items() if re.fullmatch(pattern, key))
            unknown = f"it is no key of the model_type {family} that archsim knows. Remove it if it changes nothing"
            faults.append(f"{key[:60]} is not supported: {next(reasons, unknown)}.")
    if faults:
        raise InputError("\n".join(f"{place}: {fault}" for fault in faults))
    return [f"these keys of the config have no effect on a {family}: {', '.join(unread)}"] if unread else []


def _transformer(given: _Config, family: str, place: str) -> Transformer:
    _, own_keys, defaults = keys.FAMILIES[family]
    config = defaults | {key: value for key, value in given.items() if key in own_keys}
    if isinstance(activation := config.get("hidden_act"), str):
        config["hidden_act"] = keys.ACTIVATION_SYNONYMS.get(activation.lower(), activation.lower())
    heads, usual_kv_heads = config.get("num_attention_heads"), defaults.get("num_key_value_heads")
    if isinstance(heads, int) and isinstance(usual_kv_heads, int) and heads % usual_kv_heads:
        config["num_key_value_heads"] = given.get("num_key_value_heads")  # the default would not divide the heads
    sizes = validated(Transformer, _part(config, Transformer), place)
    if family in ("bert", "vit"):
        return sizes
    if sizes.head_size % 2:
        raise InputError(f"{place}: head_dim comes to {sizes.head_size}, but RoPE turns pairs. Make it even.")
    window = validated(_Window, _part(config, _Window), place)
    derived = {
        "qkv_bias": family == "qwen2",
        "rope": _rope(config, sizes, place),
        "sliding_layers": _sliding_layers(window, family, sizes.num_hidden_layers, place),
    }
    return sizes.model_copy(update=derived)


def _require_clear_window(config: Transformer, tokens: int, place: str) -> None:
    if config.sliding_layers and tokens > (config.sliding_window or 0):
        raise InputError(
            f"{place}: transformers heeds a llama's sliding_window in its cache but not in its mask, so its meaning "
            "is unclear. Remove the key, or make the model a mistral."
        )


def _sliding_layers(window: _Window, family: str, layers: int, place: str) -> frozenset[int]:
    has_window = window.sliding_window is not None and (family != "qwen2" or window.use_sliding_window)
    if window.layer_types is None:
        first = window.max_window_layers if family == "qwen2" else 0
        return frozenset(layer for layer in range(layers) if has_window and layer >= first)
    if len(window.layer_types) != layers:
        raise InputError(
            f"{place}: layer_types has {len(window.layer_types)} entries, but num_hidden_layers is {layers}. "
            "Give one for each layer."
        )
    sliding = frozenset(layer for layer, kind in enumerate(window.layer_types) if kind == "sliding_attention")
    if sliding and not has_window:
        raise InputError(
            f"{place}: layer_types has sliding layers, but there is no window. "
            "Set sliding_window, and for a qwen2 use_sliding_window too."
        )
    return sliding


def _rope(config: _Config, sizes: Transformer, place: str) -> RopeSettings:
    """transformers 4 has rope_theta beside rope_scaling, and 5 has both in rope_parameters."""
    spellings = validated(_RopeSpellings, _part(config, _RopeSpellings), place)
    place += ": rope_scaling" if spellings.rope_scaling else ": rope_parameters"
    block = spellings.rope_scaling or spellings.rope_parameters or {}
    given: _Config = {key: value for key, value in block.items() if value is not None}
    if "type" in given:
        given.setdefault("rope_type", given.pop("type"))
    if given.pop("partial_rotary_factor", 1) != 1:
        raise InputError(f"{place}: partial_rotary_factor is not 1, but archsim turns whole heads. Export it to ONNX.")
    given.pop("finetuned", None)  # says only how the weights were trained
    given.setdefault("original_max_position_embeddings", sizes.max_position_embeddings)
    outside = _part(config, RopeSettings)
    if "rope_theta" in given:  # of the keys that may stand in both places, only this one is taken from inside
        outside.pop("rope_theta", None)
    rope = validated(RopeSettings, given | outside, place)
    pairs = sizes.head_size // 2
    if rope.rope_type == "longrope" and not len(rope.short_factor) == len(rope.long_factor) == pairs:
        raise InputError(f"{place}: a head has {pairs} pairs. Give short_factor and long_factor a number for each.")
    return rope
