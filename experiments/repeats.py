"""Long models, timed from a sample of their blocks and loops, and then with --unroll. They should agree within 1%."""

import argparse
import json
import re
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import archsim

MOST_ERROR = 0.01
_ONE_BILLION = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
CONFIGS = {
    "llama_8_blocks": {"model_type": "llama", "num_hidden_layers": 8, "vocab_size": 8000, **_ONE_BILLION},
    "llama_22_blocks": {"model_type": "llama", "num_hidden_layers": 22, "vocab_size": 32_000, **_ONE_BILLION},
}


class Case(NamedTuple):
    machine: str
    workload: str
    params: Mapping[str, object] = {}
    overrides: Mapping[str, object] = {}


CASES = [
    Case("tpu_v6e", "llama3_8b"),
    Case("tpu_v6e", "llama3_8b", {"prompt": 2048}),
    Case("tpu_v6e", "smollm2_135m", {"prompt": 512}),
    Case("tpu_v6e", "bert_base", {"batch": 8}),
    Case("tpu_v4", "llama_22_blocks", {"batch": 4}),
    Case("tpu_v4", "llama_22_blocks", {"prompt": 256}),
    Case("edge", "smollm2_135m", {"prompt": 512}),
    Case("edge", "llama_8_blocks", {"precision": "w4a16"}),
    Case("edge", "bert_base", {"context": 384}),
    Case("edge", "llama_8_blocks", {"batch": 2}, {"cores": 2}),
    Case("kea1", "llama_8_blocks"),
    Case("kea1", "llama_8_blocks", {}, {"dram.model": "lpddr4", "dispatch.launch_us": 20}),
    Case("edge", "gemm", {"m": 16_384, "k": 4096, "n": 4096}),
    Case("edge", "mlp", {"tokens": 32_768, "hidden": 512, "intermediate": 2048}),
    Case("edge", "conv", {"batch": 256}),
    Case("tpu_v6e", "attention", {"batch": 32, "heads": 16, "q_len": 2048}),
]


def measure(case: Case, folder: Path) -> dict[str, object]:
    workload = folder / f"{case.workload}.json" if case.workload in CONFIGS else case.workload
    results, seconds = [], []
    for unroll in (False, True):
        began = time.process_time()
        result = archsim.run(case.machine, workload, params=case.params, overrides=case.overrides, unroll=unroll)
        results.append(result.to_dict())
        seconds.append(round(time.process_time() - began, 1))
    sampled, whole = results

    def error(*keys: str) -> float | None:
        if not whole[keys[0]]:
            return None
        return float(round(sum(sampled[key] for key in keys) / sum(whole[key] for key in keys) - 1, 5))

    blocks = re.search(r"(\d+ of) the (\d+) identical blocks", " ".join(sampled["notes"]))
    settings = (f"{key}={value}" for key, value in {**case.params, **case.overrides}.items())
    return {
        "case": " ".join([case.machine, case.workload, *settings]),
        "blocks": " ".join(blocks.groups()) if blocks else "all",
        "loops": sum(map(int, re.findall(r"(\d+) long tile loop", " ".join(sampled["notes"])))),
        "cycles": sampled["cycles"],
        "cycles_error": error("cycles"),
        "bytes_error": error("dram_read_bytes", "dram_write_bytes"),
        "energy_error": error("energy_joules"),
        "instructions_error": error("instructions"),
        "same_layers": [row["name"] for row in sampled["layers"]] == [row["name"] for row in whole["layers"]],
        "cpu_seconds": seconds[0],
        "unrolled_cpu_seconds": seconds[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write repeats.csv here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        for name, config in CONFIGS.items():
            Path(folder, f"{name}.json").write_text(json.dumps(config))
        table = pd.DataFrame([measure(case, Path(folder)) for case in CASES])
    print(table.to_string(index=False))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "repeats.csv", index=False)
    if table["cycles_error"].abs().max() > MOST_ERROR:
        sys.exit(f"A case differs from --unroll by over {MOST_ERROR:.0%}.")


if __name__ == "__main__":
    main()
