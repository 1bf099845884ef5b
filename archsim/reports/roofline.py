"""What a roofline shows, for the plot and for the page. Rates are in GOPS, and intensities in operations a byte."""

from typing import NamedTuple

from archsim.config.machine import Machine, peak_macs
from archsim.reports.records import Row


class Roofline(NamedTuple):
    families: dict[str, list[Row]]
    """The layers that have a point."""
    whole_run: tuple[float, float] | None
    bandwidth: float
    peaks: dict[str, float]
    """The first is that of the main unit."""
    ridge: float
    intensities: tuple[float, float]
    rates: tuple[float, float]
    """The view, which holds the ridge, every roof and every point, with a margin."""


def roofline_of(result: Row, machine: Machine) -> Roofline:
    layers = [layer for layer in result["layers"] if layer["macs"] and layer["ops_per_byte"] and layer["gops"]]
    families: dict[str, list[Row]] = {}
    for layer in layers:
        families.setdefault(layer["family"], []).append(layer)
    intensities, rates = [each["ops_per_byte"] for each in layers], [each["gops"] for each in layers]
    ops, whole_run = 2 * (sum(layer["macs"] for layer in result["layers"]) or result["macs"]), None
    if ops and (moved := result["dram_read_bytes"] + result["dram_write_bytes"]):
        whole_run = ops / moved, ops / result["seconds"] / 1e9
        intensities.append(whole_run[0])
        rates.append(whole_run[1])

    bandwidth = machine.roofs.dram_bytes_per_cycle * machine.clock / 1e9
    peaks = {unit: 2 * macs * machine.clock / 1e9 for unit, macs in peak_macs(machine, result.get("precision")).items()}
    main_peak = next(iter(peaks.values()))
    if len(peaks) > 1 and max(rates, default=0) > main_peak:  # some layer uses several units at once
        peaks[" + ".join(peaks)] = sum(peaks.values())
    ridge = main_peak / bandwidth
    left, right = min([ridge / 8, *intensities]) / 2, max([ridge * 8, *intensities]) * 3
    bottom = min([left * bandwidth, min(peaks.values()) / 2, *(rate / 2 for rate in rates)])
    top = 2 * max([*peaks.values(), *(0.6 * rate for rate in rates)])
    return Roofline(families, whole_run, bandwidth, peaks, ridge, (left, right), (bottom, top))
