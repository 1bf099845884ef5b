"""Where does XDNA2's time go, and which remedy helps most? Prints simulated beside measured, and ranks the levers."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import archsim

MEASUREMENTS = Path(__file__).parent / "data" / "xdna2.csv"
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "stream_1col": ("stream_1col", {}),
    "stream_8col": ("stream_8col", {}),
    "gemm_single": ("gemm", {"m": 512, "k": 768, "n": 768}),
    "encoder": ("conformer", {}),
    "decode": ("whisper_decode", {}),
    "decode_coalesced": ("whisper_decode", {"transposes": "coalesced"}),
    "decode_int8": ("whisper_decode", {"weight_bits": 8}),
}
LEVERS = {
    "conformer": [
        "", "resident=true", "tile=64x32x128", "weight_bits=8", "chain=feed_forward", "resident=true tile=64x32x128",
    ],
    "whisper_decode": [
        "", "transposes=coalesced", "transposes=none", "epilogue=true", "dataflow=true", "weight_bits=8",
        "weight_bits=4", "dataflow=true weight_bits=8", "batch=16", "window=256", "speculate=4", "vocabulary=8192",
        "head=device", "dataflow=true transposes=none weight_bits=8 head=device",
    ],
}  # fmt: skip
COLOURS = {
    "reload": "#D55E00", "launch": "#F0E442", "config": "#E69F00", "sync": "#CC79A7", "transfer": "#0072B2",
    "compute": "#009E73", "host": "#999999",
}  # fmt: skip


def beside_measured(machine: str) -> pd.DataFrame:
    runs = {case: archsim.run(machine, name, params=params).to_dict() for case, (name, params) in CASES.items()}

    def simulated(case: str, quantity: str) -> float:
        if quantity == "weight_time":
            return runs["decode"]["details"]["weight_bytes"] / float(case.removeprefix("floor_")) / 1e6
        run = runs[case]
        device, parts = run["device_seconds"], run["breakdown"]
        derived = {
            "bandwidth": run["dram_read_bytes"] / (device - parts["launch"]) / 1e9,
            "device_time": 1000 * device,
            "total_time": 1000 * run["seconds"],
            "token_time": 1000 * run["seconds"],
            "reload_time": 1000 * parts["reload"],
            "reload_share": 100 * parts["reload"] / device,
            "device_share": 100 * device / run["seconds"],
            "slowdown": 100 * (device / runs["decode"]["device_seconds"] - 1),
        }
        return (run["details"] | derived)[quantity]

    rows = pd.read_csv(MEASUREMENTS)
    rows["simulated"] = list(map(simulated, rows["case"], rows["quantity"]))
    rows["within"] = (rows["simulated"] - rows["measured"]).abs() <= rows["tolerance"]
    return rows[["case", "quantity", "simulated", "measured", "role", "unit", "tolerance", "within"]].round(3)


def ranked(machine: str, model: str) -> pd.DataFrame:
    """Milliseconds by cause, for one pass or one token, fastest first."""
    rows = {}
    for lever in LEVERS[model]:
        run = archsim.run(machine, model, params=dict(pair.split("=") for pair in lever.split())).to_dict()
        tokens = run["tokens_per_second"] * run["seconds"] if run["tokens_per_second"] else 1
        label = (lever or "no lever") + (" *" if run["estimate_rests_on"] else "")
        rows[label] = {cause: 1000 * seconds / tokens for cause, seconds in run["breakdown"].items()}
    table = pd.DataFrame(rows).T
    return table.assign(total=table.sum(axis=1)).sort_values("total")


def plot(tables: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(11, 8), layout="constrained")
    panels = figure.subplots(len(tables), height_ratios=[len(table) for table in tables.values()])
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        left = table["total"] * 0
        for cause, colour in COLOURS.items():
            bars = axes.barh(table.index, table[cause], left=left, color=colour, label=cause)
            left = left + table[cause]
        axes.bar_label(bars, [f"{total:.1f}" for total in table["total"]], padding=3)
        axes.set(title=title, xlabel="ms", xlim=(0, 1.08 * table["total"].max()))
        axes.invert_yaxis()
    panels[-1].legend(loc="upper right", frameon=False, title="* is an estimate")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write data_movement.csv and the plot here")
    parser.add_argument("--machine", default="xdna2")
    arguments = parser.parse_args()

    rows = beside_measured(arguments.machine)
    print(rows.to_string(index=False), f"{rows['within'].sum()} of {len(rows)} within tolerance", sep="\n")
    titles = {"conformer": "Encoder, for one pass", "whisper_decode": "Decoder, for each token"}
    tables = {title: ranked(arguments.machine, model) for model, title in titles.items()}
    for title, table in tables.items():
        print(f"\n{title}, in ms; * is an estimate that rests on assumed parameters\n{table.round(2).to_string()}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        rows.to_csv(arguments.out / "data_movement.csv", index=False)
        plot(tables).savefig(arguments.out / "data_movement.png", dpi=120)


if __name__ == "__main__":
    main()
