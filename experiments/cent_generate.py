"""A real model continues a prompt on the simulated CENT, in BF16, one compiled decode step at a time."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from tokenizers import Tokenizer

import archsim

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    files = [hf_hub_download(model, name) for name in ("config.json", "tokenizer.json", "model.safetensors")]
    return Path(files[0]).parent


def load_tokenizer(folder: Path) -> Any:
    """From version 1 of tokenizers, one is compiled before use. transformers still asks for an earlier version."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def decode(folder: Path, prompt: Sequence[int], machine: str = "cent") -> Iterator[tuple[int, dict[str, Any]]]:
    """The machine's next token and its result, at each position. After the prompt it is fed its own tokens."""
    tokens, position, cache = list(prompt), 0, dict[str, np.ndarray]()
    while True:
        inputs = {"token": np.array([tokens[position]], np.int32), **cache}
        result = archsim.run(machine, folder, params={"context": (position := position + 1)}, inputs=inputs)
        for name, new in result.outputs.items():
            if name != "logits":
                key = name.removesuffix(".new")
                cache[key] = (
                    np.concatenate([cache[key], new], 2 if key.endswith("keys") else 1) if key in cache else new
                )
        chosen = int(result.outputs["logits"].argmax())
        tokens += [chosen] * (position == len(tokens))
        yield chosen, result.to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write cent_generate.csv and the plot here")
    parser.add_argument("--machine", default="cent")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face id or folder of the Llama family")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=12, help="how many to add; each takes a few seconds")
    arguments = parser.parse_args()

    folder = download(arguments.model)
    tokenizer = load_tokenizer(folder)
    prompt, rows = tokenizer.encode(arguments.prompt).ids, list[dict[str, Any]]()
    if not prompt or arguments.tokens < 1:
        parser.error("give a prompt, and ask for at least one token")
    ends = np.ravel(json.loads((folder / "config.json").read_text()).get("eos_token_id", []))
    print(arguments.prompt, end="", flush=True)
    for context, (token, result) in enumerate(decode(folder, prompt, arguments.machine), 1):
        if context >= len(prompt):
            print(tokenizer.decode([token]), end="", flush=True)
            figures = {key: result[key] for key in ("seconds", "tokens_per_second", "requests_in_flight")}
            rows.append({"context": context, "token": token, **figures})
            if len(rows) == arguments.tokens or token in ends:
                break
    table = pd.DataFrame(rows)
    alone, together = 1 / table["seconds"].mean(), table["tokens_per_second"].mean()
    print(f"\n\n{table.to_string(index=False)}\n\nSimulated: {alone:,.0f} tokens a second for one request,", end=" ")
    print(f"and {together:,.0f} with {rows[0]['requests_in_flight']} in flight.")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "cent_generate.csv", index=False)
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="context", ylabel="microseconds", title="Simulated time of each token")
        axes.bar(table["context"], 1e6 * table["seconds"], color="#0072B2")
        figure.savefig(arguments.out / "cent_generate.png", dpi=120)


if __name__ == "__main__":
    main()
