"""The TPU v4's power from the 7 nm table beside Google's measurements, and what the node changes on edge."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim

# Google's Cloud TPU documentation gives a v4 a least, mean and greatest power of 90, 170 and 192 W. archsim counts
# next to nothing of what an idle chip draws, so it is compared with what work adds.
MEAN_WATTS, MOST_WATTS = 170 - 90, 192 - 90

V4_ROWS: list[tuple[str, dict[str, object]]] = [
    ("gemm", {"m": 8192, "k": 4096, "n": 4096}),
    ("resnet50", {"batch": 8}),
    ("bert_base", {"batch": 8}),
    ("llama3_8b", {"part": "block", "prompt": 1024}),
    ("llama3_8b", {"part": "block", "batch": 8, "context": 1024}),
]


def power(workload: str, params: dict[str, object]) -> dict[str, object]:
    figures = archsim.run("tpu_v4", workload, params=params).to_dict()
    watts = {part: joules / figures["seconds"] for part, joules in figures["energy_by_part"].items()}
    return {
        "workload": " ".join([workload, *(f"{key}={value}" for key, value in params.items())]),
        "tflops": 2 * figures["macs"] / figures["seconds"] / 1e12,
        "watts": sum(watts.values()),
        "mxu_watts": watts["MXU"],
        "dram_watts": watts["DRAM"],
        "area_mm2": figures["area_mm2"],
    }


def by_node(node: str, precision: str) -> dict[str, object]:
    figures = archsim.run("edge", "resnet18", overrides={"energy": node}, params={"precision": precision}).to_dict()
    return {
        "node": node,
        "precision": precision,
        "millijoules": 1e3 * figures["energy_joules"],
        "of_which_dram": 1e3 * figures["energy_by_part"]["DRAM"],
        "area_mm2": figures["area_mm2"],
    }


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(table["workload"], table["watts"], color="#0072B2"), fmt="%.0f", padding=3)
    axes.axvline(MEAN_WATTS, color="black", linestyle=":", label="measured mean")
    axes.axvline(MOST_WATTS, color="black", label="measured maximum")
    axes.set(xlabel="watts above idle", title="TPU v4: simulated power")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write energy.csv, energy_nodes.csv and a plot here")
    arguments = parser.parse_args()

    table = pd.DataFrame([power(*row) for row in V4_ROWS])
    print(table.round(1).to_string(index=False))
    for name, measured in (("mean", MEAN_WATTS), ("max", MOST_WATTS)):
        simulated = table["watts"].agg(name)
        print(f"{name}: {simulated:.0f} W simulated, {measured} W measured, {simulated / measured - 1:+.0%}")
    nodes = pd.DataFrame([by_node(node, each) for each in ("int8", "fp8", "bf16") for node in ("45nm", "7nm")])
    print("\nResNet-18 on edge", nodes.round(2).to_string(index=False), sep="\n")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "energy.csv", index=False)
        nodes.to_csv(arguments.out / "energy_nodes.csv", index=False)
        plot(table).savefig(arguments.out / "energy.png", dpi=130)


if __name__ == "__main__":
    main()
