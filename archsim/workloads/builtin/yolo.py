"""YOLOv8n, the smallest of Ultralytics' YOLOv8 detectors, with batch norm folded in. Layers have its numbers."""

import numpy as np

from archsim.config.machine import Section
from archsim.config.quantities import Count, Cycles
from archsim.errors import InputError
from archsim.workloads.builtin.network import SIGMOID, SILU, Network
from archsim.workloads.graph import Graph
from archsim.workloads.importers.common import picked, reshaped, sliced
from archsim.workloads.operators.elementwise import Add, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Transpose
from archsim.workloads.operators.pools import MaxPool2d
from archsim.workloads.operators.products import FullyConnected

_COARSEST_STRIDE = 32
_KEPT_BY_POOL = 1.3
"""Of a standard deviation. It grows, because the maxima lie far above the values that they are joined with."""
_SIDES, _BINS = 4, 16
"""For each side of a box, the head scores 16 distances from the anchor: 0 to 15 cells."""


class Detector(Section):
    batch: Count = 1
    resolution: Count = 640
    classes: Count = 80
    seed: Cycles = 0


def yolov8n(params: Detector) -> Graph:
    """YOLOv8n with its decode head: for each anchor, a box's centre and size in pixels, and each class's score."""
    if params.resolution % _COARSEST_STRIDE:
        below = params.resolution // _COARSEST_STRIDE * _COARSEST_STRIDE
        raise InputError(
            f"--param resolution={params.resolution}: yolov8n joins grids that halve five times, so it needs a "
            f"multiple of {_COARSEST_STRIDE}. Try {below + _COARSEST_STRIDE}."
        )
    net = Network("yolov8n", (params.batch, params.resolution, params.resolution, 3), params.seed)
    levels = _neck(net, *_backbone(net))
    hidden = max(net.channels(levels[0]), min(params.classes, 100))
    distances = net.builder.literal("m22.bins", np.arange(_BINS, dtype=np.float32).reshape(1, _BINS))
    found = []
    for name, x in zip(("m22.p3", "m22.p4", "m22.p5"), levels, strict=True):
        bins = _branch(net, f"{name}.box", x, _SIDES * _BINS, _SIDES * _BINS)
        boxes = _boxes(net, name, bins, distances, params.resolution)
        scores = _branch(net, f"{name}.class", x, hidden, params.classes, then=SIGMOID)
        by_anchor = reshaped(net.builder, scores, [*net.builder.shape(boxes)[:2], params.classes])
        found.append(net.builder.node(Concat(axis=2), name, [boxes, by_anchor]))
    joined = net.builder.node(Concat(axis=1), "m22", found)
    return net.finish(net.builder.node(Transpose((0, 2, 1)), "detections", [joined]))


def _backbone(net: Network) -> tuple[str, str, str]:
    """The features at strides of 8, 16 and 32."""
    stem = _halved(net, "m0", net.input, 16)
    p2 = _c2f(net, "m2", _halved(net, "m1", stem, 32), 32, depth=1, adds=True)
    p3 = _c2f(net, "m4", _halved(net, "m3", p2, 64), 64, depth=2, adds=True)
    p4 = _c2f(net, "m6", _halved(net, "m5", p3, 128), 128, depth=2, adds=True)
    p5 = _c2f(net, "m8", _halved(net, "m7", p4, 256), 256, depth=1, adds=True)
    return p3, p4, _sppf(net, "m9", p5)


def _neck(net: Network, p3: str, p4: str, p5: str) -> tuple[str, str, str]:
    """Passes the coarse features down to the finest grid, and the result up again."""
    between = _c2f(net, "m12", net.concat("m11", _doubled(net, "m10", p5), p4), 128)
    fine = _c2f(net, "m15", net.concat("m14", _doubled(net, "m13", between), p3), 64)
    middle = _c2f(net, "m18", net.concat("m17", _halved(net, "m16", fine, 64), between), 128)
    coarse = _c2f(net, "m21", net.concat("m20", _halved(net, "m19", middle, 128), p5), 256)
    return fine, middle, coarse


def _halved(net: Network, name: str, x: str, channels: int) -> str:
    return net.conv(name, x, channels, 3, 2, then=SILU)


def _doubled(net: Network, name: str, x: str) -> str:
    """Each pixel becomes four."""
    twice_each = np.arange(net.builder.shape(x)[1]).repeat(2)
    return net.like(x, picked(net.builder, x, {2: twice_each, 1: twice_each}, name))


def _c2f(net: Network, name: str, x: str, channels: int, depth: int = 1, adds: bool = False) -> str:
    """Half the channels go through a chain of bottlenecks, and the last convolution sees every link of it."""
    half = channels // 2
    both_halves = net.conv(f"{name}.cv1", x, channels, then=SILU)
    x = net.like(both_halves, sliced(net.builder, both_halves, {3: slice(half, None)}, f"{name}.half"))
    links = [both_halves]
    for index in range(depth):
        y = net.conv(f"{name}.m{index}.cv1", x, half, 3, then=SILU)
        y = net.conv(f"{name}.m{index}.cv2", y, half, 3, then=SILU)
        x = net.add(f"{name}.m{index}.add", x, y) if adds else y
        links.append(x)
    return net.conv(f"{name}.cv2", net.concat(f"{name}.concat", *links), channels, then=SILU)


def _sppf(net: Network, name: str, x: str) -> str:
    """Three 5 by 5 max pools in a row stand for windows of 5, 9 and 13."""
    pyramid = [net.conv(f"{name}.cv1", x, net.channels(x) // 2, then=SILU)]
    pool = MaxPool2d(kernel=(5, 5), stride=(1, 1), pad=(2, 2, 2, 2))
    for index in range(3):
        pyramid.append(net.node(pool, f"{name}.pool{index}", pyramid[-1], keeps=_KEPT_BY_POOL))
    return net.conv(f"{name}.cv2", net.concat(f"{name}.concat", *pyramid), net.channels(x), then=SILU)


def _branch(net: Network, name: str, x: str, hidden: int, outputs: int, then: Function | None = None) -> str:
    x = net.conv(f"{name}.0", x, hidden, 3, then=SILU)
    x = net.conv(f"{name}.1", x, hidden, 3, then=SILU)
    return net.conv(f"{name}.2", x, outputs, then=then)


def _boxes(net: Network, name: str, bins: str, distances: str, resolution: int) -> str:
    """[batch, anchors, 4]: the centre's x and y, the width and the height. An anchor is the middle of a cell."""
    builder = net.builder
    batch, cells, _, _ = builder.shape(bins)
    by_side = reshaped(builder, bins, [batch, cells * cells, _SIDES, _BINS])
    chances = builder.node(Function("softmax"), f"{name}.dfl.softmax", [by_side])
    expected = builder.node(FullyConnected(), f"{name}.dfl", [chances, distances, builder.zeros(f"{name}.dfl.b", 1)])
    sides = reshaped(builder, expected, [batch, cells * cells, _SIDES])
    before = sliced(builder, sides, {2: slice(2)}, f"{name}.left_top")
    after = sliced(builder, sides, {2: slice(2, 4)}, f"{name}.right_bottom")

    def floats(label: str, values: np.ndarray | list[float]) -> str:
        return builder.literal(f"{name}.{label}", np.array(values, np.float32))

    rows, columns = np.divmod(np.arange(cells * cells), cells)
    anchors = floats("anchors", np.stack([columns, rows], axis=1) + 0.5)
    lean = builder.node(Sub(), f"{name}.lean", [after, before])
    offset = builder.node(Mul(), f"{name}.offset", [lean, floats("half", [0.5])])
    centre = builder.node(Add(), f"{name}.centre", [offset, anchors])
    size = builder.node(Add(), f"{name}.size", [before, after])
    in_cells = builder.node(Concat(axis=2), f"{name}.cells", [centre, size])
    return builder.node(Mul(), f"{name}.boxes", [in_cells, floats("stride", [resolution / cells])])
