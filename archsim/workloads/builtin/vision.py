"""ImageNet classifiers, laid out as their papers describe them. Trained weights go by timm's names."""

from collections.abc import Iterator
from itertools import count

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.checkpoint import Checkpoint, SavedAs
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


def _saved(block: str, conv: str, norm: int) -> SavedAs:
    return SavedAs(f"{block}.{conv}", f"{block}.bn{norm}")


def _blocks(stages: list[tuple[int, int, int]]) -> Iterator[tuple[str, str, int, int]]:
    """From channels, repeats and first stride: each block's name, its name in timm, its channels and its stride."""
    numbers = count()
    for stage, (channels, repeats, stride) in enumerate(stages):
        for repeat in range(repeats):
            yield f"b{next(numbers)}", f"blocks.{stage}.{repeat}", channels, 1 if repeat else stride


def mobilenetv1(params: Classifier) -> Graph:
    """MobileNet: 13 depthwise-separable blocks."""
    net = params.network("mobilenetv1")
    x = net.conv("stem", net.input, 32, 3, 2, then=RELU6, saved_as=SavedAs("conv_stem", "bn1"))
    for name, saved, channels, stride in _blocks([(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]):
        x = net.depthwise(f"{name}.depthwise", x, 3, stride, then=RELU6, saved_as=_saved(saved, "conv_dw", 1))
        x = net.conv(f"{name}.pointwise", x, channels, then=RELU6, saved_as=_saved(saved, "conv_pw", 2))
    return net.finish(net.classifier(x, params.classes, "classifier"))


def mobilenetv2(params: Classifier) -> Graph:
    """MobileNetV2: 17 inverted residual blocks."""
    net = params.network("mobilenetv2")
    stem = x = net.conv("stem", net.input, 32, 3, 2, then=RELU6, saved_as=SavedAs("conv_stem", "bn1"))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for name, saved, channels, stride in _blocks(stages):
        if x == stem:  # the first block does not expand, and timm numbers its layers from 1 too
            y = net.depthwise(f"{name}.depthwise", x, 3, stride, then=RELU6, saved_as=_saved(saved, "conv_dw", 1))
            y = net.conv(f"{name}.project", y, channels, saved_as=_saved(saved, "conv_pw", 2))
        else:
            y = net.conv(f"{name}.expand", x, 6 * net.channels(x), then=RELU6, saved_as=_saved(saved, "conv_pw", 1))
            y = net.depthwise(f"{name}.depthwise", y, 3, stride, then=RELU6, saved_as=_saved(saved, "conv_dw", 2))
            y = net.conv(f"{name}.project", y, channels, saved_as=_saved(saved, "conv_pwl", 3))
        x = net.add(f"{name}.add", x, y) if stride == 1 and channels == net.channels(x) else y
    head = net.conv("head", x, 1280, then=RELU6, saved_as=SavedAs("conv_head", "bn2"))
    return net.finish(net.classifier(head, params.classes, "classifier"))


def resnet18(params: Classifier) -> Graph:
    """ResNet-18: 8 basic blocks."""
    return _resnet(params, "resnet18", (2, 2, 2, 2), bottleneck=False)


def resnet50(params: Classifier) -> Graph:
    """ResNet-50: 16 bottleneck blocks, striding in their 3x3 convolution."""
    return _resnet(params, "resnet50", (3, 4, 6, 3), bottleneck=True)


def _resnet(params: Classifier, name: str, depths: tuple[int, ...], bottleneck: bool) -> Graph:
    net = params.network(name)
    x = net.conv("conv1", net.input, 64, 7, 2, then=RELU, saved_as=SavedAs("conv1", "bn1"))
    x = net.max_pool("maxpool", x, 3, 2)
    for stage, depth in enumerate(depths):
        for repeat in range(depth):
            stride = 2 if stage > 0 and repeat == 0 else 1
            x = _residual_block(net, f"layer{stage + 1}.{repeat}", x, 64 * 2**stage, stride, bottleneck)
    return net.finish(net.classifier(x, params.classes, "fc"))


def _residual_block(net: Network, block: str, x: str, width: int, stride: int, bottleneck: bool) -> str:
    def conv(number: int, source: str, channels: int, kernel: int, step: int = 1, is_last: bool = False) -> str:
        saved_as = _saved(block, f"conv{number}", number)
        activation = None if is_last else RELU
        return net.conv(saved_as.module, source, channels, kernel, step, then=activation, saved_as=saved_as)

    if bottleneck:
        y = conv(1, x, width, kernel=1)
        y = conv(2, y, width, kernel=3, step=stride)
        y = conv(3, y, 4 * width, kernel=1, is_last=True)
    else:
        y = conv(1, x, width, kernel=3, step=stride)
        y = conv(2, y, width, kernel=3, is_last=True)
    if stride > 1 or net.channels(x) != net.channels(y):
        saved_as = SavedAs(f"{block}.downsample.0", f"{block}.downsample.1")
        x = net.conv(f"{block}.downsample", x, net.channels(y), 1, stride, saved_as=saved_as)
    return net.add(f"{block}.add", x, y, then=RELU)
