"""Does more hardware ever give a slower program? Doubles one resource at a time, for seeded layers and whole networks.

docs/performance.md has the results. `--base edge` studies another machine, and `--networks` with no name leaves
the networks out.
"""

import argparse
from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

import archsim
from archsim._files import write_files
from archsim.config.kea1 import Kea1
from archsim.config.loader import load_machine
from archsim.workloads.builtin.network import PIXELS, Network
from archsim.workloads.dtypes import DType
from archsim.workloads.kgraph import kgraph_files
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool
from archsim_compiler.quantiser import quantise

BASES = ("kea1", str(Path(__file__).resolve().parent / "data" / "wide_kea1.yaml"))
RESOURCES = ("spm_a.size", "spm_w.size", "acc.size", "dram.bytes_per_cycle", "mxu.rows", "mxu.cols")
NETWORKS = ("mobilenetv1", "mobilenetv2", "resnet18", "resnet50")
_KINDS = {"conv": 9, "depthwise": 3, "gemm": 4, "add": 1, "max_pool": 1, "average_pool": 1, "global_pool": 1}
"""How often each is drawn."""
_RESOLUTIONS = (7, 14, 20, 28, 40, 56, 80, 112, 160)
_CHANNELS = (3, 8, 16, 24, 32, 64, 96, 128, 192, 256, 512)
_SIDES = (1, 8, 49, 64, 100, 128, 192, 256, 384, 512, 576, 1000, 1024)
_MOST_MACS, _MOST_ELEMENTS = 300 * 10**6, 2 * 10**6
_DOUBLINGS_A_LAYER = 3


class Layer(NamedTuple):
    """A GEMM's m, k and n are its `size`, `inputs` and `outputs`."""

    kind: str
    size: int
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1

    @property
    def product(self) -> tuple[int, int, int]:
        """The rows, terms and outputs that it has for the array."""
        if self.kind == "gemm":
            return self.size, self.inputs, self.outputs
        terms = self.kernel**2 * self.inputs if self.kind == "conv" else 0
        return ceil(self.size / self.stride) ** 2, terms, self.outputs

    def workload(self, folder: Path) -> tuple[str, dict[str, object]]:
        """Its name and parameters. One that is not built in is saved in `folder`."""
        if self.kind == "gemm":
            return "gemm", {"m": self.size, "k": self.inputs, "n": self.outputs}
        if self.kind in ("conv", "depthwise"):
            shape = {"resolution": self.size, "in_channels": self.inputs, "out_channels": self.outputs}
            return "conv", {**shape, "kernel": self.kernel, "stride": self.stride, "depthwise": self.kind != "conv"}
        image = 1, self.size, self.size, self.inputs
        net = Network(self.kind, image, seed=0)
        if self.kind == "add":
            other = net.like(net.input, net.builder.input("other", image, DType.FLOAT32, PIXELS))
            result = net.add(self.kind, net.input, other)
        elif self.kind == "max_pool":
            result = net.max_pool(self.kind, net.input, self.kernel, self.stride)
        else:
            window = AvgPool2d(kernel=(self.kernel, self.kernel), stride=(self.stride, self.stride))
            result = net.node(GlobalAvgPool() if self.kind == "global_pool" else window, self.kind, net.input)
        path = folder / f"{'_'.join(map(str, self))}.kgraph.json"
        if not path.exists():
            write_files(kgraph_files(quantise(net.finish(result), None), path))
        return str(path), {}


def random_layer(random: Random) -> Layer:
    (kind,) = random.choices(list(_KINDS), list(_KINDS.values()))
    while True:
        size, inputs, stride = random.choice(_RESOLUTIONS), random.choice(_CHANNELS), random.choice((1, 1, 2))
        if kind == "gemm":
            layer = Layer(kind, random.choice(_SIDES), *random.choices(_SIDES[2:], k=2))
        elif kind == "conv":
            layer = Layer(kind, size, inputs, random.choice(_CHANNELS), random.choice((1, 1, 3, 3, 5)), stride)
        elif kind in ("add", "global_pool"):
            layer = Layer(kind, size, inputs, inputs)
        else:
            layer = Layer(kind, size, inputs, inputs, random.choice((3, 5) if kind == "depthwise" else (2, 3)), stride)
        rows, terms, outputs = layer.product
        if rows * terms * outputs <= _MOST_MACS and rows * layer.stride**2 * max(inputs, outputs) <= _MOST_ELEMENTS:
            return layer


def loaded(base: str, overrides: dict[str, int]) -> Kea1:
    machine = load_machine(base, overrides)
    assert isinstance(machine, Kea1)
    return machine


def size_of(machine: Kea1, resource: str) -> int:
    section, key = resource.split(".")
    return int(getattr(getattr(machine, section), key))


def random_overrides(base: str, random: Random) -> dict[str, int]:
    """Each resource is as in the base half of the time, and else a quarter, a half or twice that."""
    machine, quarters = loaded(base, {}), (1, 2, 8, 4, 4, 4)
    drawn = {key: max(size_of(machine, key) * random.choice(quarters) // 4, 8) for key in RESOURCES}
    return {key: size for key, size in drawn.items() if size != size_of(machine, key)}


def array_cycles(layer: Layer, machine: Kea1) -> tuple[int, int]:
    """The least that the array takes, where a tile's rows hide the next tile's load; and one load."""
    (rows, terms, outputs), mxu = layer.product, machine.mxu
    load = mxu.load_setup_cycles + ceil(min(terms, mxu.rows) * mxu.cols / mxu.load_bytes_per_cycle)
    return ceil(terms / mxu.rows) * ceil(outputs / mxu.cols) * max(rows + mxu.setup_cycles, load), load


def excused_cycles(layer: Layer, less: Kea1, more: Kea1) -> int:
    """What a larger array's own loading adds to the layer's floor."""
    pairs = zip(array_cycles(layer, less), array_cycles(layer, more), strict=True)
    return sum(max(after - before, 0) for before, after in pairs)


def layer_pairs(count: int, seed: int, bases: Sequence[str] = BASES) -> Iterator[dict[str, Any]]:
    random = Random(seed)
    with TemporaryDirectory() as folder:
        for _ in range(ceil(count / _DOUBLINGS_A_LAYER)):
            layer, base = random_layer(random), random.choice(bases)
            overrides = random_overrides(base, random)
            (workload, params), less = layer.workload(Path(folder)), loaded(base, overrides)
            before = archsim.run(less, workload, params=params).to_dict()
            for key in random.sample(RESOURCES, _DOUBLINGS_A_LAYER):
                more = loaded(base, overrides | {key: 2 * size_of(less, key)})
                after = archsim.run(more, workload, params=params).to_dict()
                excused = excused_cycles(layer, less, more)
                if key == "mxu.cols" and after["cycles"] > 1.01 * before["cycles"]:
                    # Twice the columns take twice as long to load, as the smaller array would with half its port.
                    halved = overrides | {"mxu.load_bytes_per_cycle": max(less.mxu.load_bytes_per_cycle // 2, 1)}
                    slowed = archsim.run(loaded(base, halved), workload, params=params).to_dict()
                    excused = max(excused, slowed["cycles"] - before["cycles"])
                yield {
                    "layer": " ".join(map(str, layer)),
                    "machine": " ".join([less.name, *(f"{name}={size}" for name, size in overrides.items())]),
                    "doubled": key,
                    "cycles_less": before["cycles"],
                    "cycles_more": after["cycles"],
                    "forecast": after["layers"][0]["forecast_cycles"],
                    "slowdown": (after["cycles"] - excused) / before["cycles"],
                }


def network_pairs(networks: Sequence[str], bases: Sequence[str]) -> Iterator[dict[str, Any]]:
    for base in bases:
        machine = loaded(base, {})
        for network in networks:
            before = archsim.run(machine, network).cycles
            row: dict[str, Any] = {"network": network, "machine": machine.name, "cycles": before}
            for key in RESOURCES:
                after = archsim.run(loaded(base, {key: 2 * size_of(machine, key)}), network).cycles
                assert before
                assert after
                row[key] = round(after / before, 3)
            yield row


def forecast_errors(pairs: pd.DataFrame) -> "pd.Series[float]":
    """On the larger machine of each pair. A machine with a general vector unit makes no forecast."""
    return (pairs["forecast"].astype(float) / pairs["cycles_more"] - 1).abs().dropna()


def verdict(pairs: pd.DataFrame) -> str:
    slowdown, error = pairs["slowdown"], forecast_errors(pairs)
    lines = [
        f"Of {len(pairs)} pairs, {(slowdown <= 1.01).mean():.1%} are at most 1% slower, {(slowdown > 1.1).sum()} are "
        f"over 10% slower, and the worst takes {slowdown.max():.3f} times as long. "
        f"With nothing excused, {(pairs['cycles_more'] <= 1.01 * pairs['cycles_less']).mean():.1%} are within 1%."
    ]
    if len(error):
        lines.append(
            f"The cost model is within 10% of the simulator for {(error <= 0.1).mean():.1%} of {len(error)} layers. "
            f"Its median error is {error.median():.1%}."
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", action="append", help="a machine to vary; by default kea1 and a wider one like it")
    parser.add_argument("--pairs", type=int, default=501)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--networks", nargs="*", default=NETWORKS, help="on each --base, or on kea1 and edge")
    parser.add_argument("--show", type=int, default=10, metavar="N", help="list the N worst pairs")
    parser.add_argument("--out", type=Path, help="write cliffs.csv and networks.csv here")
    arguments = parser.parse_args()

    pairs = pd.DataFrame(layer_pairs(arguments.pairs, arguments.seed, arguments.base or BASES))
    if len(pairs):
        print(f"{pairs.nlargest(arguments.show, 'slowdown').round(3).to_string(index=False)}\n\n{verdict(pairs)}")
    networks = pd.DataFrame(network_pairs(arguments.networks, arguments.base or ("kea1", "edge")))
    if len(networks):
        print(f"\nCycles with each resource doubled, over those without:\n{networks.to_string(index=False)}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        pairs.to_csv(arguments.out / "cliffs.csv", index=False)
        networks.to_csv(arguments.out / "networks.csv", index=False)


if __name__ == "__main__":
    main()
