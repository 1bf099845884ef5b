"""Language models on the RK3588, beside the rates that Rockchip publishes for its RKLLM runtime."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import archsim

DATA = Path(__file__).parent / "data" / "rkllm"
MACHINE = "rk3588_rkllm"
FITTED_ON = ("qwen2_0_5b", "chatglm3_6b")
KEYS = {"dram.clock": 2480e6, "npu.task_gap_ns": 46e3, "npu.efficiency": 0.4, "staging.call_out.top_gb_s": 7.5}
"""The fitted keys, and where a fit starts."""
QUANTITIES = ("first_token_ms", "tokens_per_second")


def compared(machine: str, models: Sequence[str], overrides: Mapping[str, object]) -> pd.DataFrame:
    """A step's time grows evenly with its context, so the step in the middle of the answer gives the mean rate."""
    rows = []
    for row in pd.read_csv(DATA / "llm.csv").to_dict("records"):
        if row["model"] not in models:
            continue
        path = DATA / "models" / f"{row['model']}.json"
        prefill, step = (
            archsim.run(machine, path, params={"precision": row["precision"], **phase}, overrides=overrides).seconds
            for phase in ({"prompt": row["prompt"]}, {"context": row["prompt"] + row["new_tokens"] // 2})
        )
        assert prefill
        assert step
        for quantity, simulated in zip(QUANTITIES, (1000 * prefill, 1 / step), strict=True):
            rows.append((row["model"], quantity, simulated, row[quantity], simulated / row[quantity] - 1))
    return pd.DataFrame(rows, columns=["model", "quantity", "simulated", "measured", "error"])


def fit(models: Sequence[str]) -> dict[str, float]:
    """Newton's method on the logarithms of the keys. The slopes change so little that the first serve throughout."""

    def keys(logs: np.ndarray) -> dict[str, float]:
        return {key: float(f"{start * np.exp(log):.4g}") for (key, start), log in zip(KEYS.items(), logs, strict=True)}

    def errors(logs: np.ndarray) -> np.ndarray:
        found = keys(logs)
        return compared(MACHINE, models, found | {"dram.clock": round(found["dram.clock"])})["error"].to_numpy()

    logs, step = np.zeros(len(KEYS)), -0.03
    now = errors(logs)
    slopes = np.column_stack([(errors(step * along) - now) / step for along in np.eye(len(KEYS))])
    for _ in range(6):
        if np.abs(now).max() < 0.002:
            break
        logs -= np.linalg.lstsq(slopes, now, rcond=None)[0]
        now = errors(logs)
    return keys(logs)


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    for axes, quantity in zip(figure.subplots(1, 2), QUANTITIES, strict=True):
        rows = table[table["quantity"] == quantity]
        places = np.arange(len(rows))
        axes.bar(places - 0.2, rows["measured"], 0.4, label="published", color="#999999")
        axes.bar(places + 0.2, rows["simulated"], 0.4, label="simulated", color="#0072B2")
        axes.set_xticks(places, rows["model"] + "\n" + rows["role"])
        axes.set_ylabel(quantity.replace("_", " "))
        axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write rkllm.csv and the plot here")
    parser.add_argument("--machine", default=MACHINE)
    parser.add_argument("--fit", action="store_true", help="also fit on each two models, and predict the third")
    arguments = parser.parse_args()

    models = pd.read_csv(DATA / "llm.csv")["model"].tolist()
    table = compared(arguments.machine, models, {})
    is_fitted = table["model"].isin(FITTED_ON) & (arguments.machine == MACHINE)
    table["role"] = np.where(is_fitted, "fitted", "predicted")
    shown = {"simulated": "{:.2f}".format, "error": "{:+.1%}".format}
    print(table.to_string(index=False, formatters=shown))
    for left_out in models if arguments.fit else ():
        found = fit([model for model in models if model != left_out])
        print(f"\nFitted without {left_out}: {found}")
        predicted = compared(MACHINE, [left_out], found | {"dram.clock": round(found["dram.clock"])})
        print(predicted.to_string(index=False, formatters=shown))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "rkllm.csv", index=False)
        plot(table).savefig(arguments.out / "rkllm.png", dpi=120)


if __name__ == "__main__":
    main()
