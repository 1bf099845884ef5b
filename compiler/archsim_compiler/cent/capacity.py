"""Whether a model fits CENT's DRAM, in BF16. The embedding table stays on the host."""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from archsim.config.cent import VALUE_BYTES, Cent
from archsim.errors import TooLargeError
from archsim.workloads.footprint import Memory, shown_bytes
from archsim_compiler.cent.blocks import Block
from archsim_compiler.cent.mapping import Mapping

_REMEDY = "Add devices with --set devices=N, raise device.rows, or shorten the context."


def check_machine(blocks: Sequence[Block], machine: Cent) -> None:
    reading = blocks[0].reading
    weights, caches = _weight_bytes(blocks), reading.requests * _cache_bytes(blocks)
    available = machine.devices * machine.device.channels * machine.device.rows * _row_bytes(machine)
    if weights + caches > available:
        raise TooLargeError(
            f"{reading.graph.name} needs {shown_bytes(weights + caches)} of DRAM ({shown_bytes(weights)} of weights, "
            f"{shown_bytes(caches)} of KV cache), and {machine.name} has {shown_bytes(available)}. {_REMEDY}"
        )


class Capacity:
    """Of the stations: the sets of channels that hold blocks. A model can overfill one while others have room."""

    def __init__(self, blocks: Sequence[Block], mapping: Mapping, machine: Cent) -> None:
        self._blocks, self._mapping, self._rows = blocks, mapping, machine.device.rows
        self._row_bytes = (mapping.tensor or 1) * mapping.channels * _row_bytes(machine)
        self._weights, self._caches = Counter[int](), Counter[int]()
        for index, block in enumerate(blocks[: mapping.blocks]):
            self._weights[mapping.station(index)] += _weight_bytes([block])
            self._caches[mapping.station(index)] += _cache_bytes([block])

    def least_rows(self) -> dict[int, int]:
        """Of each station's banks, if the blocks' weights and one request's caches were packed without a gap."""
        return {each: ceil((size + self._caches[each]) / self._row_bytes) for each, size in self._weights.items()}

    def requests_in_flight(self, rows: dict[int, int]) -> int:
        """The batch, or one for each station if that is more and fits. `rows` include the first request's caches."""
        reading = self._blocks[0].reading
        more = reading.requests - 1
        needed = max(taken + ceil(more * self._caches[each] / self._row_bytes) for each, taken in rows.items())
        if needed > self._rows:
            raise TooLargeError(
                f"{reading.graph.name} needs {shown_bytes(needed * self._row_bytes)} of DRAM in the channels that hold "
                f"a block, and they have {shown_bytes(self._rows * self._row_bytes)}: {needed:,} rows in each bank, of "
                f"{self._rows:,}. {_REMEDY}"
            )
        spare = ((self._rows - rows[each]) * self._row_bytes // size for each, size in self._caches.items() if size)
        return max(reading.requests, min([self._mapping.requests, *(1 + count for count in spare)]))

    def memory(self, requests: int) -> Memory:
        """The capacity is that of the channels which hold blocks. Vectors pass through the Shared Buffer."""
        capacity = len(self._weights) * self._rows * self._row_bytes
        return Memory(_weight_bytes(self._blocks), requests * _cache_bytes(self._blocks), 0, capacity)


def _weight_bytes(blocks: Sequence[Block]) -> int:
    return VALUE_BYTES * sum(block.weights for block in blocks)


def _cache_bytes(blocks: Sequence[Block]) -> int:
    return VALUE_BYTES * sum(block.cache for block in blocks)


def _row_bytes(machine: Cent) -> int:
    """Of one row in every bank of a channel."""
    return VALUE_BYTES * machine.device.banks * machine.device.columns
