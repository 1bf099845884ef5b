"""The built-in models: float Graphs with seeded weights."""

from collections.abc import Callable
from typing import NamedTuple

from archsim.config.machine import Section
from archsim.workloads.builtin import efficientnet, llama, single, speech, transformers, vision, yolo
from archsim.workloads.builtin.blocks import Text
from archsim.workloads.graph import Graph


class Builtin(NamedTuple):
    params: type[Section]
    build: Callable[..., Graph]
    """Takes an instance of `params`."""


BUILTINS = {
    "mobilenetv1": Builtin(vision.Classifier, vision.mobilenetv1),
    "mobilenetv2": Builtin(vision.Classifier, vision.mobilenetv2),
    "resnet18": Builtin(vision.Classifier, vision.resnet18),
    "resnet50": Builtin(vision.Classifier, vision.resnet50),
    "efficientnet_b0": Builtin(vision.Classifier, efficientnet.efficientnet_b0),
    "yolov8n": Builtin(yolo.Detector, yolo.yolov8n),
    "vit_tiny": Builtin(vision.Classifier, transformers.vit_tiny),
    "bert_base": Builtin(Text, transformers.bert_base),
    "conformer": Builtin(speech.Conformer, speech.conformer),
    "whisper_decode": Builtin(speech.Whisper, speech.whisper_decode),
    "smollm2_135m": Builtin(llama.Llama, llama.smollm2_135m),
    "llama2_7b": Builtin(llama.Llama, llama.llama2_7b),
    "llama2_13b": Builtin(llama.Llama, llama.llama2_13b),
    "llama2_70b": Builtin(llama.Llama, llama.llama2_70b),
    "llama3_8b": Builtin(llama.Llama, llama.llama3_8b),
    "llama3_70b": Builtin(llama.Llama, llama.llama3_70b),
    "gemm": Builtin(single.Gemm, single.gemm),
    "mlp": Builtin(single.Mlp, single.mlp),
    "attention": Builtin(single.Attention, single.attention),
    "conv": Builtin(single.Conv, single.conv),
}
