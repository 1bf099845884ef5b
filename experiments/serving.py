"""Checks `archsim serve`: its waits against queueing theory, and its grid's error and cost on Llama 3 8B."""

import argparse
import gc
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import archsim

LOADS, SEEDS, REQUESTS = (0.3, 0.7), range(5), 20_000
LLAMA_CASES = (
    (512, 128, 32, 12),
    (2048, 256, 64, 3),
    (512, 128, 256, 30),
    ("16..2048", "16..512", 64, 5),
)
"""Prompt, answer, most requests in progress, and rate."""


def against_theory() -> Iterator[dict[str, object]]:
    """One request at a time, all alike, is an M/D/1 queue. Its service time comes from plain runs."""
    steps = ({"prompt": 16}, {"context": 17})
    service = sum(archsim.run("tpu_v6e", "smollm2_135m", params=params).seconds or 0 for params in steps)
    for seed in SEEDS:
        rates = [load / service for load in LOADS]
        served = archsim.serve(
            "tpu_v6e", "smollm2_135m", rate=rates, requests=REQUESTS, prompt=16, generate=2, max_batch=1, seed=seed
        )
        for load, wait in zip(LOADS, served.rates["wait_seconds_mean"], strict=True):
            theory = load * service / (2 * (1 - load))
            yield {
                "load": load,
                "seed": seed,
                "wait_seconds": wait,
                "theory_seconds": theory,
                "error": wait / theory - 1,
            }


def llama() -> Iterator[dict[str, object]]:
    for prompt, generate, batch, rate in LLAMA_CASES:
        start = time.process_time()
        found = archsim.serve(
            "tpu_v6e", "llama3_8b", rate=rate, prompt=prompt, generate=generate, max_batch=batch
        ).to_dict()
        error = found["interpolation_error"]
        yield {
            "prompt": prompt, "generate": generate, "max_batch": batch, "rate": rate, "load": found["load"],
            "programs": len(found["steps"]), "mean_error": error["mean"], "max_error": error["max"],
            "cpu_seconds": time.process_time() - start,
        }  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write serving.csv, serving_llama.csv and the plot here")
    out = parser.parse_args().out

    gc.set_threshold(1_000_000, 10, 10)  # as the command does
    waits = pd.DataFrame(against_theory())
    print(waits.to_string(index=False), end="\n\n", flush=True)
    costs = pd.DataFrame(llama())
    print(costs.round(3).to_string(index=False))
    if out:
        out.mkdir(parents=True, exist_ok=True)
        waits.to_csv(out / "serving.csv", index=False)
        costs.to_csv(out / "serving_llama.csv", index=False)
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(title="Mean wait against M/D/1, for each seed", xlabel="load", ylabel="error, %")
        axes.axhspan(-5, 5, color="#009E73", alpha=0.12)
        axes.scatter(waits["load"], 100 * waits["error"])
        figure.savefig(out / "serving.png", dpi=120)


if __name__ == "__main__":
    main()
