"""Pass 3: cut each chain into row bands and channel chunks, and the list of chains into fused runs."""

from functools import cached_property
from typing import NamedTuple

from archsim.isa.kea1.costs import ceil_div
from archsim_compiler.kea1 import estimates
from archsim_compiler.kea1.chains import Flow
from archsim_compiler.kea1.estimates import Cut, Load
from archsim_compiler.kea1.layers import Kind

_LONGEST_RUN = 16
_IDLE_PRICE = 0.1
"""What a cycle of a unit costs, in cycles of the run, where another unit is the bottleneck."""


class Settings(NamedTuple):
    """What the fallback ladder and the search vary. The defaults were fitted on the built-in models."""

    room: float = 1.0
    """The share of each memory that tiles and loads are sized for."""
    working_set: float = 0.75
    """Of that share of SPM_A, what a run may need in serial order. The rest is for running ahead."""
    mxu_tile: float = 1 / 3
    dwu_tile: float = 1 / 4
    """Shares of ACC."""
    instruction_price: float = 4.0
    lookahead: int = 96
    """Tasks that the scheduler may run ahead of the oldest."""
    run_ahead_fill: float = 0.9
    """How full a scratchpad may get through running ahead."""
    streams: bool = True
    """Whether a vector product may hold its ACC tile open while its inputs are being made."""
    engines: int = 2

    def piece_bytes(self, flow: Flow) -> int:
        return int(flow.machine.spm_a.size * self.room / 8)

    def blob_bytes(self, flow: Flow) -> int:
        return int(flow.machine.spm_w.size * self.room / 8)


class _Prices(NamedTuple):
    mxu: float
    dwu: float
    vpu: float


class _Option(NamedTuple):
    cut: Cut
    load: Load
    cost: float


def choose_cuts(flow: Flow, settings: Settings) -> tuple[Cut, ...]:
    return _Tiler(flow, settings).cuts()


class _Tiler:
    def __init__(self, flow: Flow, settings: Settings) -> None:
        self._flow, self._settings, machine = flow, settings, flow.machine
        self._budget = machine.spm_a.size * settings.room * settings.working_set
        shares = settings.mxu_tile, settings.dwu_tile
        self._tiles = [max(int(machine.acc_words * share * settings.room), 1) for share in shares]
        self._widths = [
            list(estimates.widths(flow, chain, min(self._tiles), settings.blob_bytes(flow)))
            for chain in flow.chains
        ]
        self._options: dict[tuple[int, int], _Option] = {}

    def cuts(self) -> tuple[Cut, ...]:
        """The cheapest division into runs, by dynamic programming. All chains of a run get as many bands."""
        chains = self._flow.chains
        best: list[tuple[float, int, int]] = [
            (0.0, 0, 0)
        ]  # for each prefix: cost, its last run's start and bands
        for end in range(1, len(chains) + 1):
            best.append(
                min((best[start][0] + cost, start, bands) for start, bands, cost in self._runs_ending_at(end))
            )
        cuts: list[Cut] = []
        end = len(chains)
        while end:
            _, start, bands = best[end]
            cuts[:0] = (
                self._option(index, bands).cut._replace(starts_run=index == start)
                for index in range(start, end)
            )
            end = start
        return tuple(cuts)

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
            last = max(
                (flow.chain_of[reader.output] for reader in flow.chip_readers(layer.output)), default=0
            )
            for boundary in range(flow.chain_of[layer.output] + 1, last + 1):
                live[boundary] += layer.result.size
        return live

    @cached_property
    def _prices(self) -> list[_Prices]:
        """A unit's cycles cost the run as much as the unit is the bottleneck around that chain."""
        flow = self._flow
        loads = [
            estimates.estimate(flow, chain, Cut(1, 1, widths[len(widths) // 2], *self._tiles))
            for chain, widths in zip(flow.chains, self._widths, strict=True)
        ]
        prices = []
        for index in range(len(loads)):
            near = loads[max(index - 1, 0) : index + 2]
            totals = [sum(getattr(load, unit) for load in near) for unit in _Prices._fields]
            prices.append(_Prices(*(max((total / max(totals)) ** 2, _IDLE_PRICE) for total in totals)))
        return prices

    def _runs_ending_at(self, end: int) -> list[tuple[int, int, float]]:
        flow, machine, runs = self._flow, self._flow.machine, []
        first = max(end - (_LONGEST_RUN if flow.fusion else 1), 0)
        for bands in self._band_counts:
            cost = compute = weights = fetched = transient = persistent = 0.0
            steps = 1
            for start in range(end - 1, first - 1, -1):
                cut, load, chain_cost = self._option(start, bands)
                cost, compute = cost + chain_cost, compute + max(load.mxu, load.dwu, load.vpu)
                weights, fetched = weights + load.weights, fetched + load.fetched
                transient, persistent = max(transient, load.transient), persistent + load.persistent
                steps = max(steps, cut.bands * cut.columns * flow.chains[start][0].result.count)
                needed, held = transient + persistent, max(self._live_bytes[start], self._live_bytes[end])
                spilled = min(max(held * (1 - 1 / steps) + needed - 0.85 * machine.spm_a.size, 0), 2 * held)
                thrashed = 4 * max(needed - self._budget, 0) * steps
                kept = weights if weights <= 0.85 * machine.spm_w.size else 0.5 * machine.spm_w.size
                extra = (weights - kept) * (steps - 1) + spilled + fetched
                extra_cycles, least_cycles = (
                    each / machine.roofs.dram_bytes_per_cycle for each in (extra, weights)
                )
                exposed = min(max(extra_cycles + least_cycles - 0.7 * compute, 0), extra_cycles)
                runs.append((start, bands, cost + 2 * _IDLE_PRICE * extra_cycles + exposed + thrashed))
                if flow.chains[start][0].kind is Kind.GLOBAL_POOL:  # it needs all its input first
                    break
        return runs

    def _option(self, index: int, bands: int) -> _Option:
        result = self._flow.chains[index][-1].result
        key = index, min(bands, result.height)
        if key not in self._options:
            option, columns = self._best_width(*key, columns=1), 1
            while key[1] == result.height and columns < result.width and option.load.transient > self._budget:
                columns = min(2 * columns, result.width)
                option = self._best_width(*key, columns)
            self._options[key] = option
        return self._options[key]

    def _best_width(self, index: int, bands: int, columns: int) -> _Option:
        flow, prices, options = self._flow, self._prices[index], []
        for width in self._widths[index]:
            cut = Cut(bands, columns, width, *self._tiles)
            load = estimates.estimate(flow, flow.chains[index], cut)
            cost = prices.mxu * load.mxu + prices.dwu * load.dwu + prices.vpu * load.vpu + load.stall
            options.append(_Option(cut, load, cost + self._settings.instruction_price * load.instructions))
        least = options[-1].load.transient
        allowed = max(least + (self._budget - least) / 3, 1.05 * least)
        longest = flow.machine.imem_instructions // 4
        fitting = [
            each for each in options if each.load.transient <= allowed and each.load.longest_task <= longest
        ]
        return min(fitting or options[-1:], key=lambda each: each.cost)
