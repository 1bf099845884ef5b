"""Chooses each chain's Tiling by its estimates, and divides the chains into fused runs."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from math import inf
from operator import attrgetter
from typing import NamedTuple

from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.geometry import round_up
from archsim_compiler.kea1.kernels import Kind
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.estimates import Estimate
from archsim_compiler.kea1.mapping.forecast import strips_pay
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mappings import Method
from archsim_compiler.kea1.mapping.settings import Settings, Tiling, Tilings, runs_of

_ALONE = attrgetter("alone")
_LONGEST_RUN = 16
_PROHIBITIVE = 1e12
_TOO_SLOW = 1.15
"""More bands or wider chunks are not tried beyond the first that is this much slower than the best."""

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
    tiling: Tiling
    cost: Estimate
    chunks: int
    extras: float
    """Its cost in cycles, apart from the busiest unit's work and from a shortage of SPM_A."""
    fits: bool
    alone: float
    """Its whole cost, were it a run by itself."""


class _Prefix(NamedTuple):
    """The cheapest way to run the chains before some chain: its cycles, and the start and bands of its last run."""

    cycles: float
    start: int
    bands: int


def tile(fusion: Fusion, settings: Settings) -> Tilings:
    if len(fusion.ways) == len(fusion.chains):
        return tuple(fusion.ways[kernel.name].tiling for (kernel,) in fusion.chains)
    return _Tiler(fusion, settings).run()


def shared_with_dwu(fusion: Fusion, tilings: Tilings, index: int, count: int) -> Tilings:
    """Give the DWU `count` chunks of a pointwise kernel."""
    old_width, channels = tilings[index].width, fusion.chains[index][0].result.channels
    lanes = fusion.machine.dwu.lanes
    for_dwu = min(count, (channels - 1) // lanes)
    for_mxu = channels - for_dwu * lanes
    even_width = ceil_div(for_mxu, ceil_div(for_mxu, old_width))
    width = min(round_up(even_width, fusion.machine.mxu.cols), old_width)
    return *tilings[:index], tilings[index]._replace(dwu_chunks=for_dwu, width=width), *tilings[index + 1 :]


class _Tiler:
    def __init__(self, fusion: Fusion, settings: Settings) -> None:
        machine = fusion.machine
        self._fusion, self._settings, self._machine = fusion, settings, machine
        self._room = machine.spm_a.size * settings.room
        self._budget = self._room * settings.working_set
        self._mxu_tile = max(int(machine.acc_words * settings.mxu_tile * settings.room), 1)
        self._dwu_tile = max(int(machine.acc_words * settings.dwu_tile * settings.room), 1)
        tile_words, load_bytes = min(self._mxu_tile, self._dwu_tile), settings.load_bytes(machine)
        self._widths = [estimates.widths(fusion, chain, tile_words, load_bytes) for chain in fusion.chains]
        self._options: dict[tuple[int, int], _Option] = {}

    def run(self) -> Tilings:
        """The cheapest division into runs, by dynamic programming. All chains of a run get as many bands."""
        best = [_Prefix(0.0, 0, 0)]
        for end in range(1, len(self._fusion.chains) + 1):
            ways = (
                _Prefix(best[start].cycles + cycles, start, bands)
                for bands in self._band_counts
                if bands <= self._most_bands[end - 1]
                for start, cycles in self._runs(end, bands)
            )
            best.append(min(ways))
        tilings: Tilings = ()
        end = len(self._fusion.chains)
        while end:
            _, start, bands = best[end]
            first, *rest = (self._option(index, bands).tiling for index in range(start, end))
            tilings = (first._replace(starts_run=True), *rest, *tilings)
            end = start
        tilings = tuple(self._finished(index, run, tilings) for run in runs_of(tilings) for index in run)
        return self._with_dwu_shares(tilings)

    def _finished(self, index: int, run: range, tilings: Tilings) -> Tiling:
        """A lone kernel has its own way. Another that fetches its input takes strips if they are faster."""
        fusion, head, tiling = self._fusion, self._fusion.chains[index][0], tilings[index]
        if head.name in fusion.ways:
            return fusion.ways[head.name].tiling
        if fusion.method[head] is not Method.CONVOLUTION or fusion.on_chip(head, head.inputs[0]):
            return tiling
        others = sum(self._option(each, tilings[each].bands).cost.mxu for each in run if each != index)
        return tiling._replace(strips=head.suits_strips and strips_pay(fusion, head, tiling, _HIDDEN_TRAFFIC * others))

    def _with_dwu_shares(self, tilings: Tilings) -> Tilings:
        """Where the MXU is the bottleneck and the port has time for zero weights, the DWU takes what it can."""
        fusion = self._fusion
        for index, (chain, prices) in enumerate(zip(fusion.chains, self._prices, strict=True)):
            # A row times a matrix needs the DWU itself.
            is_free = fusion.suits_diagonals(chain[0]) and not fusion.vector_reader(chain)
            if is_free and prices.mxu == 1 and prices.dram < 0.5:
                depth = min(tilings[each].width for each in fusion.same_chunks[fusion.chain_of[chain[0].inputs[0]]])
                if count := estimates.best_dwu_chunks(fusion, chain, tilings[index], depth, self._settings.dwu_price):
                    tilings = shared_with_dwu(fusion, tilings, index, count)
        return tilings

    @cached_property
    def _band_counts(self) -> list[int]:
        """The first few, and then those that each make the tallest image's bands about a fifth shorter."""
        tallest, counts = max(chain[-1].result.height for chain in self._fusion.chains), [1]
        while counts[-1] < tallest:
            shorter = max(int(ceil_div(tallest, counts[-1]) * 0.8), 1)
            counts.append(max(ceil_div(tallest, shorter), counts[-1] + 1))
        return sorted({*counts, *range(1, min(tallest, 7) + 1)})

    @cached_property
    def _most_bands(self) -> list[int]:
        """For each chain. One that takes little room is not cut further once that makes it much slower."""

        def most(index: int) -> int:
            best = inf
            for fewer, bands in pairwise([1, *self._band_counts]):
                option = self._option(index, bands)
                if option.alone > _TOO_SLOW * best:
                    return fewer
                if option.cost.transient + option.cost.persistent <= self._budget / 4:
                    best = min(best, option.alone)
            return self._band_counts[-1]

        return list(map(most, range(len(self._fusion.chains))))

    @cached_property
    def _live_bytes(self) -> list[int]:
        """What stays on chip across the boundary before each chain."""
        fusion = self._fusion
        live = [0] * (len(fusion.chains) + 1)
        for kernel in fusion.segment.kernels:
            readers = [fusion.chain_of[reader.output] for reader in fusion.chip_readers[kernel.output]]
            for boundary in range(fusion.chain_of[kernel.output] + 1, max(readers, default=0) + 1):
                live[boundary] += kernel.result.nbytes
        return live

    @cached_property
    def _prices(self) -> list[_Prices]:
        """A unit's cycles cost the run as much as the unit is the bottleneck around that chain."""
        middling = [Tiling(1, 1, widths[len(widths) // 2], self._mxu_tile, self._dwu_tile) for widths in self._widths]
        costs = list(map(partial(estimates.estimate, self._fusion), self._fusion.chains, middling))
        prices = []
        for index in range(len(costs)):
            near = costs[max(index - 1, 0) : index + 2]
            totals = [sum(getattr(cost, unit) for cost in near) for unit in _Prices._fields]
            prices.append(_Prices(*((total / max(totals)) ** 2 for total in totals)))
        return prices

    def _runs(self, end: int, bands: int) -> Iterator[tuple[int, float]]:
        """The start and the cycles of each run that ends before chain `end`, from the shortest."""
        longest = _LONGEST_RUN if self._fusion.enabled else 1
        total = Estimate()
        extras = serial = 0.0
        steps = chunks = 1
        for start in reversed(range(max(end - longest, 0), end)):
            if bands > self._most_bands[start]:
                return
            head, option = self._fusion.chains[start][0], self._option(start, bands)
            tiling, cost = option.tiling, option.cost
            total.absorb(cost)
            extras += option.extras
            serial += max(cost.mxu, cost.dwu, cost.vpu)
            steps = max(steps, tiling.bands * tiling.columns * head.result.batch)
            chunks = max(chunks, option.chunks)
            needed = total.transient + total.persistent
            held = max(self._live_bytes[start], self._live_bytes[end])
            yield start, extras + self._cycles(total, serial, steps, held) + steps * self._overflow(needed, chunks)
            if head.kind is Kind.GLOBAL_POOL or needed > 2 * self._budget:
                return  # a global pool needs all its input first

    def _cycles(self, total: Estimate, serial: float, steps: int, held: int) -> float:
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
        """The best tiling into this many bands. Columns are cut too only where a single row is too much."""
        result = self._fusion.chains[index][-1].result
        bands = min(bands, result.height)
        if (index, bands) not in self._options:
            columns = 1
            options = [self._best_width(index, bands, columns)]
            while bands == result.height and not options[-1].fits and columns < result.width:
                columns = min(2 * columns, result.width)
                options.append(self._best_width(index, bands, columns))
            self._options[index, bands] = min(options, key=_ALONE)
        return self._options[index, bands]

    def _best_width(self, index: int, bands: int, columns: int) -> _Option:
        prices = self._prices[index]
        in_dram = prices.dram < 0.5 and prices.vpu > self._settings.carry_bias * max(prices.mxu, prices.dram)
        narrowest, *wider = (
            Tiling(bands, columns, width, self._mxu_tile, self._dwu_tile, carry_in_dram=in_dram)
            for width in reversed(self._widths[index])
        )
        best = self._priced(index, narrowest)
        # Wide chunks may take only part of the spare room, since the other chains of a run need some too.
        least = best.cost.transient
        allowed = max(least + (self._budget - least) / 3, 1.05 * least)
        for option in map(partial(self._priced, index), wider):
            if option.cost.transient > allowed or option.alone > _TOO_SLOW * best.alone:
                break
            best = min(option, best, key=_ALONE)
        return best

    def _priced(self, index: int, tiling: Tiling) -> _Option:
        chain, prices = self._fusion.chains[index], self._prices[index]
        cost = estimates.estimate(self._fusion, chain, tiling)
        chunks = ceil_div(chain[0].result.channels, tiling.width)
        oversize = max(cost.largest / (self._room * self._settings.largest_buffer) - 1, 0)
        overlong = max(4 * cost.longest_task / self._machine.imem_instructions - 1, 0)
        extras = cost.stall + _SIDE_PRICE * (cost.mxu + cost.dwu + cost.vpu) + _PROHIBITIVE * (oversize + overlong)
        extras += self._settings.instruction_price * cost.instructions
        overflow = chain[0].result.batch * tiling.bands * tiling.columns * self._overflow(cost.transient, chunks)
        work = prices.mxu * cost.mxu + prices.dwu * cost.dwu + prices.vpu * cost.vpu
        return _Option(tiling, cost, chunks, extras, fits=not (overflow or oversize), alone=work + extras + overflow)
