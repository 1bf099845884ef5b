"""Pass 2: group layers into chains, and decide how each tensor reaches its readers."""

from dataclasses import dataclass
from functools import cached_property

from archsim.config.kea1 import Kea1
from archsim_compiler.kea1.kernels import POINT, Kind, Layer, Segment

Chain = tuple[Layer, ...]
"""A layer and the followers that keep its channels apart. One chunk goes through all before the next begins."""


@dataclass(frozen=True, eq=False)
class Flow:
    segment: Segment
    machine: Kea1
    fusion: bool

    def on_chip(self, reader: Layer, tensor: str) -> bool:
        """Otherwise it comes through DRAM, which is also how a tensor changes shape."""
        producer = self.segment.producer.get(tensor)
        if reader.is_product and tensor == reader.inputs[1]:
            return False
        return self.fusion and producer is not None and producer.result == reader.source

    def chip_readers(self, tensor: str) -> list[Layer]:
        return [reader for reader in self.segment.readers[tensor] if self.on_chip(reader, tensor)]

    def leaves_chip(self, tensor: str) -> bool:
        return tensor in self.segment.outputs.values() or self.chip_readers(tensor) != self.segment.readers[tensor]

    @cached_property
    def packed(self) -> set[str]:
        """Tensors stored and multiplied as int4: VQUANT clamps them to it, and they meet only int4 weights."""
        machine = self.machine

        def is_narrow(*values: int) -> bool:
            return min(values) >= -8 and max(values) <= 7

        def takes_int4(reader: Layer) -> bool:
            is_plain = reader.kind is Kind.DENSE and reader.groups == len(reader.inputs) == 1
            return is_plain and is_narrow(reader.pad_value, reader.weights.min(), reader.weights.max())

        return {
            layer.output
            for layer in self.segment.layers
            if machine.granule % 2 == machine.mxu.rows % 2 == 0 and is_narrow(*layer.clamp)
            if layer.kind not in (Kind.ADD, Kind.MAX_POOL) and not self.leaves_chip(layer.output)
            if all(map(takes_int4, self.segment.readers[layer.output]))
        }

    @cached_property
    def frame_reader(self) -> dict[str, Layer]:
        """The tensors that can be written straight into their only reader's padded windows."""
        found = {}
        for layer in self.segment.layers:
            readers = self.segment.readers[layer.output]
            has_weights = layer.kind is Kind.DENSE and not layer.is_product
            if has_weights and len(readers) == 1 and not self.leaves_chip(layer.output):
                axes = readers[0].down, readers[0].across
                if any(axis.halo for axis in axes) and all(max(axis.before, axis.after) < axis.span for axis in axes):
                    found[layer.output] = readers[0]
        return found

    @cached_property
    def chains(self) -> list[Chain]:
        found: list[Chain] = []
        for layer in self.segment.layers:
            if found and self._follows(found[-1], layer):
                found[-1] += (layer,)
            else:
                found.append((layer,))
        return found

    @cached_property
    def chain_of(self) -> dict[str, int]:
        """The chain that writes each tensor."""
        return {layer.output: index for index, chain in enumerate(self.chains) for layer in chain}

    @cached_property
    def same_chunks(self) -> list[set[int]]:
        """For each chain, those that must cut channels as it does, because a channel-wise layer joins them."""
        groups = [{index} for index in range(len(self.chains))]
        for layer in self.segment.layers:
            for tensor in layer.inputs:
                if layer.keeps_channels and self.on_chip(layer, tensor):
                    merged = groups[self.chain_of[layer.output]]
                    merged |= groups[self.chain_of[tensor]]
                    for index in merged:
                        groups[index] = merged
        return groups

    def vector_reader(self, chain: Chain) -> Layer | None:
        """A vector product right after the chain can take each chunk as it is made, and load weights meanwhile."""
        made = chain[-1].output
        for reader in self.chip_readers(made) if chain[0].kind is not Kind.VECTOR else ():
            if reader.kind is Kind.VECTOR and self.chains[self.chain_of[made] + 1] == (reader,):
                return reader
        return None

    def _follows(self, chain: Chain, layer: Layer) -> bool:
        last = chain[-1]
        if not (
            layer.keeps_channels and self.segment.readers[last.output] == [layer] and self.on_chip(layer, last.output)
        ):
            return False
        if layer.kind is Kind.GLOBAL_POOL:  # it needs whole images, which rules out bands for the chain
            head, image, room = chain[0].source, layer.source, self.machine.spm_a.size
            chunk_bytes = image.height * image.width * self.machine.mxu.cols
            return chunk_bytes <= room // 8 and head.size // head.count <= room // 2
        slides = [each for each in (*chain[1:], layer) if (each.down, each.across) != (POINT, POINT)]
        return len(slides) <= 1 and (not slides or all(each.kind is not Kind.GLOBAL_POOL for each in chain))
