"""A Llama through PyTorch against archsim's own: the cycles of each, and what it costs to import a model of 1B."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import archsim

SMALL = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 2, "vocab_size": 1000}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 2}
LARGE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128_256}
LARGE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
"""The shape of Llama 3.2 1B."""
CASES: list[tuple[str, dict[str, object]]] = [
    ("small", {"context": 128}),
    ("small", {"context": 1024, "batch": 2}),
    ("small", {"prompt": 64}),
    ("small", {"prompt": 64, "precision": "bf16"}),
    ("1B", {"context": 128}),
    ("1B", {"prompt": 128}),
]
_CHILD = """
import json, resource, sys, archsim
cycles = archsim.run("edge", sys.argv[1], params=json.loads(sys.argv[2])).cycles
print(cycles, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(config: Path, params: dict[str, object]) -> dict[str, object]:
    """The import runs in a process of its own, so that its time and memory include loading PyTorch."""
    own, before = archsim.run("edge", config, params=params).cycles, _children_seconds()
    command = [sys.executable, "-c", _CHILD, str(config), json.dumps(params | {"importer": "torch"})]
    cycles, kibibytes = map(int, subprocess.run(command, check=True, capture_output=True).stdout.split())
    assert own
    return {
        "model": config.stem,
        "params": " ".join(f"{key}={value}" for key, value in params.items()),
        "built_in_cycles": own,
        "imported_cycles": cycles,
        "ratio": round(cycles / own, 3),
        "cpu_seconds": round(_children_seconds() - before, 1),
        "peak_mib": kibibytes // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write importing.csv here")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        for name, sizes in (("small", SMALL), ("1B", LARGE)):
            Path(folder, f"{name}.json").write_text(json.dumps({"model_type": "llama", **sizes}))
        table = pd.DataFrame([measure(Path(folder, f"{name}.json"), params) for name, params in CASES])
    print(table.to_string(index=False))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "importing.csv", index=False)


if __name__ == "__main__":
    main()
