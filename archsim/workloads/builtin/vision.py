"""ImageNet classifiers, laid out as their papers describe them."""

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.workloads.builtin.network import RELU, RELU6, Network
from archsim.workloads.graph import Graph


class Classifier(Section):
    batch: Count = 1
    resolution: Count = 224
    classes: Count = 1000
    seed: Cycles = 0

    def network(self, name: str) -> Network:
        return Network(name, (self.batch, self.resolution, self.resolution, 3), self.seed)


def mobilenetv1(params: Classifier) -> Graph:
    """MobileNet: 13 depthwise-separable blocks."""
    net = params.network("mobilenetv1")
    x = net.conv("stem", net.input, 32, 3, 2, then=RELU6)
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    for index, (channels, stride) in enumerate(blocks):
        x = net.depthwise(f"b{index}.depthwise", x, 3, stride, then=RELU6)
        x = net.conv(f"b{index}.pointwise", x, channels, then=RELU6)
    return net.finish(net.classifier(x, params.classes))


def mobilenetv2(params: Classifier) -> Graph:
    """MobileNetV2: 17 inverted residual blocks."""
    net = params.network("mobilenetv2")
    x = net.conv("stem", net.input, 32, 3, 2, then=RELU6)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    blocks = [
        (expansion, channels, 1 if repeat else stride)
        for expansion, channels, repeats, stride in stages
        for repeat in range(repeats)
    ]
    for index, (expansion, channels, stride) in enumerate(blocks):
        y = x if expansion == 1 else net.conv(f"b{index}.expand", x, expansion * net.channels(x), then=RELU6)
        y = net.depthwise(f"b{index}.depthwise", y, 3, stride, then=RELU6)
        y = net.conv(f"b{index}.project", y, channels)
        x = net.add(f"b{index}.add", x, y) if stride == 1 and channels == net.channels(x) else y
    return net.finish(net.classifier(net.conv("head", x, 1280, then=RELU6), params.classes))


def resnet18(params: Classifier) -> Graph:
    """ResNet-18: 8 basic blocks."""
    return _resnet(params, "resnet18", (2, 2, 2, 2), bottleneck=False)


def resnet50(params: Classifier) -> Graph:
    """ResNet-50: 16 bottleneck blocks, striding in their 3x3 convolution."""
    return _resnet(params, "resnet50", (3, 4, 6, 3), bottleneck=True)


def _resnet(params: Classifier, name: str, depths: tuple[int, ...], bottleneck: bool) -> Graph:
    net = params.network(name)
    x = net.max_pool("maxpool", net.conv("conv1", net.input, 64, 7, 2, then=RELU), 3, 2)
    for stage, depth in enumerate(depths):
        for repeat in range(depth):
            block, width, stride = f"layer{stage + 1}.{repeat}", 64 << stage, 2 if stage and not repeat else 1
            if bottleneck:
                y = net.conv(f"{block}.conv1", x, width, then=RELU)
                y = net.conv(f"{block}.conv2", y, width, 3, stride, then=RELU)
                y = net.conv(f"{block}.conv3", y, 4 * width)
            else:
                y = net.conv(f"{block}.conv1", x, width, 3, stride, then=RELU)
                y = net.conv(f"{block}.conv2", y, width, 3)
            if stride > 1 or net.channels(x) != net.channels(y):
                x = net.conv(f"{block}.downsample", x, net.channels(y), 1, stride)
            x = net.add(f"{block}.add", x, y, then=RELU)
    return net.finish(net.classifier(x, params.classes))
