"""Pass 3: cut each chain into row bands and channel chunks, and the list of chains into fused runs."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kind
from archsim_compiler.kea1.lowering import diagonal as lower_diagonal
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.estimates import Cut, Load
from archsim_compiler.kea1.mapping.fusion import Flow
from archsim_compiler.kea1.mapping.settings import Settings

_LONGEST_RUN = 16
_PROHIBITIVE = 1e12

# Fitted on the built-in models.
_SIDE_PRICE = 0.1  # what a cycle of any unit costs the run, bottleneck or not
_TRAFFIC_PRICE = 0.2  # the same for an avoidable cycle of the port
_OVERLAP = 0.8  # how much of the possible overlap between chains the scheduler finds
_USABLE = 0.85  # of a scratchpad, given fragmentation
_HIDDEN_TRAFFIC = 0.7  # of compute time, under which the port can work unseen
_EVICTION_TRIPS = 8  # what a byte that does not fit costs in trips through the port, stalls included


class _Prices(NamedTuple):
    mxu: float
    dwu: float
    vpu: float
    dram: float


class _Option(NamedTuple):
    cut: Cut
    load: Load
    chunks: int
    extras: float
    """Its cost in cycles, apart from the busiest unit's work and from a shortage of SPM_A."""
    fits: bool
    alone: float
    """Its whole cost, were it a run by itself."""


class Tiling(NamedTuple):
    cuts: tuple[Cut, ...]
    instructions: float
    """Estimated."""


def tile(flow: Flow, settings: Settings) -> Tiling:
    return _Tiler(flow, settings).run()


def shared_with_dwu(flow: Flow, cuts: tuple[Cut, ...], index: int, share: float) -> tuple[Cut, ...]:
    """Give the DWU part of a pointwise layer, and of the others that must cut their channels alike."""
    cut, channels, lanes = cuts[index], flow.chains[index][0].result.channels, flow.machine.dwu.lanes
    for_dwu = min(round(channels / lanes * share), (channels - 1) // lanes)
    rest = channels - for_dwu * lanes
    width = min(round_up(ceil_div(rest, ceil_div(rest, cut.width)), flow.machine.mxu.cols), cut.width)
    alike = {each for each in flow.same_chunks[index] if lower_diagonal.suits(flow, flow.chains[each][0])}
    return tuple(
        old._replace(dwu_chunks=for_dwu, width=width) if each in alike else old for each, old in enumerate(cuts)
    )


class _Tiler:
    def __init__(self, flow: Flow, settings: Settings) -> None:
        self._flow, self._settings, self._machine = flow, settings, flow.machine
        self._room = flow.machine.spm_a.size * settings.room
        self._budget = self._room * settings.working_set
        shares = settings.mxu_tile, settings.dwu_tile
        self._tiles = [max(int(flow.machine.acc_words * share * settings.room), 1) for share in shares]
        limits = min(self._tiles), settings.blob_bytes(flow.machine)
        self._widths = [list(estimates.widths(flow, chain, *limits)) for chain in flow.chains]
        self._options: dict[tuple[int, int], _Option] = {}

    def run(self) -> Tiling:
        """The cheapest division into runs, by dynamic programming. All chains of a run get as many bands."""
        best = [(0.0, 0, 0)]  # for each prefix: its cost, and the start and bands of its last run
        for end in range(1, len(self._flow.chains) + 1):
            runs = ((start, bands, cost) for bands in self._band_counts for start, cost in self._runs(end, bands))
            best.append(min((best[start][0] + cost, start, bands) for start, bands, cost in runs))
        cuts: list[Cut] = []
        end, instructions = len(best) - 1, 0.0
        while end:
            _, start, bands = best[end]
            first, *rest = options = [self._option(index, bands) for index in range(start, end)]
            cuts[:0] = [first.cut._replace(starts_run=True), *(option.cut for option in rest)]
            end, instructions = start, instructions + sum(option.load.instructions for option in options)
        return Tiling(self._with_dwu_shares(tuple(cuts)), instructions)

    def _with_dwu_shares(self, cuts: tuple[Cut, ...]) -> tuple[Cut, ...]:
        flow = self._flow
        for index, (head, *_) in enumerate(flow.chains) if self._settings.dwu_share else ():
            if lower_diagonal.suits(flow, head) and self._prices[index].mxu == 1 and self._prices[index].dram < 0.5:
                # Narrow input chunks waste most taps, and a vector product needs the DWU itself.
                is_wide = cuts[flow.chain_of[head.inputs[0]]].width >= 2 * flow.machine.dwu.lanes
                if is_wide and not flow.vector_reader(flow.chains[index]):
                    cuts = shared_with_dwu(flow, cuts, index, self._settings.dwu_share)
        return cuts

    @cached_property
    def _band_counts(self) -> list[int]:
        tallest, counts = max(chain[-1].result.height for chain in self._flow.chains), [1]
        while counts[-1] < tallest:
            rows = ceil_div(tallest, counts[-1])
            counts.append(max(ceil_div(tallest, max(min(rows - 1, int(rows * 0.8)), 1)), counts[-1] + 1))
        return sorted({*counts, *range(1, min(tallest, 7) + 1)})

    @cached_property
    def _live_bytes(self) -> list[int]:
        """What stays on chip across the boundary before each chain."""
        flow = self._flow
        live = [0] * (len(flow.chains) + 1)
        for layer in flow.segment.layers:
            readers = [flow.chain_of[reader.output] for reader in flow.chip_readers(layer.output)]
            for boundary in range(flow.chain_of[layer.output] + 1, max(readers, default=0) + 1):
                live[boundary] += layer.result.size
        return live

    @cached_property
    def _prices(self) -> list[_Prices]:
        """A unit's cycles cost the run as much as the unit is the bottleneck around that chain."""
        loads = [
            estimates.estimate(self._flow, chain, Cut(1, 1, widths[len(widths) // 2], self._tiles[0], self._tiles[1]))
            for chain, widths in zip(self._flow.chains, self._widths, strict=True)
        ]
        prices = []
        for index in range(len(loads)):
            near = loads[max(index - 1, 0) : index + 2]
            totals = [sum(getattr(load, unit) for load in near) for unit in _Prices._fields]
            prices.append(_Prices(*((total / max(totals)) ** 2 for total in totals)))
        return prices

    def _runs(self, end: int, bands: int) -> Iterator[tuple[int, float]]:
        """The start and the cost of each run that ends before chain `end`, from the shortest."""
        chains, total, extras, serial, steps, chunks = self._flow.chains, Load(), 0.0, 0.0, 1, 1
        for start in reversed(range(end)[-_LONGEST_RUN if self._flow.fusion else -1 :]):
            cut, load, *_ = option = self._option(start, bands)
            total.absorb(load)
            extras, serial = extras + option.extras, serial + max(load.mxu, load.dwu, load.vpu)
            steps = max(steps, cut.bands * cut.columns * chains[start][0].result.count)
            chunks, needed = max(chunks, option.chunks), total.transient + total.persistent
            held = max(self._live_bytes[start], self._live_bytes[end])
            yield (start, extras + self._cycles(total, serial, steps, held) + steps * self._overflow(needed, chunks))
            if chains[start][0].kind is Kind.GLOBAL_POOL or needed > 2 * self._budget:
                return  # a global pool needs all its input first

    def _cycles(self, total: Load, serial: float, steps: int, held: int) -> float:
        """`serial` is the run's time if its chains never overlap, and `held` the tensors at its ends."""
        spm_a, spm_w = self._machine.spm_a.size, self._machine.spm_w.size
        pipelined = 1 - 1 / steps
        spilled = min(max(held * pipelined + total.transient + total.persistent - _USABLE * spm_a, 0), 2 * held)
        overlap = _OVERLAP * pipelined * max(1 - 4 * spilled / spm_a, 0)  # running ahead takes room
        compute = serial - overlap * (serial - max(total.mxu, total.dwu, total.vpu))
        reloaded = 0 if total.weights <= _USABLE * spm_w else (total.weights - spm_w / 2) * (steps - 1)
        bandwidth = self._machine.roofs.dram_bytes_per_cycle
        traffic = (reloaded + spilled + total.fetched) / bandwidth
        exposed = min(max(traffic + total.weights / bandwidth - _HIDDEN_TRAFFIC * compute, 0), traffic)
        return compute + exposed + _TRAFFIC_PRICE * traffic

    def _overflow(self, needed: float, chunks: int) -> float:
        """Cycles for one band. What does not stay on chip goes out, and comes back for every chunk."""
        over = max(needed - self._budget, 0)
        return over * (_EVICTION_TRIPS + chunks) / self._machine.roofs.dram_bytes_per_cycle

    def _option(self, index: int, bands: int) -> _Option:
        """The best cut into this many bands. Columns are cut too only where a single row is too much."""
        result = self._flow.chains[index][-1].result
        key = index, min(bands, result.height)
        if key not in self._options:
            options = [self._best_width(*key, columns=1)]
            while key[1] == result.height and not options[-1].fits and options[-1].cut.columns < result.width:
                options.append(self._best_width(*key, min(2 * options[-1].cut.columns, result.width)))
            self._options[key] = min(options, key=lambda option: option.alone)
        return self._options[key]

    def _best_width(self, index: int, bands: int, columns: int) -> _Option:
        prices = self._prices[index]
        in_dram = prices.dram < 0.5 and prices.vpu > self._settings.carry_bias * max(prices.mxu, prices.dram)
        options = [
            self._priced(index, Cut(bands, columns, width, self._tiles[0], self._tiles[1], carry_in_dram=in_dram))
            for width in self._widths[index]
        ]
        # Wide chunks may take only part of the spare room, since the other chains of a run need some too.
        least = options[-1].load.transient
        allowed = max(least + (self._budget - least) / 3, 1.05 * least)
        return min((each for each in options if each.load.transient <= allowed), key=lambda each: each.alone)

    def _priced(self, index: int, cut: Cut) -> _Option:
        chain, prices = self._flow.chains[index], self._prices[index]
        load, chunks = (estimates.estimate(self._flow, chain, cut), ceil_div(chain[0].result.channels, cut.width))
        oversize = max(load.largest / (self._room * self._settings.largest_buffer) - 1, 0)
        overlong = max(4 * load.longest_task / self._machine.imem_instructions - 1, 0)
        extras = load.stall + _SIDE_PRICE * (load.mxu + load.dwu + load.vpu) + _PROHIBITIVE * (oversize + overlong)
        extras += self._settings.instruction_price * load.instructions
        overflow = chain[0].result.count * cut.bands * cut.columns * self._overflow(load.transient, chunks)
        work = prices.mxu * load.mxu + prices.dwu * load.dwu + prices.vpu * load.vpu
        return _Option(cut, load, chunks, extras, not (overflow or oversize), work + extras + overflow)
