"""What each precision does to trained models: executed programs against transformers' answers in float32."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from huggingface_hub import snapshot_download
from matplotlib.figure import Figure
from PIL import Image

import archsim

LANGUAGE_MODEL, IMAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/vit-base-patch16-224"
ANSWERS = json.loads((Path(__file__).parent / "data" / "answers.json").read_text())
_SIDE = 224


def next_tokens(precision: str, machine: str = "edge") -> dict[str, Any]:
    """All the prompts run as one batch."""
    answers = ANSWERS[LANGUAGE_MODEL]
    tokens = np.array([answer["tokens"] for answer in answers], np.int32)
    params = {"precision": precision, "batch": tokens.shape[0], "prompt": tokens.shape[1]}
    result = archsim.run(machine, _download(LANGUAGE_MODEL), params=params, inputs=tokens)
    return {"model": LANGUAGE_MODEL, "precision": precision, **_agreement(result.outputs["logits"], answers)}


def classes(photos: Path, precision: str, machine: str = "edge") -> dict[str, Any]:
    answers = ANSWERS[IMAGE_MODEL]
    pixels = np.stack([_prepared(photos / answer["photo"]) for answer in answers])
    params = {"precision": precision, "batch": len(answers)}
    result = archsim.run(machine, _download(IMAGE_MODEL), params=params, inputs=pixels)
    return {"model": IMAGE_MODEL, "precision": precision, **_agreement(result.outputs["logits"], answers)}


def _download(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*config.json", "model.safetensors"]))


def _prepared(photo: Path) -> np.ndarray:
    """As the model's makers do: squeezed to a square, and from -1 to 1."""
    square = Image.open(photo).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(square, np.float32) / 127.5 - 1


def _agreement(logits: np.ndarray, answers: Sequence[dict[str, Any]]) -> dict[str, float]:
    best_five, chosen = np.array([answer["best"] for answer in answers]), logits.argmax(1)
    gaps = np.take_along_axis(logits, best_five, 1) - [answer["logits"] for answer in answers]
    return {
        "cases": len(answers),
        "same": int((chosen == best_five[:, 0]).sum()),
        "in_best_five": int((chosen[:, None] == best_five).sum()),
        "logit_error": float(np.abs(gaps).mean()) if logits.dtype.kind == "f" else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write accuracy.csv and the plot here")
    parser.add_argument("--machine", default="edge")
    parser.add_argument("--precisions", nargs="+", default=["bf16", "w8a16", "w4a16"])
    parser.add_argument("--photos", type=Path, help="the photos that data/answers.json names; then the ViT runs too")
    arguments = parser.parse_args()

    rows = [next_tokens(precision, arguments.machine) for precision in arguments.precisions]
    if arguments.photos:
        rows += [classes(arguments.photos, precision, arguments.machine) for precision in arguments.precisions]
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3f}".format))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "accuracy.csv", index=False)
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="% of cases with the float32 model's answer", xlim=(0, 100))
        labels = [f"{Path(row['model']).name}, {row['precision']}" for row in rows]
        axes.barh(labels, 100 * table["same"] / table["cases"], color="#0072B2")
        axes.invert_yaxis()
        figure.savefig(arguments.out / "accuracy.png", dpi=120)


if __name__ == "__main__":
    main()
