"""One image, prompt or token on several cores: the speed-up over one core, with ample bandwidth and with edge's own."""

import argparse
import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim

AMPLE = {"dram.model": "ideal", "dram.bytes_per_cycle": 1024, "dma.bytes_per_cycle": 128}
ROWS: list[tuple[str, str, dict[str, object]]] = [
    ("edge", "resnet50", {}),
    ("edge", "yolov8n", {"resolution": 320}),
    ("edge", "bert_base", {}),
    ("edge", "smollm2_135m", {"part": "block", "prompt": 256}),
    ("edge", "smollm2_135m", {"part": "block", "context": 512}),
    ("edge", "gemm", {"m": 1024, "k": 1024, "n": 1024}),
    ("kea1", "mobilenetv2", {}),
]


def measure(machine: str, workload: str, params: dict[str, object], port: str, cores: int) -> dict[str, object]:
    began, overrides = time.process_time(), {"cores": cores, **(AMPLE if port == "ample" else {})}
    figures = archsim.run(machine, workload, overrides=overrides, params=params).to_dict()
    return {
        "case": " ".join([machine, workload, *(f"{key}={value}" for key, value in params.items())]),
        "port": port,
        "cores": cores,
        "cycles": figures["cycles"],
        "dram_bytes": figures["dram_read_bytes"] + figures["dram_write_bytes"],
        "cpu_seconds": time.process_time() - began,
    }


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    titles = {"ample": "With ample bandwidth", "own": "With the preset's own port"}
    for axes, (port, rows) in zip(figure.subplots(1, 2, sharey=True), table.groupby("port"), strict=True):
        for case, own in rows.groupby("case", sort=False):
            axes.plot(own["cores"], own["speed_up"], marker="o", label=case if port == "ample" else None)
        axes.axline((1, 1), slope=1, color="grey", linewidth=0.8, zorder=0)
        axes.set(title=titles[str(port)], xlabel="cores", xticks=rows["cores"].unique())
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("speed-up over one core")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write cores.csv and its plot here")
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 4, 8], help="the counts to compare with one core")
    arguments = parser.parse_args()

    counts = sorted({1, *arguments.cores})
    table = pd.DataFrame([measure(*row, port, cores) for row in ROWS for port in ("ample", "own") for cores in counts])
    table["speed_up"] = table.groupby(["case", "port"])["cycles"].transform("first") / table["cycles"]
    print(table.pivot_table("speed_up", "case", ["port", "cores"], sort=False).round(2).to_string())
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "cores.csv", index=False)
        plot(table).savefig(arguments.out / "cores.png", dpi=130)


if __name__ == "__main__":
    main()
