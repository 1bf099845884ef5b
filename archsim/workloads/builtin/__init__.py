"""The built-in models: float Graphs with seeded weights."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple, get_type_hints

from archsim.config.machine import Section
from archsim.workloads.graph import Graph

BUILTINS = {
    "mobilenetv1": "vision",
    "mobilenetv2": "vision",
    "resnet18": "vision",
    "resnet50": "vision",
    "efficientnet_b0": "efficientnet",
    "yolov8n": "yolo",
    "vit_tiny": "transformers",
    "bert_base": "transformers",
    "conformer": "speech",
    "whisper_decode": "speech",
    "smollm2_135m": "llama",
    "llama2_7b": "llama",
    "llama2_13b": "llama",
    "llama2_70b": "llama",
    "llama3_8b": "llama",
    "llama3_70b": "llama",
    "gemm": "single",
    "mlp": "sublayers",
    "attention": "sublayers",
    "conv": "single",
}
"""Each model is the function of its name in this module of the folder, which is imported when the model is used."""


class Builtin(NamedTuple):
    params: type[Section]
    build: Callable[..., Graph]
    """Takes an instance of `params`."""


def builtin(name: str) -> Builtin:
    build = getattr(import_module(f"{__name__}.{BUILTINS[name]}"), name)
    return Builtin(get_type_hints(build)["params"], build)
