"""A model's files from the Hugging Face Hub. Only data is fetched: never code, and never a pickle."""

import re
from contextlib import suppress
from pathlib import Path

from archsim._files import read_json
from archsim.errors import InputError, UnavailableError, UnknownNameError, optional_module

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
PREPROCESSORS = ("preprocessor_config.json", "processor_config.json")
_OF_FILES = re.compile(
    r"\.(safetensors|bin|pth?|pt2|ya?ml|json|onnx|tflite|mlir|csv|keaf|kasm|cent|trace|np[yz])$", re.I
)


def is_hub_id(text: str) -> bool:
    """OWNER/NAME, unless a file or a folder is called that, or it ends as a file's name does."""
    return bool(re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", text)) and not (_OF_FILES.search(text) or Path(text).exists())


def config_folder(model: str) -> Path:
    """In Hugging Face's cache, with the config and the preprocessor's settings."""
    try:
        config = _fetched(model, "config.json")
    except FileNotFoundError:
        raise UnknownNameError(
            f"{model}: no such file, and Hugging Face has no open model of this name with a config.json. "
            "Check the name. For a gated model, log in with `hf auth login`."
        ) from None
    for name in PREPROCESSORS:
        with suppress(FileNotFoundError, UnavailableError):
            _fetched(model, name)
            break
    return config.parent


def weight_files(model: str) -> list[Path]:
    """One file, or all the shards. They come to lie in the folder of the config."""
    try:
        try:
            return [_fetched(model, WEIGHTS)]
        except FileNotFoundError:
            return [_fetched(model, name) for name in shard_names(_fetched(model, INDEX))]
    except FileNotFoundError:
        raise InputError(
            f"{model}: no such file, and Hugging Face gave no {WEIGHTS}, whole or in shards. Check the name. "
            "archsim reads no other weights, since those are pickles."
        ) from None


def shard_names(index: Path) -> list[str]:
    listing = read_json(index)
    shards = listing.get("weight_map") if isinstance(listing, dict) else None
    if not isinstance(shards, dict):
        raise InputError(f"{index}: has no weight_map. Download it again.")
    names = list(dict.fromkeys(Path(str(name)).name for name in shards.values()))
    for name in (name for name in names if not name.endswith(".safetensors")):
        raise InputError(f"{index}: names {name}, but archsim reads only safetensors. Save the model as those.")
    return names


def _fetched(model: str, name: str) -> Path:
    hub = optional_module("huggingface_hub", "weights")
    try:
        return Path(hub.hf_hub_download(model, name))
    except Exception as error:  # the hub's client raises many kinds, of its HTTP library too
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        if {getattr(each, "status_code", None) for each in answers} & {401, 403, 404}:
            raise FileNotFoundError(name) from None
        raise UnavailableError(
            f"{model}: no such file, and Hugging Face gave no {name} ({type(error).__name__}). "
            "Check the name and the network."
        ) from None
