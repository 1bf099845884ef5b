"""What transfers cost: the DMA engines' set-up for each instruction and run, and DRAM's bursts, pages and refresh."""

from math import gcd
from typing import NamedTuple

from archsim.config.kea1 import Kea1
from archsim.isa.kea1.arithmetic import ceil_div
from archsim_compiler.kea1.kernels import Kernel


class Traffic(NamedTuple):
    """In cycles."""

    waiting: float = 0
    """For which it holds an engine and moves nothing."""
    moving: float = 0
    """For which it holds an engine and moves bytes, if it has the port to itself."""
    port: float = 0

    @property
    def alone(self) -> float:
        return self.waiting + self.moving

    def plus(self, other: "Traffic", times: float = 1) -> "Traffic":
        return Traffic(self[0] + times * other[0], self[1] + times * other[1], self[2] + times * other[2])

    def times(self, count: float) -> "Traffic":
        return Traffic(count * self[0], count * self[1], count * self[2])


class Dma:
    """Prices transfers on one machine."""

    def __init__(self, machine: Kea1) -> None:
        self._machine, self._timing = machine, machine.dram.timing
        self._cycles_a_ns = machine.clock / 1e9
        self._available = self._timing.available if self._timing else 1

    def cycles(self, traffic: Traffic) -> float:
        """With all engines at work. While both set up, the port is idle: that is a queue with two customers."""
        if self._machine.dma.engines == 1 or not traffic.alone:
            return traffic.alone
        both_wait = traffic.waiting**2 / (2 * (traffic.waiting + traffic.port))
        return max(traffic.alone / 2, traffic.port + both_wait)

    def spared_refresh(self, port_cycles: float, cycles: float) -> float:
        """Transfers are priced with their share of refresh, but a run meets none in its first interval."""
        interval = self._timing.trefi_ns * self._cycles_a_ns if self._timing else 0
        return (1 - self._available) * port_cycles * min(interval / cycles, 1)

    def transfer(self, run: int, runs: float = 1, stride: int = 0, writes: bool = False) -> Traffic:
        """One instruction, whose runs start `stride` bytes apart in DRAM."""
        machine, timing, rate = self._machine, self._timing, self._machine.sustained_bytes_per_cycle
        waiting, port = machine.transfer_setup_cycles + machine.dma.cycles_per_run * runs, run * runs / rate
        if timing:
            burst, stride = timing.burst_bytes, stride or run
            in_bursts = min(run + burst - gcd(run, stride, burst), max(stride, run))
            pages = runs * min(stride, timing.page_size + run) / timing.page_size
            opening_ns = max(timing.trrd_ns, timing.tfaw_ns / 4, (timing.tras_ns + timing.trp_ns) / timing.banks)
            port = max(in_bursts * runs / rate, pages * opening_ns * self._cycles_a_ns)
            if writes:  # the bus turns round and back, at most once a page
                turning_ns = timing.trtw_ns + timing.twtr_ns + timing.read_latency_ns
                port += max(min(pages, in_bursts * runs / timing.page_size), 1) * turning_ns * self._cycles_a_ns
            port /= self._available
            latency_ns = timing.write_latency_ns if writes else timing.read_latency_ns
            waiting += (latency_ns + (timing.trp_ns + timing.trcd_ns) / 2) * self._cycles_a_ns
        return Traffic(waiting, max(run * runs / machine.engine_bytes_per_cycle, port), port)

    def box(self, rows: float, cols: int, run: int, width: int, pixel_bytes: int, writes: bool = False) -> Traffic:
        """`run` bytes from each pixel of a box, in an image that is `width` pixels wide."""
        if run < pixel_bytes:
            return self.transfer(run, rows * cols, pixel_bytes, writes)
        if cols < width:
            return self.transfer(cols * run, rows, width * pixel_bytes, writes)
        return self.transfer(max(round(rows * cols * run), 1), writes=writes)

    def window(self, kernel: Kernel, rows: float, cols: int, channels: int, reach: int) -> Traffic:
        """The padded input behind `rows` by `cols` outputs. Its reader takes `reach` bytes from the last pixel."""
        source, down, across = kernel.source, kernel.down, kernel.across
        run, bands = source.dtype.nbytes(channels), kernel.result.height / rows
        held, wide = (rows - 1) * down.stride + down.span, across.extent(cols)
        inside, present = min(held, source.height), min(wide, source.width)
        if wide > present and run == source.pixel_bytes:  # the borders part the rows
            traffic = self.transfer(present * run, inside, source.width * run)
        else:
            traffic = self.box(inside, present, run, source.width, source.pixel_bytes)
        if sides := sum(_borders(across.before, across.extent(kernel.result.width), source.width)):
            traffic = traffic.plus(self._fill(sides * run, inside + 1), cols / kernel.result.width)
        for border in _borders(down.before, down.extent(kernel.result.height), source.height):
            traffic = traffic.plus(self._fill(wide * run, border), 1 / bands)
        tail = reach - run * max(across.taps, across.before + 1)
        return traffic.plus(self._fill(tail)) if tail > 0 else traffic

    def strips(self, kernel: Kernel, rows: float, cols: int) -> Traffic:
        """For each of `cols` outputs, the kernel's width of every input row."""
        source, down, across = kernel.source, kernel.down, kernel.across
        held, run = (rows - 1) * down.stride + down.span, across.taps * source.pixel_bytes
        row_bytes, columns = source.width * source.pixel_bytes, kernel.result.width / cols
        borders = _borders(across.before, across.extent(kernel.result.width), source.width)
        at_borders = sum(ceil_div(border, across.stride) for border in borders) / columns
        traffic = self.transfer(run, held * max(cols - at_borders, 1), row_bytes)
        traffic = traffic.plus(self.transfer(run, held, row_bytes).plus(self._fill(round(held * run))), at_borders)
        for border in _borders(down.before, down.extent(kernel.result.height), source.height):
            traffic = traffic.plus(self._fill(border * run, cols), rows / kernel.result.height)
        tail = self._machine.mxu.rows - down.taps * run
        return traffic.plus(self._fill(tail)) if tail > 0 else traffic

    def _fill(self, run: int, runs: float = 1) -> Traffic:
        """A fill reads one constant again and again, from a page that stays open."""
        machine, size = self._machine, run * runs
        waiting = machine.transfer_setup_cycles + machine.dma.cycles_per_run * runs
        if self._timing:
            waiting += self._timing.read_latency_ns * self._cycles_a_ns
        port = size / machine.sustained_bytes_per_cycle / self._available
        return Traffic(waiting, max(size / machine.engine_bytes_per_cycle, port), port)


def _borders(before: int, extent: int, size: int) -> list[int]:
    """The paddings that are read along one axis."""
    return [border for border in (before, extent - before - size) if border > 0]
