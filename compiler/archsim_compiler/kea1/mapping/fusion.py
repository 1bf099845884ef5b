"""What holds for every tiling of a segment: each kernel's method, the chains, and the tensors that stay on chip."""

from dataclasses import dataclass, field
from functools import cached_property

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.op import Unit
from archsim.workloads.dtypes import DType
from archsim_compiler.kea1.kernels import Kernel, Kind, Segment
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.placement import best_method
from archsim_compiler.kea1.mapping.settings import Way

Chain = tuple[Kernel, ...]
"""A kernel and the followers that keep its channels apart. One chunk goes through all before the next begins."""


def _is_int4(*values: int) -> bool:
    least, most = DType.INT4.limits
    return least <= min(values) and max(values) <= most


@dataclass(frozen=True, eq=False)
class Fusion:
    segment: Segment
    machine: Kea1
    enabled: bool
    overlaps: bool = True
    """Whether units may work at the same time."""
    ways: dict[str, Way] = field(default_factory=dict)
    """By name, for the lone kernels whose way is settled."""

    @cached_property
    def method(self) -> dict[Kernel, Method]:
        return {
            kernel: way.method
            if (way := self.ways.get(kernel.name))
            else best_method(kernel, self.machine, kernel in self._fit_int4)
            for kernel in self.segment.kernels
        }

    @cached_property
    def _fit_int4(self) -> set[Kernel]:
        """Kernels whose weights do. Only a model with 4-bit activations is looked at, since looking builds them."""
        kernels = self.segment.kernels
        if self.machine.granule % 2 or not any(_is_int4(*kernel.clamp) for kernel in kernels):
            return set()
        return {each for each in kernels if each.make_weights and _is_int4(each.weights.min(), each.weights.max())}

    def has_narrow_weights(self, kernel: Kernel) -> bool:
        return kernel in self._fit_int4

    def weight_type(self, kernel: Kernel) -> DType:
        """LOAD_W has an int4 form, whatever the rows that it meets. The DWU has none."""
        return DType.INT4 if kernel in self._fit_int4 and self.method[kernel] is Method.CONVOLUTION else DType.INT8

    def on_chip(self, reader: Kernel, tensor: str) -> bool:
        """Otherwise it comes through DRAM, which is also how a tensor changes shape."""
        producer = self.segment.producer.get(tensor)
        if reader.kind is Kind.PRODUCT and tensor == reader.inputs[1]:
            return False
        if tensor in self.ways or reader.name in self.ways:
            return False
        return self.enabled and producer is not None and producer.result == reader.source

    @cached_property
    def chip_readers(self) -> dict[str, list[Kernel]]:
        return {
            tensor: [reader for reader in readers if self.on_chip(reader, tensor)]
            for tensor, readers in self.segment.readers.items()
        }

    def is_lone(self, kernel: Kernel) -> bool:
        """Whether it reads only DRAM, and only DRAM takes its result."""
        return not (self.chip_readers[kernel.output] or any(self.on_chip(kernel, name) for name in kernel.inputs))

    def alignment(self, kernel: Kernel) -> int:
        """What its chunks are padded to. VADD and VPOOL take any width, so only their neighbours make them pad."""
        return 1 if kernel in self._unpadded else self.machine.granule

    @cached_property
    def _unpadded(self) -> set[Kernel]:
        found = {kernel for kernel, method in self.method.items() if method.unit is Unit.VPU}
        links = [
            (self.segment.producer[name], reader) for name, readers in self.chip_readers.items() for reader in readers
        ]
        while mixed := {each for link in links if (link[0] in found) != (link[1] in found) for each in link}:
            found -= mixed
        return found

    def leaves_chip(self, tensor: str) -> bool:
        return tensor in self.segment.outputs.values() or self.chip_readers[tensor] != self.segment.readers[tensor]

    @cached_property
    def packed(self) -> set[str]:
        """Tensors stored and multiplied as int4: VQUANT clamps them to it, and they meet only int4 weights."""
        if self.machine.granule % 2 or self.machine.mxu.rows % 2:
            return set()

        def takes_int4(reader: Kernel) -> bool:
            return self.weight_type(reader) is DType.INT4 and reader.groups == 1 and _is_int4(reader.pad_value)

        requantised = (kernel for kernel in self.segment.kernels if self.method[kernel].unit is not Unit.VPU)
        narrow = (kernel.output for kernel in requantised if _is_int4(*kernel.clamp))
        return {
            name for name in narrow if not self.leaves_chip(name) and all(map(takes_int4, self.segment.readers[name]))
        }

    def dtype_on_chip(self, tensor: str) -> DType:
        return DType.INT4 if tensor in self.packed else self.segment.producer[tensor].result.dtype

    @cached_property
    def frame_reader(self) -> dict[str, Kernel]:
        """The tensors that can be written straight into their only reader's padded windows."""
        found = {}
        for kernel, method in self.method.items():
            readers = self.segment.readers[kernel.output]
            if method is Method.CONVOLUTION and len(readers) == 1 and not self.leaves_chip(kernel.output):
                axes = readers[0].down, readers[0].across
                if any(axis.halo for axis in axes) and all(axis.border < axis.span for axis in axes):
                    found[kernel.output] = readers[0]
        return found

    @cached_property
    def chains(self) -> list[Chain]:
        found: list[Chain] = []
        for kernel in self.segment.kernels:
            if found and self._follows(found[-1], kernel):
                found[-1] += (kernel,)
            else:
                found.append((kernel,))
        return found

    @cached_property
    def chain_of(self) -> dict[str, int]:
        """The chain that writes each tensor."""
        return {kernel.output: index for index, chain in enumerate(self.chains) for kernel in chain}

    @cached_property
    def same_chunks(self) -> list[set[int]]:
        """For each chain, those that must cut channels as it does, because a channel-wise kernel joins them."""
        groups = [{index} for index in range(len(self.chains))]
        for kernel, method in self.method.items():
            for tensor in kernel.inputs:
                if method.keeps_channels and self.on_chip(kernel, tensor):
                    merged = groups[self.chain_of[kernel.output]]
                    merged |= groups[self.chain_of[tensor]]
                    for index in merged:
                        groups[index] = merged
        return groups

    def vector_reader(self, chain: Chain) -> Kernel | None:
        """A row times a matrix right after the chain can take each chunk as it is made, and load weights meanwhile."""
        if self.method[chain[0]] is Method.VECTOR:
            return None
        made = chain[-1].output
        for reader in self.chip_readers[made]:
            if self.method[reader] is Method.VECTOR and self.chains[self.chain_of[made] + 1] == (reader,):
                return reader
        return None

    def suits_diagonals(self, kernel: Kernel) -> bool:
        """Whether the DWU could take some chunks. It must read and write plain blocks, with an even pixel size."""
        if not self.overlaps or self.machine.has_bank_conflicts:  # then it would only hold up the MXU
            return False
        source = kernel.inputs[0]
        is_pointwise = kernel.is_plain_matrix and self.method[kernel] is Method.CONVOLUTION
        has_plain_blocks = self.on_chip(kernel, source) and kernel.output not in self.frame_reader
        return is_pointwise and has_plain_blocks and source not in self.packed and self.machine.granule % 2 == 0

    def _follows(self, chain: Chain, kernel: Kernel) -> bool:
        made = chain[-1].output
        is_only_reader = self.segment.readers[made] == [kernel] and self.on_chip(kernel, made)
        if not (is_only_reader and self.method[kernel].keeps_channels):
            return False
        if kernel.kind is Kind.GLOBAL_POOL:  # it needs whole images, which rules out bands for the chain
            head, image, room = chain[0].source, kernel.source, self.machine.spm_a.size
            chunk_bytes = image.dtype.nbytes(image.height * image.width * self.machine.mxu.cols)
            return chunk_bytes <= room // 8 and head.nbytes // head.batch <= room // 2
        followers = (*chain[1:], kernel)
        sliding = sum(not each.is_pointwise and each.kind is not Kind.GLOBAL_POOL for each in followers)
        is_pooled = any(each.kind is Kind.GLOBAL_POOL for each in chain)
        return sliding <= (0 if is_pooled else 1)
