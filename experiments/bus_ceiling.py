"""Does another engine help on the RK3588? Sweeps engines and cores, and prints simulated beside measured."""

import argparse
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim

MEASUREMENTS = Path(__file__).parent / "data" / "rk3588.csv"
COLOURS = {"cpu": "#0072B2", "npu": "#E69F00", "gpu": "#009E73"}
MIXES = [
    "npu",
    "mali",
    *(f"{task}{cores}{others}" for task, others in product(("stream", "gemv"), ("", "_npu")) for cores in (1, 2, 3)),
    "gemv3_npu_mali",
    "gemv3_npu_malicompute",
]


def sweep_engines(machine: str) -> pd.DataFrame:
    rows = {}
    for mix in MIXES:
        run = archsim.run(machine, mix)
        result = run.to_dict()
        rates = {job["engine"]: job["weight_bytes_per_second"] / 1e9 for job in result["engines"]}
        rows[mix] = dict.fromkeys(COLOURS, 0.0) | rates | {"dmc": 100 * result["dmc_load"]}
        rows[mix]["peak"] = run.machine.roofs.dram_bytes_per_cycle * run.machine.clock / 1e9
    return pd.DataFrame(rows).T


def plot_engines(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 7), layout="constrained")
    bandwidth, load = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    below, peak = pd.Series(0.0, table.index), table["peak"].iloc[0]
    for engine, colour in COLOURS.items():
        bandwidth.bar(table.index, table[engine], bottom=below, color=colour, label=engine.upper())
        below = below + table[engine]
    bandwidth.axhline(peak, color="black", label=f"peak, {peak:.1f} GB/s")
    bandwidth.axhline(
        below.max(), color="#D55E00", linestyle="--", label=f"ceiling that emerges, {below.max():.1f} GB/s"
    )
    bandwidth.set(ylabel="weights consumed, GB/s", title="Engines on one DRAM bus")
    bandwidth.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    load.bar_label(load.bar(table.index, table["dmc"], color="#999999"), fmt="%.0f")
    load.set(ylabel="DMC load, %", ylim=(0, 105))
    load.set_xticks(range(len(table)), table.index, rotation=40, ha="right")
    return figure


def sweep_split(machine: str, model: str, clocks: list[str], shares: list[float]) -> pd.DataFrame:
    """Tokens a second, by the NPU's share of each product and by DRAM clock."""

    def tokens(clock: str, share: float) -> float:
        overrides, params = {"dram.clock": clock} if clock else {}, {"engine": "split", "npu_share": share}
        return archsim.run(machine, model, overrides=overrides, params=params).to_dict()["tokens_per_second"]

    columns = {clock or "tokens a second": [tokens(clock, share) for share in shares] for clock in clocks}
    return pd.DataFrame(columns, pd.Index(shares, name="npu_share"))


def plot_split(table: pd.DataFrame, model: str) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="the NPU's share of each product", ylabel="tokens a second")
    axes.set_title(f"Decode of {Path(model).name}, split between CPU and NPU", parse_math=False)
    for clock in table:
        axes.plot(table.index, table[clock], marker="o", label=clock)
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write bus_ceiling.csv and the plots here")
    parser.add_argument("--machine", default="rk3588")
    parser.add_argument("--split", action="store_true", help="also sweep the CPU/NPU split of a decode step")
    parser.add_argument(
        "--dram-clock", nargs="+", metavar="CLOCK", help="sweep the split at each, such as 1560MHz 2112MHz"
    )
    parser.add_argument("--model", default="llama2_7b", help="for the split: a built-in or a config.json")
    arguments = parser.parse_args()

    rows = pd.DataFrame(archsim.fit(arguments.machine, MEASUREMENTS)["rows"])
    rows["within"] = (rows["simulated"] - rows["measured"]).abs() <= rows["tolerance"]
    rows = rows[["case", "quantity", "simulated", "measured", "role", "unit", "tolerance", "within"]].round(3)
    for role, part in rows.groupby("role"):
        print(f"{role}: {part['within'].sum()} of {len(part)} within tolerance")
        print(part.drop(columns="role").to_string(index=False), end="\n\n")
    engines = sweep_engines(arguments.machine)
    print("GB/s of weights, and DMC load in %", engines.drop(columns="peak").round(2).to_string(), sep="\n")
    figures = {"bus_ceiling": plot_engines(engines)}
    if arguments.split or arguments.dram_clock:
        split = sweep_split(
            arguments.machine, arguments.model, arguments.dram_clock or [""], [step / 10 for step in range(11)]
        )
        print(f"\nDecode, scaled up from shorter simulations\n{split.round(2).to_string()}")
        for clock in split:
            share, rate = split[clock].idxmax(), split[clock].max()
            print(f"best split ({clock}): {share:.0%} on the NPU, {rate:.2f} tokens a second")
        figures["split"] = plot_split(split, arguments.model)
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        rows.to_csv(arguments.out / "bus_ceiling.csv", index=False)
        for name, figure in figures.items():
            figure.savefig(arguments.out / f"{name}.png", dpi=120)


if __name__ == "__main__":
    main()
