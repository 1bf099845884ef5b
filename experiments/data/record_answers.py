"""Writes answers.json: what transformers answers in float32, for accuracy.py. It needs torch and transformers."""

import argparse
import json
from pathlib import Path

import torch
import transformers
from PIL import Image

LANGUAGE_MODEL, IMAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/vit-base-patch16-224"
TOKENS = 8
"""Each text is cut to this length, so that all run as one batch."""
TEXTS = """\
The largest city in the south of France is called Marseille
When water is heated to one hundred degrees it boils
She opened the door and looked out at the garden
The first three letters of the alphabet are A, B and C
A triangle is a shape that has three sides
In the morning I like to drink a cup of tea
The children ran across the field to see the horses
To bake bread you need flour, water, salt and yeast
The moon travels around the earth once every month
He could not find his keys, so he walked to work
The days of the week are Monday, Tuesday and so on
An engineer who designs bridges must know how steel bends
def add(a, b): return a + b
The train left the station ten minutes after noon
Bees fly from flower to flower to collect nectar
If it rains tomorrow, we will have to stay inside
The doctor told him to rest for at least a week
Most of the surface of our planet is covered by water
Thank you very much for your letter of last week
A computer keeps its programs and data in its memory
The old man sat by the fire and told a story
One, two, three, four, five, six, seven
Leaves turn red and yellow when the weather gets cold
The meeting was moved to Friday because the room was taken
People in Brazil mostly speak a language called Portuguese
After the storm had passed, the sky was clear
The price of the ticket depends on how far you go
My sister plays the violin and my brother plays the piano
Light from the sun takes about eight minutes to arrive
The library is closed on Sundays and on public holidays
Once upon a time there was a little fox
The best way to learn a language is to speak it""".splitlines()


def next_tokens() -> list[dict[str, object]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    prompts = [tokenizer.encode(text)[:TOKENS] for text in TEXTS]
    logits = model(torch.tensor(prompts)).logits[:, -1]
    return [
        {"text": tokenizer.decode(prompt), "tokens": prompt, **_best(row)}
        for prompt, row in zip(prompts, logits, strict=True)
    ]


def classes(photos: Path) -> list[dict[str, object]]:
    processor = transformers.AutoImageProcessor.from_pretrained(IMAGE_MODEL)
    model = transformers.AutoModelForImageClassification.from_pretrained(IMAGE_MODEL, dtype=torch.float32)
    files = sorted(photos.glob("*.jpg"))
    logits = model(**processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")).logits
    return [{"photo": file.name, **_best(row)} for file, row in zip(files, logits, strict=True)]


def _best(logits: torch.Tensor) -> dict[str, object]:
    values, indices = logits.topk(5)
    return {"best": indices.tolist(), "logits": [round(value, 4) for value in values.tolist()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of .jpg files")
    with torch.no_grad():
        answers = {LANGUAGE_MODEL: next_tokens(), IMAGE_MODEL: classes(parser.parse_args().photos)}
    lists = (f'"{model}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]" for model, rows in answers.items())
    Path(__file__).with_name("answers.json").write_text("{\n" + ",\n".join(lists) + "\n}\n")


if __name__ == "__main__":
    main()
