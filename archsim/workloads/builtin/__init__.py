"""The built-in models: float Graphs with seeded weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

from archsim.config.machine import Section
from archsim.workloads.builtin import single, vision
from archsim.workloads.graph import Graph


class Builtin(NamedTuple):
    params: type[Section]
    build: Callable[[Any], Graph]


BUILTINS = {
    "mobilenetv1": Builtin(vision.Classifier, vision.mobilenetv1),
    "mobilenetv2": Builtin(vision.Classifier, vision.mobilenetv2),
    "resnet18": Builtin(vision.Classifier, vision.resnet18),
    "resnet50": Builtin(vision.Classifier, vision.resnet50),
    "gemm": Builtin(single.Gemm, single.gemm),
    "conv": Builtin(single.Conv, single.conv),
}
