"""How CENT scales with context, devices and mapping: the program that computes, beside the paper's skeleton."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import archsim

PUBLISHED = Path(__file__).parent / "data" / "cent.csv"
QUANTITIES = {"token_ms": "latency, ms", "tokens_per_s": "tokens a second", "token_energy_mj": "energy, mJ a token"}
SHARES = {"pim": "#0072B2", "cxl": "#E69F00", "pnm": "#009E73", "host": "#999999"}
BASE = {"context": 1024, "devices": 8, "tensor": 0}
SWEEPS = {"context": (128, 512, 1024, 2048, 4096), "devices": (4, 8, 16, 32), "tensor": (0, 1, 2, 4, 8)}


def figures(machine: str, model: str, program: str, context: int, devices: int, tensor: int) -> dict[str, Any]:
    params = {"program": program, "context": context, "tensor": tensor or None}
    run = archsim.run(machine, model, overrides={"devices": devices}, params=params).to_dict()
    values = 1000 * run["seconds"], run["tokens_per_second"], 1000 * run["energy_joules"]
    shares = {cause: run["breakdown"][cause] / run["seconds"] for cause in SHARES}
    return dict(zip(QUANTITIES, values, strict=True)) | shares | {"link": run["details"].get("link_saturation")}


def beside_published(machine: str) -> pd.DataFrame:
    rows = []
    for row in pd.read_csv(PUBLISHED).to_dict("records"):
        model, tensor = row["model"].lower().replace("-", "_"), row["tensor_devices"] * (row["mapping"] == "tensor")
        found = figures(machine, model, "paper", row["sequence_length"], row["devices"], tensor)
        case = f"{model} {f'tensor={tensor}' if tensor else 'pipeline'} context={row['sequence_length']}"
        rows += [[case, quantity, found[quantity], row[quantity], "reproduction"] for quantity in QUANTITIES]
    return pd.DataFrame(rows, columns=["case", "quantity", "simulated", "measured", "role"])


def sweep(machine: str, model: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"varied": key, "value": value, "program": program} | figures(machine, model, program, **BASE | {key: value})
        for key, values in SWEEPS.items()
        for value in values
        for program in ("executable", "paper")
    )


def plot(table: pd.DataFrame, model: str) -> Figure:
    figure = Figure(figsize=(13, 12), layout="constrained")
    figure.suptitle(
        f"{Path(model).name} on CENT; unless varied, context 1,024 on 8 devices as a pipeline", parse_math=False
    )
    panels = figure.subplots(len(QUANTITIES) + 2, len(SWEEPS), sharex="col")
    for (*lines, shares, link), key in zip(panels.T, SWEEPS, strict=True):
        labels = [str(value or "pipeline") for value in SWEEPS[key]]
        own, paper = (table[(table["varied"] == key) & (table["program"] == name)] for name in ("executable", "paper"))
        for axes, (quantity, title) in zip(lines, QUANTITIES.items(), strict=True):
            axes.plot(labels, own[quantity], "o-", color="#0072B2", label="the program that computes")
            axes.plot(labels, paper[quantity], "s--", color="#D55E00", label="the paper's skeleton")
            axes.set(ylabel=title, ylim=(0, 1.1 * max(own[quantity].max(), paper[quantity].max())))
        below = own["pim"] * 0
        for cause, colour in SHARES.items():
            shares.bar(labels, 100 * own[cause], bottom=below, color=colour, label=cause.upper())
            below = below + 100 * own[cause]
        shares.set(ylabel="share of the program's time, %")
        link.bar(labels, 100 * own["link"], color=SHARES["cxl"])
        link.set(ylabel="busiest link, % full", xlabel=key)
    panels[0, 0].legend(frameon=False, loc="lower right")
    panels[-2, -1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write cent_scaling.csv, cent_sweep.csv and the plot here")
    parser.add_argument("--machine", default="cent")
    parser.add_argument("--model", default="llama2_7b", help="for the sweeps")
    arguments = parser.parse_args()

    rows = beside_published(arguments.machine)
    print(rows.round(3).to_string(index=False))
    print(f"Largest difference from a published figure: {(rows['simulated'] / rows['measured'] - 1).abs().max():.5%}\n")
    table = sweep(arguments.machine, arguments.model)
    print(table.round(3).to_string(index=False))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        rows.to_csv(arguments.out / "cent_scaling.csv", index=False)
        table.to_csv(arguments.out / "cent_sweep.csv", index=False)
        plot(table, arguments.model).savefig(arguments.out / "cent_scaling.png", dpi=110)


if __name__ == "__main__":
    main()
