"""What a decoder's config implies: which layers slide, which have experts, and how RoPE turns."""

from typing import Literal

from pydantic import JsonValue

from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.workloads.importers.huggingface_families import FAMILIES
from archsim.workloads.importers.huggingface_keys import Config, part
from archsim.workloads.rope import RopeSettings
from archsim.workloads.transformer import Length, Transformer


class _Layers(Section):
    sliding_window: Length | None = None
    use_sliding_window: bool = True
    max_window_layers: int = 0
    """The layers before this one do not slide."""
    sliding_window_pattern: Count | None = None
    """The last of every so many layers does not slide."""
    layer_types: tuple[Literal["full_attention", "sliding_attention"], ...] | None = None
    decoder_sparse_step: Count = 1
    """The last of every so many layers has experts."""
    mlp_only_layers: tuple[int, ...] = ()


class _RopeSpellings(Section):
    rope_scaling: dict[str, JsonValue] | None = None
    rope_parameters: dict[str, JsonValue] | None = None


class _RopeByLayer(Section):
    full_attention: dict[str, JsonValue] | None = None
    sliding_attention: dict[str, JsonValue] | None = None


def as_decoder(sizes: Transformer, config: Config, family: str, place: str) -> Transformer:
    layers, anatomy = validated(_Layers, part(config, _Layers), place), FAMILIES[family].anatomy
    with_experts = range(layers.decoder_sparse_step - 1, sizes.num_hidden_layers, layers.decoder_sparse_step)
    if family == "mixtral" and not sizes.num_local_experts:
        raise InputError(f"{place}: num_local_experts is 0, but every layer of a mixtral has experts. Raise it.")
    derived = {
        "anatomy": anatomy,
        "sliding_layers": _sliding_layers(layers, sizes.num_hidden_layers, place),
        "expert_layers": frozenset(with_experts if sizes.num_local_experts else ()) - set(layers.mlp_only_layers),
    }
    return sizes.model_copy(
        update=derived | (_ropes(config, sizes, family, place) if anatomy.positions == "rope" else {})
    )


def require_clear_window(config: Transformer, family: str, tokens: int, place: str) -> None:
    if family in ("llama", "gemma") and config.sliding_layers and tokens > (config.sliding_window or 0):
        raise InputError(
            f"{place}: transformers heeds a {family}'s sliding_window in its cache but not in its mask, so its meaning "
            "is unclear. Remove the key, or choose a model_type that has a window, such as mistral."
        )


def _sliding_layers(given: _Layers, layers: int, place: str) -> frozenset[int]:
    has_window, period = given.sliding_window is not None and given.use_sliding_window, given.sliding_window_pattern
    if given.layer_types is None:
        later = range(max(given.max_window_layers, 0), layers)
        return frozenset(layer for layer in later if has_window and (not period or (layer + 1) % period))
    if len(given.layer_types) != layers:
        raise InputError(
            f"{place}: layer_types has {len(given.layer_types)} entries, but num_hidden_layers is {layers}. "
            "Give one for each layer."
        )
    sliding = frozenset(layer for layer, kind in enumerate(given.layer_types) if kind == "sliding_attention")
    if sliding and not has_window:
        raise InputError(
            f"{place}: layer_types has sliding layers, but there is no window. "
            "Set sliding_window, and for a Qwen use_sliding_window too."
        )
    return sliding


def _ropes(config: Config, sizes: Transformer, family: str, place: str) -> Config:
    """transformers 4 has rope_theta beside rope_scaling, and 5 has both in rope_parameters."""
    scaling, parameters = dict(validated(_RopeSpellings, part(config, _RopeSpellings), place)).values()
    outside = part(config, RopeSettings)
    file, place = place, f"{place}: {'rope_scaling' if scaling else 'rope_parameters'}"
    if "rope_local_base_freq" not in config:
        return {"rope": _rope(scaling or parameters or {}, outside, sizes, family, place)}
    full, sliding = dict(validated(_RopeByLayer, parameters or {}, f"{file}: rope_parameters")).values()
    of_sliding = outside | {"rope_theta": config["rope_local_base_freq"]}
    return {
        "rope": _rope((full or {}) | (scaling or {}), outside, sizes, family, place),
        "sliding_rope": _rope(sliding or {}, of_sliding, sizes, family, place),
    }


def _rope(block: Config, outside: Config, sizes: Transformer, family: str, place: str) -> RopeSettings:
    given = {key: value for key, value in block.items() if value is not None}
    if "type" in given:
        given.setdefault("rope_type", given.pop("type"))
    if family == "phi3" and given.get("rope_type") in ("su", "yarn"):  # its earlier names for it
        given["rope_type"] = "longrope"
    given.pop("finetuned", None)  # says only how the weights were trained
    given.setdefault("original_max_position_embeddings", sizes.max_position_embeddings)
    # Of the keys that may stand in both places, only these are taken from inside.
    inside = {key: given[key] for key in ("rope_theta", "partial_rotary_factor") if key in given}
    rope = validated(RopeSettings, given | outside | inside, place)
    if rope.partial_rotary_factor < 1 and "partial_rotary_factor" not in FAMILIES[family].keys:
        raise InputError(f"{place}: partial_rotary_factor is not 1, but a {family} turns whole heads. Remove it.")
    pairs, is_odd = divmod(rope.turned(sizes.head_size), 2)
    if is_odd or not pairs:
        key = "head_dim" if rope.partial_rotary_factor == 1 else "head_dim times partial_rotary_factor"
        raise InputError(f"{place}: {key} comes to {2 * pairs + is_odd}, but RoPE turns pairs. Make it even.")
    if rope.rope_type == "longrope" and not len(rope.short_factor) == len(rope.long_factor) == pairs:
        raise InputError(f"{place}: a head has {pairs} pairs. Give short_factor and long_factor a number for each.")
    return rope
