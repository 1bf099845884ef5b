"""EfficientNet-B0, as its paper lays it out. Trained weights go by timm's names."""

from itertools import count
from typing import NamedTuple

from archsim.workloads.builtin.checkpoint import SavedAs
from archsim.workloads.builtin.network import SIGMOID, SILU, Network
from archsim.workloads.builtin.vision import Classifier
from archsim.workloads.graph import Graph
from archsim.workloads.operators.elementwise import Mul
from archsim.workloads.operators.pools import GlobalAvgPool

_KEPT_BY_GATE = 0.48
"""Of a standard deviation. Seeded gates lie around a half."""


class _Stage(NamedTuple):
    expansion: int
    kernel: int
    stride: int
    """Of its first block."""
    channels: int
    blocks: int


_STAGES = (
    _Stage(expansion=1, kernel=3, stride=1, channels=16, blocks=1),
    _Stage(expansion=6, kernel=3, stride=2, channels=24, blocks=2),
    _Stage(expansion=6, kernel=5, stride=2, channels=40, blocks=2),
    _Stage(expansion=6, kernel=3, stride=2, channels=80, blocks=3),
    _Stage(expansion=6, kernel=5, stride=1, channels=112, blocks=3),
    _Stage(expansion=6, kernel=5, stride=2, channels=192, blocks=4),
    _Stage(expansion=6, kernel=3, stride=1, channels=320, blocks=1),
)


def efficientnet_b0(params: Classifier) -> Graph:
    """EfficientNet-B0: 16 inverted residual blocks, with SiLU and squeeze-and-excite."""
    net, numbers = params.network("efficientnet_b0"), count()
    x = net.conv("stem", net.input, 32, 3, 2, then=SILU, saved_as=SavedAs("conv_stem", "bn1"))
    for index, stage in enumerate(_STAGES):
        for repeat in range(stage.blocks):
            stride = 1 if repeat else stage.stride
            x = _block(net, f"b{next(numbers)}", f"blocks.{index}.{repeat}", x, stage._replace(stride=stride))
    head = net.conv("head", x, 1280, then=SILU, saved_as=SavedAs("conv_head", "bn2"))
    return net.finish(net.classifier(head, params.classes, "classifier"))


def _block(net: Network, name: str, module: str, x: str, stage: _Stage) -> str:
    inputs, norms, expands = net.channels(x), count(1), stage.expansion > 1

    def saved(conv: str) -> SavedAs:
        return SavedAs(f"{module}.{conv}", f"{module}.bn{next(norms)}")

    y = net.conv(f"{name}.expand", x, stage.expansion * inputs, then=SILU, saved_as=saved("conv_pw")) if expands else x
    y = net.depthwise(f"{name}.depthwise", y, stage.kernel, stage.stride, then=SILU, saved_as=saved("conv_dw"))
    y = _squeeze_and_excite(net, f"{name}.se", f"{module}.se", y, hidden=inputs // 4)
    y = net.conv(f"{name}.project", y, stage.channels, saved_as=saved("conv_pwl" if expands else "conv_pw"))
    return net.add(f"{name}.add", x, y) if stage.stride == 1 and stage.channels == inputs else y


def _squeeze_and_excite(net: Network, name: str, module: str, x: str, hidden: int) -> str:
    """Scales each channel by a gate that is computed from the means of all."""
    means = net.node(GlobalAvgPool(), f"{name}.pool", x)
    squeezed = net.conv(f"{name}.reduce", means, hidden, then=SILU, saved_as=SavedAs(f"{module}.conv_reduce"))
    gates = net.conv(f"{name}.gate", squeezed, net.channels(x), then=SIGMOID, saved_as=SavedAs(f"{module}.conv_expand"))
    return net.node(Mul(), name, x, gates, keeps=_KEPT_BY_GATE)
