"""Dataflows and sparse weights: GEMMs beside SCALE-Sim's counts, what 2:4 gains, and whole networks on each array."""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from random import Random

import pandas as pd
from matplotlib.figure import Figure

import archsim

AMPLE: dict[str, object] = {"dram.model": "ideal", "dram.bytes_per_cycle": 1024, "dma.bytes_per_cycle": 1024}
ARRAYS = [("kea1", 8, 8), ("kea1", 12, 14), ("kea1", 16, 16), ("kea1", 32, 32), ("edge", 64, 16), ("edge", 32, 64)]
KINDS: dict[str, tuple[dict[str, object], str]] = {
    "ws": ({}, "none"),
    "os": ({"mxu.dataflow": "os"}, "none"),
    "os, overlapping": ({"mxu.dataflow": "os", "mxu.overlaps_folds": True}, "none"),
    "is": ({"mxu.dataflow": "is"}, "none"),
    "is, overlapping": ({"mxu.dataflow": "is", "mxu.overlaps_folds": True}, "none"),
    "ws, 2:4": ({"mxu.sparsity": "2:4"}, "2:4"),
}
Row = dict[str, object]


def beside_scalesim(shapes: int, seed: int) -> Iterator[Row]:
    """Each size is drawn from 64 to 2,048, evenly on a logarithmic scale."""
    random = Random(seed)
    for (machine, rows, cols), _ in product(ARRAYS, range(shapes)):
        params = {size: round(2 ** random.uniform(6, 11)) for size in "mkn"}
        for dataflow in ("os", "is"):
            overrides = AMPLE | {"mxu.rows": rows, "mxu.cols": cols, "mxu.dataflow": dataflow}
            found = archsim.run(machine, "gemm", overrides=overrides, params=params).to_dict()
            counted = archsim.estimate(machine, "gemm", overrides=overrides, params=params)[f"scalesim_{dataflow}"]
            yield {
                "part": "scalesim", "machine": f"{machine} {rows}x{cols}", "array": dataflow,
                "workload": "x".join(map(str, params.values())), "cycles": found["cycles"], "scalesim": counted,
                "ratio": found["cycles"] / counted, "array_ratio": found["units"]["MXU"]["busy"] / counted,
                "vpu_ratio": found["units"]["VPU"]["busy"] / counted,
            }  # fmt: skip


def gains_of_sparsity() -> Iterator[Row]:
    """Of a GEMM of 1,024 on each side, with the machine's own memory."""
    for machine, dataflow in product(("kea1", "edge"), ("ws", "os", "is")):
        overrides, shape = {"mxu.dataflow": dataflow, "mxu.sparsity": "2:4"}, dict.fromkeys("mkn", 1024)
        dense, sparse = (
            archsim.run(machine, "gemm", overrides=overrides, params={**shape, "sparsity": ratio}).to_dict()["cycles"]
            for ratio in ("none", "2:4")
        )
        yield {"part": "sparsity", "machine": machine, "array": dataflow, "cycles": sparse, "ratio": dense / sparse}


def networks() -> Iterator[Row]:
    for machine, workload, (kind, (overrides, ratio)) in product(
        ("kea1", "edge"), ("resnet18", "mobilenetv2"), KINDS.items()
    ):
        found = archsim.run(machine, workload, overrides=overrides, params={"sparsity": ratio}).to_dict()
        yield {
            "part": "network", "machine": machine, "array": kind, "workload": workload, "cycles": found["cycles"],
            "millijoules": 1e3 * found["energy_joules"],
        }  # fmt: skip


def plot(gemms: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(0.9, 1.1, color="0.92", label="within 10%")
    for dataflow, colour in (("os", "#0072B2"), ("is", "#D55E00")):
        own = gemms[gemms["array"] == dataflow]
        axes.scatter(own["scalesim"], own["ratio"], s=16, color=colour, label=dataflow)
    axes.set(xscale="log", xlabel="SCALE-Sim's cycles", ylabel="simulated cycles over SCALE-Sim's")
    axes.set_title("GEMMs with ample bandwidth")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write arrays.csv and its plot here")
    parser.add_argument("--shapes", type=int, default=10, help="GEMMs for each size of array")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    gemms = pd.DataFrame(beside_scalesim(arguments.shapes, arguments.seed))
    is_near = gemms["ratio"].between(0.9, 1.1)
    summary = gemms.assign(near=is_near).groupby(["machine", "array"], sort=False)
    print(
        summary.agg(
            gemms=("near", "size"),
            within_10_percent=("near", "sum"),
            median=("ratio", "median"),
            worst=("ratio", "max"),
        ).round(2)
    )
    others = [gemms[~is_near], pd.DataFrame(gains_of_sparsity()), pd.DataFrame(networks())]
    for title, table in zip(("Further off", "Speed-up by 2:4", "Networks"), others, strict=True):
        print(f"\n{title}\n{table.drop(columns='part').round(2).to_string(index=False)}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        pd.concat([gemms, *others[1:]]).to_csv(arguments.out / "arrays.csv", index=False)
        plot(gemms).savefig(arguments.out / "arrays.png", dpi=130)


if __name__ == "__main__":
    main()
