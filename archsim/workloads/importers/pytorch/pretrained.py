"""Any architecture of the transformers library, from a folder with its config.json.

Only transformers' own classes are used, and weights come only from safetensors, so no code of the folder runs.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from archsim.errors import InputError, UnavailableError, suggestion
from archsim.workloads.graph import Graph
from archsim.workloads.importers.hub import INDEX, PREPROCESSORS, shard_names
from archsim.workloads.importers.pytorch import generating
from archsim.workloads.importers.pytorch.exporting import export, first_line, from_exported, quiet, takes_cache
from archsim.workloads.importers.pytorch.processor import Processor
from archsim.workloads.importers.pytorch.reader import read

_TOKENS, _RESOLUTION, _SAMPLES, _FRAMES = 128, 224, 16_000, 3000
"""Where neither the user nor the model gives a size."""
_SIZED_BY = {
    "input_ids": "context",
    "decoder_input_ids": "prompt",
    "pixel_values": "resolution",
    "input_values": "context",
    "input_features": "context",
}
"""The inputs that can be made up, and the parameter that sets the size of each."""
_TOWERS = {"text_config": "input_ids", "vision_config": "pixel_values", "audio_config": "input_features"}


class Sizes(NamedTuple):
    batch: int = 1
    context: int | None = None
    prompt: int | None = None
    resolution: int | None = None


def read_pretrained(file: Path, name: str, sizes: Sizes, has_weights: bool) -> tuple[Graph, Processor | None]:
    """`file` is the config. Without `has_weights` the parameters take no memory, and have seeded values."""
    model, notes, processor = _model(file, name, has_weights), [], None
    if generating.is_language_model(model):
        _refuse_idle(sizes, {"context", "prompt"}, name)
        if sizes.prompt and sizes.context:
            raise InputError(
                f"{name}: prompt asks for a prefill, and context for a decode step. Give only one of them."
            )
        tokens = _within_positions(model.config.get_text_config(), sizes.prompt or sizes.context, name)
        graph = generating.read_step(model, name, sizes.batch, tokens, bool(sizes.prompt), has_weights)
        if len(model.config.sub_configs) > 1:
            notes.append("only the language model runs, on text")
    else:
        keys = _input_names(model, name)
        if "pixel_values" in keys and any((file.parent / each).is_file() for each in PREPROCESSORS):
            processor = Processor(file.parent, name)
        image_size = processor.size if processor else None
        shapes = {key: (sizes.batch, *_item_shape(key, model.config, sizes, image_size, name)) for key in keys}
        inputs = {key: torch.ones(shapes[key], dtype=torch.int64 if key.endswith("ids") else None) for key in keys}
        _refuse_idle(sizes, {_SIZED_BY[key] for key in inputs}, name)
        exported = export(model, (), inputs | ({"use_cache": False} if takes_cache(model) else {}), name)
        graph = read(from_exported(exported, name, has_weights))
        listed = ", ".join(f"{key} {list(shape)}" for key, shape in shapes.items())
        notes.append(f"this is one pass of {type(model).__name__} over {listed}")
    return replace(
        graph, notes=(*graph.notes, *notes), image_settings=processor.settings if processor else {}
    ), processor


def _model(file: Path, name: str, has_weights: bool) -> torch.nn.Module:
    try:
        with quiet():
            config = _config(file, name)
            if not has_weights:
                return _hollow(_class(config, file), config)
            if (file.parent / INDEX).is_file():
                shard_names(file.parent / INDEX)  # transformers would unpickle a shard of another kind
            model, found = _class(config, file).from_pretrained(
                file.parent, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
    except InputError:
        raise
    except ImportError as error:
        cause = str(error).strip().partition(". ")[0]
        raise UnavailableError(f"{name}: {cause}. Install that package, and run this again.") from None
    except Exception as error:  # transformers raises many kinds
        raise InputError(
            f"{name}: transformers cannot build this model ({first_line(error)}). Check its files."
        ) from error
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"{name}: the checkpoint lacks {len(missing)} tensors, such as {missing[0]}. Give a whole one."
        )
    return model


def _config(file: Path, name: str) -> transformers.PreTrainedConfig:
    given, _ = transformers.PreTrainedConfig.get_config_dict(file)
    if given.get("model_type") not in transformers.CONFIG_MAPPING:
        own_code = " It needs code of its own, which archsim never runs." if "auto_map" in given else ""
        raise InputError(
            f"{name}: the model_type {given.get('model_type')} is not supported, since transformers "
            f"{transformers.__version__} does not have it.{own_code} Build the module in Python, and run that."
        )
    if given.get("quantization_config"):
        raise InputError(f"{name}: quantization_config is not supported. Give the float model, and --param precision.")
    if (file.parent / "adapter_config.json").exists() or "transformers_weights" in given:
        raise InputError(
            f"{name}: names other weights than its model.safetensors. Merge them, and save the model again."
        )
    config = transformers.AutoConfig.from_pretrained(file, trust_remote_code=False)
    config._attn_implementation = config._experts_implementation = None  # a config may name a kernel to download
    return config


def _class(config: transformers.PreTrainedConfig, file: Path) -> type[transformers.PreTrainedModel]:
    """The one that the config names, or else the language model or the bare model of its kind."""
    for architecture in config.architectures or ():
        found: type[transformers.PreTrainedModel] = getattr(transformers, architecture, object)
        if not isinstance(config, getattr(found, "config_class", None) or ()):
            raise InputError(
                f"{file}: architectures names {architecture}, which transformers does not have for the model_type "
                f"{config.model_type}. Correct the name, or leave the key out."
            )
        return found
    kind = type(config)
    is_decoder = (
        kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
    if is_decoder and not config.is_encoder_decoder:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[kind]
    return transformers.MODEL_MAPPING[kind]


def _hollow(architecture: type[transformers.PreTrainedModel], config: transformers.PreTrainedConfig) -> torch.nn.Module:
    """Its parameters are made on the meta device, but its buffers, such as tables of positions, are real.

    An export takes one device, so each parameter then becomes one number on the CPU that is repeated to its shape.
    """
    with _parameters_on_meta():
        model = architecture._from_config(config, dtype=torch.float32)
    stand_ins: dict[torch.Tensor, torch.nn.Parameter] = {}
    for module in model.modules():
        for key, old in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            repeated = torch.zeros((), dtype=old.dtype).expand(old.shape)
            setattr(module, key, stand_ins.setdefault(old, torch.nn.Parameter(repeated, requires_grad=False)))
    return model.eval()


@contextmanager
def _parameters_on_meta() -> Iterator[None]:
    def moved(module: torch.nn.Module, key: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(moved):
        yield


def _refuse_idle(sizes: Sizes, used: set[str], name: str) -> None:
    for key in sorted({key for key, size in sizes._asdict().items() if size} - used - {"batch"}):
        raise InputError(
            f"--param {key}: {name} has no input that this sizes. {suggestion(key, ['batch', *sorted(used)])}"
        )


def _setting(config: transformers.PreTrainedConfig, *keys: str) -> int | None:
    """From the config, or from that of one of its parts."""
    parts = [config, *(getattr(config, key, None) for key in config.sub_configs)]
    return next((value for key in keys for part in parts if (value := getattr(part, key, None))), None)


def _within_positions(config: transformers.PreTrainedConfig, tokens: int | None, name: str) -> int:
    """Only a table of positions has an end."""
    most = None if getattr(config, "rope_parameters", None) else _setting(config, "max_position_embeddings")
    if most and tokens and tokens > most > 0:
        raise InputError(f"{name}: has {most:,} positions, and {tokens:,} are asked for. Give fewer tokens.")
    return tokens or (min(_TOKENS, most) if most and most > 0 else _TOKENS)


def _input_names(model: torch.nn.Module, name: str) -> list[str]:
    """The model's main input, those that it cannot do without, and one for each tower of a model such as CLIP."""
    config, parameters = model.config, inspect.signature(model.forward).parameters
    main = model.main_input_name
    wanted = [main] if isinstance(main, str) else list(main)
    wanted += [
        key
        for key, each in parameters.items()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    wanted += [key for part, key in _TOWERS.items() if part in config.sub_configs and key in parameters]
    if "decoder_input_ids" in parameters and config.is_encoder_decoder:
        wanted.append("decoder_input_ids")
    keys = [key for key in parameters if key in wanted]
    if unknown := [key for key in keys if key not in _SIZED_BY] or ([] if keys else wanted):
        raise InputError(
            f"{name}: archsim cannot make up the input {unknown[0]} of {type(model).__name__}. "
            "Load the model in Python, and give archsim.run an example."
        )
    return keys


def _item_shape(
    key: str, config: transformers.PreTrainedConfig, sizes: Sizes, image_size: tuple[int, int] | None, name: str
) -> tuple[int, ...]:
    match key:
        case "input_ids":
            return (_within_positions(config, sizes.context, name),)
        case "decoder_input_ids":
            return (sizes.prompt or 1,)
        case "input_values":
            length = sizes.context or _SAMPLES
            return (channels, length) if (channels := _setting(config, "audio_channels")) else (length,)
        case "input_features":
            if config.model_type == "whisper":  # it alone has the bins first, and a fixed length
                return config.num_mel_bins, sizes.context or 2 * config.max_source_positions
            bins = _setting(config, "input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")
            return sizes.context or _FRAMES, bins or 80
    side = sizes.resolution or image_size or _setting(config, "image_size") or _RESOLUTION
    image = (_setting(config, "num_channels") or 3, *(side if isinstance(side, list | tuple) else (side, side)))
    return (frames, *image) if (frames := _setting(config, "num_frames")) else image
