"""The order of bands that a segment's mappings imply: depth first. Fusion is only this order."""

from collections.abc import Iterator
from itertools import product

from archsim_compiler.kea1.kernels import Kind
from archsim_compiler.kea1.mapping.mappings import Input, MappedSegment, Mapping, Visit


def visits(mapped: MappedSegment) -> Iterator[Visit]:
    """Each comes after just those visits of other chains that it needs. Nothing is computed twice."""
    done = [0] * len(mapped.chains)
    totals = [head.kernel.result.batch * len(head.bands) for head, *_ in mapped.chains]

    def pull(index: int, count: int) -> Iterator[Visit]:
        """Up to a chain's first `count` visits."""
        chain = mapped.chains[index]
        while done[index] < count:
            image, band = divmod(done[index], len(chain[0].bands))
            for reader in (mapping for mapping in chain if mapping.bands[band]):
                for name, read in zip(reader.kernel.inputs, reader.inputs, strict=True):
                    producer = mapped.chain_of.get(name, index)
                    if producer != index:
                        yield from pull(producer, _visits_needed(mapped.mappings[name], reader, read, image, band))
            if not chain[0].inputs[0].streamed:  # else its producer's visit has done its work
                yield Visit(index, image, band)
            done[index] += 1

    for run in mapped.runs:
        sinks = [index for index in run if not _is_read_within(mapped, index, run)]
        rounds = max(totals[index] for index in sinks)
        for finished, index in product(range(1, rounds + 1), sinks):
            yield from pull(index, totals[index] * finished // rounds)
        for index in run:  # rows that a stride skips are needed by nobody
            yield from pull(index, totals[index])


def _is_read_within(mapped: MappedSegment, index: int, run: range) -> bool:
    readers = mapped.segment.readers[mapped.chains[index][-1].kernel.output]
    return any(mapped.chain_of[reader.output] in run for reader in readers)


def _visits_needed(producer: Mapping, reader: Mapping, read: Input, image: int, band: int) -> int:
    """How many visits of the producer must be over before this band of the reader."""
    if not read.on_chip:
        return producer.kernel.result.batch * len(producer.bands)
    rows = height = producer.kernel.result.height
    if reader.kernel.kind is not Kind.GLOBAL_POOL:
        rows = min(reader.kernel.down.reads(reader.bands[band]).stop, height)
    # A block is whole before it is read.
    block = next(block for block in producer.output.bands if block.stop >= rows)
    last_band = next(number for number, made in enumerate(producer.bands) if made.stop >= block.stop)
    return image * len(producer.bands) + last_band + 1
