"""A Hugging Face config.json, as transformers 4 or 5 writes it. Each key is honoured, or refused by name."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from archsim._files import read_json
from archsim.config.machine import Section
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.workloads.builtin.blocks import Text
from archsim.workloads.builtin.checkpoint import has_weights
from archsim.workloads.builtin.decoder import Phase, decoder
from archsim.workloads.builtin.transformers import bert
from archsim.workloads.builtin.vit import Vit
from archsim.workloads.graph import Graph
from archsim.workloads.importers import huggingface_keys as keys
from archsim.workloads.importers.huggingface_decoders import as_decoder, require_clear_window
from archsim.workloads.importers.huggingface_families import COMMON_KEYS, FAMILIES, NESTED
from archsim.workloads.importers.huggingface_keys import Config, part
from archsim.workloads.importers.huggingface_vit import Images, read_vit
from archsim.workloads.transformer import Transformer

_Params = TypeVar("_Params", bound=Section)


class Settings(Protocol):
    """Gives the user's parameters as this section, and refuses those that it lacks."""

    def __call__(self, section: type[_Params], /) -> _Params: ...


class _Identity(Section):
    model_type: str = ""
    architectures: tuple[str, ...] = ()


def read_huggingface(path: Path, settings: Settings) -> Graph:
    """A folder brings its weights, if it has any. A lone config.json gets seeded ones."""
    file = path / "config.json" if path.is_dir() else path
    given, place = read_json(file), str(file)
    if not isinstance(given, dict):
        raise InputError(f"{place}: the content should be a block of keys. Give a Hugging Face config.")
    identity = validated(_Identity, part(given, _Identity), place)
    family = _family(identity, place)
    notes = []
    if family in NESTED.values() and ("text_config" in given or identity.model_type in NESTED):
        given = _text_part(given, place)
        notes.append("only the text model runs, and its vision tower does not count among the parameters")
    notes += _check_keys(given, family, place, is_named=identity != _Identity())
    name = path.resolve().parent.name if path.name == "config.json" else path.resolve().name

    def parameters(section: type[_Params]) -> _Params:
        params = settings(section)
        brings_weights = path.is_dir() and not dict(params)["weights"] and has_weights(path)
        return params.model_copy(update={"weights": str(path)}) if brings_weights else params

    config = _transformer(given, family, place)
    if family == "vit":
        graph = read_vit(name, config, validated(Images, part(given, Images), place), parameters(Vit), file.parent)
    elif family == "bert":
        graph = bert(name, config, parameters(Text))
        if heads := [each for each in identity.architectures if each.lower() != "bertmodel"]:
            notes.append(f"the encoder runs without the head of {heads[0]}")
    else:
        params = parameters(Phase)
        require_clear_window(config, family, params.tokens, place)
        graph = decoder(name, config, params, FAMILIES[family].layout)
    return replace(graph, notes=(*graph.notes, *notes))


def is_foreign(config: object) -> bool:
    """Whether it is a well-formed config of a family, or with a head, that archsim does not build itself."""
    if isinstance(config, dict) and "pretrained_cfg" in config:  # one of timm's, which names no model_type
        return True
    if not (isinstance(config, dict) and config.get("model_type")):
        return False
    identity = validated(_Identity, part(config, _Identity), "config.json")
    try:
        _family(identity, "")
    except InputError:
        return True
    return False


def _family(identity: _Identity, place: str) -> str:
    def builds(family: str, architecture: str) -> bool:
        return bool(re.fullmatch(FAMILIES[family].architectures, architecture.strip().lower()))

    implied = (family for family in FAMILIES for name in identity.architectures if builds(family, name))
    named = identity.model_type.strip().lower()
    family = NESTED.get(named, named) or next(implied, "llama")
    if family not in FAMILIES:
        known = ", ".join(sorted([*FAMILIES, *NESTED]))
        raise InputError(f"{place}: the model_type {family} is not supported. Choose from: {known}.")
    for name in identity.architectures:
        if not builds(family, name):
            raise InputError(
                f"{place}: architectures names {name}, which is not what archsim builds for the model_type {family}. "
                "Give a language model with its own head, a BERT, a ViTModel or a ViTForImageClassification, or "
                "export the model to ONNX."
            )
    return family


def _text_part(given: Config, place: str) -> Config:
    """Of a model that also sees images. Whether its head is tied is said outside."""
    text = given.get("text_config") or {}
    if not isinstance(text, dict):
        raise InputError(f"{place}: text_config should be a block of keys. Give a Hugging Face config.")
    outside = {key: value for key, value in given.items() if key not in ("text_config", *keys.OF_IMAGES)}
    return text | outside


def _check_keys(given: Config, family: str, place: str, is_named: bool) -> list[str]:
    """Refuses every key that archsim cannot honour, and gives a note of those that this family does not read."""
    # Where the family is only assumed, another family's key says that the assumption is wrong.
    harmless = {*FAMILIES[family].unread, *(COMMON_KEYS if is_named else ())}
    faults, unread = [], []
    for key, value in given.items():
        if key in FAMILIES[family].keys or key in _Identity.model_fields or keys.IDLE.fullmatch(key):
            continue
        if key in keys.ONLY_VALUES:
            if value not in (None, keys.ONLY_VALUES[key]):
                shown, only = json.dumps(value)[:60], json.dumps(keys.ONLY_VALUES[key])
                faults.append(f"{key} is {shown}, but archsim builds only {only}. Export the model to ONNX.")
        elif key in harmless or value is None:
            unread.append(key)
        else:
            reasons = (reason for pattern, reason in keys.KNOWN_REFUSALS.items() if re.fullmatch(pattern, key))
            unknown = f"it is no key of the model_type {family} that archsim knows. Remove it if it changes nothing"
            faults.append(f"{key[:60]} is not supported: {next(reasons, unknown)}.")
    if faults:
        raise InputError("\n".join(f"{place}: {fault}" for fault in faults))
    return [f"these keys of the config have no effect on a {family}: {', '.join(unread)}"] if unread else []


def _transformer(given: Config, family: str, place: str) -> Transformer:
    facts = FAMILIES[family]
    is_set = [key for key, value in given.items() if key in facts.keys and (value is not None or key in keys.NULLABLE)]
    spelt = {facts.spellings.get(key, key): key for key in is_set}
    config = {**facts.defaults, **{key: given[as_given] for key, as_given in spelt.items()}}
    if isinstance(activation := config.get("hidden_act"), str):
        name = keys.ACTIVATION_SYNONYMS.get(activation.lower(), activation.lower())
        config["hidden_act"] = "gelu_new" if (family, name) == ("gemma", "gelu") else name  # as transformers reads it
    heads, usual_kv_heads = config.get("num_attention_heads"), facts.defaults.get("num_key_value_heads")
    if isinstance(heads, int) and isinstance(usual_kv_heads, int) and heads % usual_kv_heads:
        config["num_key_value_heads"] = given.get("num_key_value_heads")  # the default would not divide the heads
    if family == "gpt2":
        config.setdefault("intermediate_size", 4 * width if isinstance(width := config["hidden_size"], int) else 1)

    def where(key: str) -> str:
        return place if spelt.get(key, key) == key else f"{place}: {spelt[key]}"

    sizes = validated(Transformer, part(config, Transformer), where)
    return sizes if family in ("bert", "vit") else as_decoder(sizes, config, family, place)
