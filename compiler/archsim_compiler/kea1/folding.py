"""Other shapes for a kernel whose tensors lie dense in DRAM, where a shape is only a way to count the same bytes.

A kernel with few channels leaves most lanes and columns idle, and DMA pays for a run at every pixel. Folding makes
several adjacent pixels of the output into one that has all their channels.
"""

from dataclasses import replace

import numpy as np

from archsim_compiler.kea1.geometry import Axis, Image
from archsim_compiler.kea1.kernels import Kernel, Kind


def foldable_pixels(kernel: Kernel) -> int:
    """The kernel can be folded by any divisor of this."""
    if kernel.kind is not Kind.CONVOLUTION or kernel.sparsity.is_sparse:  # new weights would lose the pattern
        return 1
    return kernel.result.pixels if kernel.is_pointwise else kernel.result.width


def folded(kernel: Kernel, pixels: int) -> Kernel:
    """With `pixels` as one. A kernel without a window also has its images joined into one column, to cut anywhere."""
    if kernel.kind is Kind.ADD:
        elements = Image(1, kernel.result.pixels * kernel.result.channels, 1, 1, kernel.result.dtype)
        return replace(kernel, source=elements, result=elements)
    if kernel.kind is Kind.CONVOLUTION and kernel.is_pointwise:
        return _side_by_side(kernel, pixels)
    return _widened(kernel, pixels) if pixels > 1 else kernel


def _side_by_side(kernel: Kernel, pixels: int) -> Kernel:
    """Each pixel is a group of its own, with the same weights."""
    source, result = (
        Image(1, image.pixels // pixels, 1, pixels * image.channels, image.dtype)
        for image in (kernel.source, kernel.result)
    )
    return replace(
        kernel, source=source, result=result, groups=pixels * kernel.groups,
        make_weights=lambda: np.tile(kernel.weights, pixels) if pixels > 1 else kernel.weights,
        make_records=lambda: kernel.records * pixels,
    )  # fmt: skip


def _widened(kernel: Kernel, pixels: int) -> Kernel:
    """One window covers those of all the pixels, and each has zero weights outside its own."""
    old, inputs, outputs = kernel.across, kernel.source.channels, kernel.result.channels
    across = Axis(old.extent(pixels), pixels * old.stride, 1, old.before, old.after)

    def weights() -> np.ndarray:
        group_of_input, within = np.divmod(np.arange(inputs), inputs // kernel.groups)
        in_same_group = group_of_input[:, None] == np.arange(outputs) // (outputs // kernel.groups)
        dense = (kernel.weights[:, within] * in_same_group).reshape(kernel.down.taps, old.taps, inputs, outputs)
        wide = np.zeros((kernel.down.taps, across.taps, inputs, pixels, outputs), dense.dtype)
        for pixel in range(pixels):
            first = pixel * old.stride
            wide[:, first : first + old.span : old.dilation, :, pixel] = dense
        return wide.reshape(-1, inputs, pixels * outputs)

    result = kernel.result._replace(width=kernel.result.width // pixels, channels=pixels * outputs)
    return replace(
        kernel,
        result=result,
        across=across,
        groups=1,
        make_weights=weights,
        make_records=lambda: kernel.records * pixels,
    )
