"""ImageNet classifiers, laid out as their papers describe them. Trained weights go by timm's names."""

from collections.abc import Iterator
from itertools import count

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.checkpoint import Checkpoint
from archsim.workloads.builtin.network import RELU, RELU6, Network
from archsim.workloads.graph import Graph


class Classifier(Section):
    batch: Count = 1
    resolution: Count = 224
    classes: Count = 1000
    seed: Cycles = 0
    weights: str | None = None

    def network(self, name: str) -> Network:
        checkpoint = Checkpoint(self.weights) if self.weights else None
        return Network(name, (self.batch, self.resolution, self.resolution, 3), self.seed, checkpoint)


def _saved(block: str, conv: str, norm: int) -> tuple[str, str]:
    return f"{block}.{conv}", f"{block}.bn{norm}"


def _blocks(stages: list[tuple[int, int, int]]) -> Iterator[tuple[str, str, int, int]]:
    """From channels, repeats and first stride: each block's name, its name in timm, its channels and its stride."""
    numbers = count()
    for stage, (channels, repeats, stride) in enumerate(stages):
        for repeat in range(repeats):
            yield f"b{next(numbers)}", f"blocks.{stage}.{repeat}", channels, 1 if repeat else stride


def mobilenetv1(params: Classifier) -> Graph:
    """MobileNet: 13 depthwise-separable blocks."""
    net = params.network("mobilenetv1")
    x = net.conv("stem", net.input, 32, 3, 2, then=RELU6, saved_as=("conv_stem", "bn1"))
    for name, saved, channels, stride in _blocks([(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]):
        x = net.depthwise(f"{name}.depthwise", x, 3, stride, then=RELU6, saved_as=_saved(saved, "conv_dw", 1))
        x = net.conv(f"{name}.pointwise", x, channels, then=RELU6, saved_as=_saved(saved, "conv_pw", 2))
    return net.finish(net.classifier(x, params.classes, "classifier"))


def mobilenetv2(params: Classifier) -> Graph:
    """MobileNetV2: 17 inverted residual blocks."""
    net = params.network("mobilenetv2")
    stem = x = net.conv("stem", net.input, 32, 3, 2, then=RELU6, saved_as=("conv_stem", "bn1"))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for name, saved, channels, stride in _blocks(stages):
        y, expands = x, x != stem
        if expands:
            y = net.conv(f"{name}.expand", x, 6 * net.channels(x), then=RELU6, saved_as=_saved(saved, "conv_pw", 1))
        y = net.depthwise(f"{name}.depthwise", y, 3, stride, then=RELU6, saved_as=_saved(saved, "conv_dw", 1 + expands))
        y = net.conv(
            f"{name}.project", y, channels, saved_as=_saved(saved, "conv_pwl" if expands else "conv_pw", 2 + expands)
        )
        x = net.add(f"{name}.add", x, y) if stride == 1 and channels == net.channels(x) else y
    head = net.conv("head", x, 1280, then=RELU6, saved_as=("conv_head", "bn2"))
    return net.finish(net.classifier(head, params.classes, "classifier"))


def resnet18(params: Classifier) -> Graph:
    """ResNet-18: 8 basic blocks."""
    return _resnet(params, "resnet18", (2, 2, 2, 2), bottleneck=False)


def resnet50(params: Classifier) -> Graph:
    """ResNet-50: 16 bottleneck blocks, striding in their 3x3 convolution."""
    return _resnet(params, "resnet50", (3, 4, 6, 3), bottleneck=True)


def _resnet(params: Classifier, name: str, depths: tuple[int, ...], bottleneck: bool) -> Graph:
    net = params.network(name)
    x = net.max_pool("maxpool", net.conv("conv1", net.input, 64, 7, 2, then=RELU, saved_as=("conv1", "bn1")), 3, 2)
    for stage, depth in enumerate(depths):
        for repeat in range(depth):
            block, width, stride = f"layer{stage + 1}.{repeat}", 64 << stage, 2 if stage and not repeat else 1
            convs = (
                [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            y = x
            for number, shape in enumerate(convs, 1):
                saved_as = _saved(block, f"conv{number}", number)
                y = net.conv(saved_as[0], y, *shape, then=RELU if number < len(convs) else None, saved_as=saved_as)
            if stride > 1 or net.channels(x) != net.channels(y):
                saved_as = f"{block}.downsample.0", f"{block}.downsample.1"
                x = net.conv(f"{block}.downsample", x, net.channels(y), 1, stride, saved_as=saved_as)
            x = net.add(f"{block}.add", x, y, then=RELU)
    return net.finish(net.classifier(x, params.classes, "fc"))
