"""Pass 3: cut each chain into row bands and channel chunks, and the list of chains into fused runs."""

from functools import cached_property
from typing import NamedTuple

from archsim.isa.kea1.costs import ceil_div
from archsim_compiler.kea1 import estimates
from archsim_compiler.kea1.chains import Flow
from archsim_compiler.kea1.estimates import Cut, Load
from archsim_compiler.kea1.layers import Kind

_LONGEST_RUN = 16
_PROHIBITIVE = 1e12
_IDLE_PRICE = 0.1
"""What a cycle of a unit costs, in cycles of the run, where another unit is the bottleneck."""


class Settings(NamedTuple):
    """What the fallback ladder and the search vary. The defaults were fitted on the built-in models."""

    room: float = 1.0
    """The share of each memory that tiles and loads are sized for."""
    working_set: float = 0.75
    """Of that share of SPM_A, what a run may need in serial order. The rest is for running ahead."""
    mxu_tile: float = 1 / 4
    dwu_tile: float = 1 / 4
    """Shares of ACC."""
    instruction_price: float = 4.0
    lookahead: int = 96
    """Tasks that the scheduler may run ahead of the oldest."""
    run_ahead_fill: float = 0.9
    """How full a scratchpad may get through running ahead."""
    drift: float = 1.5
    """How much taller than even a band may get, to end where its reader needs it."""
    side: float = 0.1
    overlap: float = 0.8
    hold: float = 0.85
    thrash: float = 8
    largest: float = 1 / 6
    balance: int = 0
    early: float = 16
    carry: float = 1.4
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
    dram: float


class _Option(NamedTuple):
    cut: Cut
    load: Load
    extras: float
    """Its cost in cycles, apart from the busiest unit's work and from a shortage of SPM_A."""
    chunks: int
    overflow: float
    alone: float
    """Its whole cost, were it a run by itself."""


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
            prices.append(_Prices(*((total / max(totals)) ** 2 for total in totals)))
        return prices

    def _runs_ending_at(self, end: int) -> list[tuple[int, int, float]]:
        flow, machine, runs = self._flow, self._flow.machine, []
        first = max(end - (_LONGEST_RUN if flow.fusion else 1), 0)
        bandwidth, st = machine.roofs.dram_bytes_per_cycle, self._settings
        for bands in self._band_counts:
            extras = serial = mxu = dwu = vpu = weights = fetched = transient = persistent = 0.0
            steps = rereads = 1
            for start in range(end - 1, first - 1, -1):
                cut, load, extra_cost, chunks, *_ = self._option(start, bands)
                extras, serial = extras + extra_cost, serial + max(load.mxu, load.dwu, load.vpu)
                mxu, dwu, vpu = mxu + load.mxu, dwu + load.dwu, vpu + load.vpu
                weights, fetched = weights + load.weights, fetched + load.fetched
                transient, persistent = max(transient, load.transient), persistent + load.persistent
                steps = max(steps, cut.bands * cut.columns * flow.chains[start][0].result.count)
                needed, held = transient + persistent, max(self._live_bytes[start], self._live_bytes[end])
                compute = serial - (serial - max(mxu, dwu, vpu)) * (1 - 1 / steps) * st.overlap
                spilled = min(
                    max(held * (1 - 1 / steps) + needed - st.hold * machine.spm_a.size, 0), 2 * held
                )
                compute += min(spilled / machine.spm_a.size * 4, 1) * (serial - compute)
                rereads = max(rereads, chunks)
                thrashed = steps * self._overflow_cycles(needed, rereads)
                kept = weights if weights <= 0.85 * machine.spm_w.size else 0.5 * machine.spm_w.size
                extra = ((weights - kept) * (steps - 1) + spilled + fetched) / bandwidth
                exposed = min(max(extra + weights / bandwidth - 0.7 * compute, 0), extra)
                runs.append((start, bands, compute + extras + 2 * st.side * extra + exposed + thrashed))
                if flow.chains[start][0].kind is Kind.GLOBAL_POOL or needed > 2 * self._budget:
                    break
        return runs

    def _overflow_cycles(self, needed: float, chunks: int) -> float:
        """For one band. What does not stay on chip goes out once, and comes back for every chunk of outputs."""
        return (
            max(needed - self._budget, 0)
            * (self._settings.thrash + chunks)
            / self._flow.machine.roofs.dram_bytes_per_cycle
        )

    def _option(self, index: int, bands: int) -> _Option:
        """The best cut into this many bands. Columns are cut too only where a single row is too much."""
        result = self._flow.chains[index][-1].result
        key = index, min(bands, result.height)
        if key not in self._options:
            options = [self._best_width(*key, columns=1)]
            while key[1] == result.height and options[-1].overflow and options[-1].cut.columns < result.width:
                options.append(self._best_width(*key, min(2 * options[-1].cut.columns, result.width)))
            self._options[key] = min(options, key=lambda option: option.alone)
        return self._options[key]

    def _best_width(self, index: int, bands: int, columns: int) -> _Option:
        flow, chain, prices, settings = (
            self._flow,
            self._flow.chains[index],
            self._prices[index],
            self._settings,
        )
        in_dram = prices.vpu > settings.carry * max(prices.mxu, prices.dram) and prices.dram < 0.5
        steps, options = chain[0].result.count * bands * columns, []
        for width in self._widths[index]:
            cut = Cut(bands, columns, width, *self._tiles, carry_in_dram=in_dram)
            load = estimates.estimate(flow, chain, cut)
            load.vpu -= load.halo_copies * in_dram
            extras = (
                load.stall
                + settings.side * (load.mxu + load.dwu + load.vpu)
                + settings.instruction_price * load.instructions
            )
            oversize = load.largest / (flow.machine.spm_a.size * settings.room * settings.largest)
            extras += _PROHIBITIVE * (
                max(oversize - 1, 0) + max(4 * load.longest_task / flow.machine.imem_instructions - 1, 0)
            )
            chunks = ceil_div(chain[0].result.channels, width)
            overflow = steps * self._overflow_cycles(load.transient, chunks) + (oversize > 1)
            work = prices.mxu * load.mxu + prices.dwu * load.dwu + prices.vpu * load.vpu
            options.append(_Option(cut, load, extras, chunks, overflow, work + extras + overflow))
        # Wide chunks may take only part of the spare room, since the other chains of a run need some too.
        least = options[-1].load.transient
        allowed = max(least + (self._budget - least) / 3, 1.05 * least)
        return min(
            (each for each in options if each.load.transient <= allowed), key=lambda option: option.alone
        )
