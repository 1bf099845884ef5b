"""The built-in models: float Graphs with seeded weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

from archsim.config.machine import Section
from archsim.workloads.builtin import single, transformers, vision
from archsim.workloads.graph import Graph


class Builtin(NamedTuple):
    params: type[Section]
    build: Callable[[Any], Graph]


BUILTINS = {
    "mobilenetv1": Builtin(vision.Classifier, vision.mobilenetv1),
    "mobilenetv2": Builtin(vision.Classifier, vision.mobilenetv2),
    "resnet18": Builtin(vision.Classifier, vision.resnet18),
    "resnet50": Builtin(vision.Classifier, vision.resnet50),
    "vit_tiny": Builtin(vision.Classifier, transformers.vit_tiny),
    "bert_base": Builtin(transformers.Text, transformers.bert_base),
    "smollm2_135m": Builtin(transformers.Text, transformers.smollm2_135m),
    "llama2_7b": Builtin(transformers.Text, transformers.llama2_7b),
    "gemm": Builtin(single.Gemm, single.gemm),
    "conv": Builtin(single.Conv, single.conv),
}
