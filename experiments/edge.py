"""Whole models on the edge preset: cycles beside the floor that the model and the machine alone allow."""

import argparse
import time
from math import ceil, prod
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim
from archsim.api.models import load_model
from archsim.config.kea1 import Kea1
from archsim.config.loader import load_machine
from archsim.workloads.expanding import expanded
from archsim.workloads.graph import Graph
from archsim.workloads.operators.products import Conv2d, FullyConnected, Matmul, Weighted

ROWS: list[tuple[str, dict[str, int], str]] = [
    ("yolov8n", {}, "int8"),
    ("efficientnet_b0", {}, "int8"),
    ("vit_tiny", {}, "int8"),
    ("bert_base", {"context": 128}, "int8"),
    ("smollm2_135m", {"prompt": 512}, "int8"),
    ("smollm2_135m", {"context": 128}, "int8"),
    ("smollm2_135m", {"context": 128}, "w4a8"),
]


def array_floor(graph: Graph, machine: Kea1) -> int:
    """Every tile of weights takes its rows and the array's set-up. Attention counts whole, masked or not."""
    cycles = 0
    for node in graph.nodes:
        if isinstance(node.operator, Conv2d | FullyConnected | Matmul):
            result = graph.tensors[node.output]
            products = result.shape[0] if isinstance(node.operator, Matmul) else 1
            rows, terms = prod(result.shape[:-1]), node.operator.macs(graph.operands(node), result) // result.size
            tiles = ceil(terms / machine.mxu.rows) * ceil(result.shape[-1] / machine.mxu.cols)
            cycles += tiles * (rows + products * machine.mxu.setup_cycles)
    return cycles


def dram_floor(graph: Graph, machine: Kea1, weight_bits: int) -> int:
    """Every weight crosses the port once, at its peak."""
    weights = sum(graph.operands(node)[1].size for node in graph.nodes if isinstance(node.operator, Weighted))
    return round(weights * weight_bits / 8 / machine.port_bytes_per_cycle)


def measure(workload: str, params: dict[str, int], precision: str, verify: bool) -> dict[str, object]:
    machine, graph = load_machine("edge"), expanded(load_model(Path(workload), params).graph)
    assert isinstance(machine, Kea1)
    floors = {"MXU": array_floor(graph, machine), "DRAM": dram_floor(graph, machine, 4 if precision == "w4a8" else 8)}
    began = time.process_time()
    found = archsim.run(machine, workload, params={**params, "precision": precision}, verify=verify).to_dict()
    return {
        "workload": " ".join([workload, *(f"{key}={value}" for key, value in params.items()), precision]),
        "cycles": found["cycles"],
        "floor": max(floors.values()),
        "floor_by": max(floors, key=floors.__getitem__),
        "times_floor": round(found["cycles"] / max(floors.values()), 2),
        "programs": found["programs"],
        "host_ops": len(found["host_ops"]),
        "dram_mb": round((found["dram_read_bytes"] + found["dram_write_bytes"]) / 1e6, 1),
        "verified": found["verified"],
        "cpu_seconds": round(time.process_time() - began, 1),
    }


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(table["workload"], table["times_floor"], color="#0072B2"), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="cycles over the floor", title="Whole models on edge")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write edge.csv and its plot here")
    parser.add_argument("--verify", action="store_true", help="also compute every value, which takes several minutes")
    arguments = parser.parse_args()

    table = pd.DataFrame([measure(*row, arguments.verify) for row in ROWS])
    print(table.to_string(index=False))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "edge.csv", index=False)
        plot(table).savefig(arguments.out / "edge.png", dpi=130)


if __name__ == "__main__":
    main()
