"""Simulated against measured times on the TPU v6e and v4: the error by group, and a scatter plot."""

import argparse
import csv
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import archsim

DATA = Path(__file__).parent / "data" / "tpu"
GEMMS, FFNS, DECODE, PREFILL = "v6e GEMMs", "v6e FFNs", "v6e blocks, decode", "v6e blocks, prefill"
V4_GEMMS, ENCODERS, DECODERS = "v4 GEMMs", "v6e attention, encoder", "v6e attention, decoder"
GROUPS = (GEMMS, FFNS, DECODE, PREFILL, V4_GEMMS, ENCODERS, DECODERS)

FITTED_KEYS = {
    "tpu_v6e": ("dispatch.launch_us", "dram.hbm.efficiency", "mxu.efficiency", "vpu.lanes", "compiler.step_size"),
    "tpu_v4": (
        "dispatch.launch_us",
        "dram.hbm.efficiency",
        "mxu.efficiency",
        "shared_memory.gb_s",
        "compiler.step_size",
    ),
}
FITTED_ROWS = {
    "v6e_gemm": {*range(0, 292, 13), *range(5, 292, 19)},
    "v6e_ffn": {*range(0, 59, 8), *range(3, 59, 9), *range(43, 59, 4)},
    "v6e_layers": {*range(0, 24, 3), *range(14, 24, 3), 19},
    "v4_gemm": set(range(0, 38, 2)),
}
"""By their place in each table: the rows on which the presets' fitted keys were set."""


class Row(NamedTuple):
    group: str
    machine: str
    workload: str
    params: dict[str, str]
    measured_us: float
    is_fitted: bool

    @property
    def spelled_params(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.params.items())


def _table(name: str) -> list[dict[str, str]]:
    with (DATA / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def _operators(group: str, table: str, workload: str, **more: str) -> Iterator[Row]:
    lines, machine = _table(table), f"tpu_{table.partition('_')[0]}"
    for number, line in enumerate(lines):
        measured = float(line.pop("measured_us"))
        yield Row(group, machine, workload, line | more, measured, number in FITTED_ROWS[table])


def measurements() -> Iterator[Row]:
    yield from _operators(GEMMS, "v6e_gemm", "gemm")
    yield from _operators(FFNS, "v6e_ffn", "mlp")
    for number, line in enumerate(_table("v6e_layers")):
        group, length = (PREFILL, "prompt") if line["phase"] == "prefill" else (DECODE, "context")
        params = {"part": "block", "batch": line["batch"], length: line["length"]}
        is_fitted = number in FITTED_ROWS["v6e_layers"]
        model = str(DATA / "models" / f"{line['model']}.json")
        yield Row(group, "tpu_v6e", model, params, float(line["measured_us"]), is_fitted)
    yield from _operators(V4_GEMMS, "v4_gemm", "gemm", on_chip="larger")
    for line in _table("v6e_attention"):
        group, measured = ENCODERS if line.pop("kind") == "encoder" else DECODERS, float(line.pop("measured_us"))
        yield Row(group, "tpu_v6e", "attention", line, measured, is_fitted=False)


def compared(rows: Sequence[Row]) -> pd.DataFrame:
    """A row that archsim refuses has no simulated time, and says why."""
    records = []
    for row in rows:
        began, simulated, refusal = time.process_time(), float("nan"), ""
        try:
            simulated = 1e6 * (archsim.run(row.machine, row.workload, params=row.params).seconds or simulated)
        except archsim.InputError as error:
            refusal = str(error).replace(str(DATA / "models"), "models")
        records.append({
            "group": row.group, "workload": Path(row.workload).stem, "params": row.spelled_params,
            "role": "fitted" if row.is_fitted else "predicted", "measured_us": row.measured_us,
            "simulated_us": simulated, "error": simulated / row.measured_us - 1,
            "cpu_seconds": time.process_time() - began, "refusal": refusal,
        })  # fmt: skip
    return pd.DataFrame(records)


def by_group(table: pd.DataFrame) -> pd.DataFrame:
    """Errors are in per cent."""
    summary = {}
    for group, rows in table.groupby("group", sort=False):
        signed = 100 * rows["error"].dropna()
        fitted, predicted = (signed[rows["role"] == role].abs() for role in ("fitted", "predicted"))
        summary[group] = {
            "rows": len(signed), "not run": len(rows) - len(signed), "mean error": signed.abs().mean(),
            "fitted rows": len(fitted), "on those": fitted.mean(), "on the others": predicted.mean(),
            "bias": signed.mean(), "worst": signed.abs().max(), "most CPU s": rows["cpu_seconds"].max(),
        }  # fmt: skip
    return pd.DataFrame.from_dict(summary, orient="index").round(1)


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 5.6), layout="constrained")
    figure.suptitle("TPU times, simulated and measured. Hollow marks are rows that were fitted.")
    times, errors = figure.subplots(1, 2)
    colours = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#000000", "#CC79A7", "#999999")
    for group, colour, marker in zip(GROUPS, colours, "osD^vPX", strict=True):
        for role, rows in table[table["group"] == group].groupby("role"):
            face, label = ("white", None) if role == "fitted" else (colour, group)
            style = {"s": 18, "marker": marker, "facecolors": face, "edgecolors": colour, "linewidths": 0.7}
            times.scatter(rows["measured_us"], rows["simulated_us"], label=label, **style)
            errors.scatter(rows["measured_us"], rows["error"], **style)
    ends = table["measured_us"].min(), table["measured_us"].max()
    times.plot(ends, ends, color="grey", linewidth=0.8, zorder=0)
    times.set(xscale="log", yscale="log", xlabel="measured, µs", ylabel="simulated, µs")
    times.legend(frameon=False)
    errors.axhspan(-0.1, 0.1, color="#EEEEEE", zorder=0)
    errors.set(xscale="log", xlabel="measured, µs", ylabel="error; the band is ±10%")
    errors.set_yscale("symlog", base=2, linthresh=1, linscale=2)
    errors.set_yticks([tick for tick in (-1, -0.5, 0, 0.5, 1, 2, 4, 8) if tick <= max(2 * table["error"].max(), 0.5)])
    errors.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def refitted(machine: str) -> dict[str, float]:
    """What `archsim fit` makes of the preset's fitted keys, from their present values."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "measured.csv"
        rows = [row for row in measurements() if row.machine == machine and row.is_fitted]
        cells = [(row.workload, row.spelled_params, row.measured_us) for row in rows]
        pd.DataFrame(cells, columns=["workload", "params", "measured_us"]).to_csv(path, index=False)
        return dict(archsim.fit(machine, path, FITTED_KEYS[machine])["fitted"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write tpu.csv, tpu_groups.csv and tpu.png here")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth row")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the groups with this in their name")
    parser.add_argument("--fit", choices=FITTED_KEYS, help="fit this preset again, print the values and stop")
    arguments = parser.parse_args()
    if arguments.fit:
        print(*(f"{key}={value}" for key, value in refitted(arguments.fit).items()), sep="\n")
        return
    rows = [row for row in measurements() if arguments.only.lower() in row.group.lower()]
    if not rows or arguments.every < 1:
        parser.error(f"that leaves no row. N is at least 1, and the groups are: {'; '.join(GROUPS)}")

    table = compared(rows[:: arguments.every])
    summary = by_group(table)
    print("Mean absolute errors, in per cent", summary.to_string(na_rep=""), sep="\n")
    for (workload, refusal), refused in table[table["refusal"] != ""].groupby(["workload", "refusal"]):
        print(f"not run: {len(refused)} rows of {workload}. {refusal}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "tpu.csv", index=False)
        summary.to_csv(arguments.out / "tpu_groups.csv", index_label="group")
        plot(table).savefig(arguments.out / "tpu.png", dpi=110)


if __name__ == "__main__":
    main()
