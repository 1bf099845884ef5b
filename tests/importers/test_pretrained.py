"""Hugging Face ids and folders of architectures that go through PyTorch."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import archsim
from archsim.api.models import load_model
from archsim.workloads.repeats import repeats
from reference import FULL, needs_full_data, slow
from torch_models import TOLERANCE, randomised, tiny

BF16, THROUGH_TORCH = {"precision": "bf16"}, {"importer": "torch"}
LABELS = [f"kind {number}" for number in range(10)]


def close(ours, exact):
    return np.linalg.norm(ours - exact.numpy()) < TOLERANCE * np.linalg.norm(exact)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """Its weights are in shards, and its processor swaps red and blue, which no `--param` could."""
    folder, (model, _) = tmp_path_factory.mktemp("classifier"), tiny("resnet")
    model.config.id2label = dict(enumerate(LABELS))
    model.save_pretrained(folder, max_shard_size="10KB")
    processor = hf.MobileViTImageProcessorPil(size={"shortest_edge": 40}, crop_size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, [256, 128, 32], (50, 70, 3), np.uint8))
    photo.save(folder / "photo.png")
    with torch.no_grad():
        return SimpleNamespace(folder=folder, logits=model(**processor(photo, return_tensors="pt")).logits)


@pytest.fixture
def hub(classifier, monkeypatch):
    """Serves the classifier as some/model, and lists the files that are asked for."""
    asked = []

    def download(model, name):
        asked.append(name)
        if model == "some/model" and (classifier.folder / name).exists():
            return str(classifier.folder / name)
        error = OSError("not found")
        error.response = SimpleNamespace(status_code=404)
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked


def test_a_photo_gets_the_models_own_preprocessing_and_labels(classifier, hub, cli):
    photo, best = classifier.folder / "photo.png", classifier.logits.argmax().item()

    status, text, _ = cli(
        "run", "edge", "some/model", "--input", photo, "--param", "precision=bf16", "--output", "y.npy"
    )

    assert status == 0
    assert f"top       kind {best} ({best}); " in text
    assert close(np.load("y.npy"), classifier.logits)


def test_timing_downloads_no_weights_and_takes_as_many_cycles(classifier, hub):
    timed = archsim.run("edge", "some/model")

    assert hub == ["config.json", "preprocessor_config.json"]
    assert timed.cycles == archsim.run("edge", classifier.folder, values=True).cycles


def test_an_unknown_id_is_refused_and_a_mistyped_path_is_not_sent_to_the_hub(hub, cli):
    Path("models").mkdir()

    assert "no such file or built-in" in cli("run", "edge", "models/resnet")[2]
    assert hub == []
    assert "no open model of this name" in cli("run", "edge", "some/other")[2]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "code of its own, which archsim never runs"),
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "architectures names Own"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({}, "weights as pickles"),
    ],
)
def test_neither_code_nor_pickles_of_a_folder_are_used(classifier, cli, changes, words):
    config = json.loads((classifier.folder / "config.json").read_text())
    Path("config.json").write_text(json.dumps(config | changes))
    Path("own.py").write_text(f"open({str(Path('marker').resolve())!r}, 'w')")
    Path("pytorch_model.bin").write_bytes(b"not to be read")

    status, _, message = cli("run", "edge", ".", *([] if changes else ["--verify"]))

    assert (status, words in message, Path("marker").exists()) == (2, True, False), message


SIZES = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
DECODERS = [
    ("starcoder2", {"num_key_value_heads": 2, "sliding_window": 4}),
    pytest.param("gpt_neox", {}, marks=slow),
    pytest.param("mamba", {"state_size": 4}, marks=slow),
]


@pytest.mark.parametrize(("kind", "settings"), DECODERS)
def test_a_prefill_gives_the_cache_that_a_decode_step_takes(kind, settings, tmp_path):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SIZES, **settings, bos_token_id=1, eos_token_id=2)
    model, tokens = randomised(hf.AutoModelForCausalLM.from_config(config)), torch.randint(3, 96, (2, 7))
    model.save_pretrained(tmp_path)

    cache = archsim.run("edge", tmp_path, inputs=tokens[:, :6], params=BF16 | {"batch": 2, "prompt": 6}).outputs
    prefill_logits, cache["token"] = cache.pop("logits"), tokens[:, 6]
    step = archsim.run("edge", tmp_path, inputs=cache, params=BF16 | {"batch": 2, "context": 7})

    with torch.no_grad():
        exact = model(tokens).logits
    assert close(prefill_logits, exact[:, 5])
    assert close(step.outputs["logits"], exact[:, 6])
    assert step.to_dict()["tokens_per_second"] == (None if kind == "mamba" else pytest.approx(2 / step.seconds))


@pytest.mark.parametrize("phase", [{"context": 128}, pytest.param({"prompt": 64}, marks=slow)])
def test_an_imported_llama_takes_the_cycles_of_the_built_in(phase, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 8, "num_key_value_heads": 2}
    hf.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=512).save_pretrained(tmp_path)

    own, imported = (archsim.run("edge", tmp_path, params=phase | way) for way in ({}, THROUGH_TORCH))

    assert "model.layers.0.self_attn.q_proj" in list(imported.layers.name)
    assert imported.cycles == pytest.approx(own.cycles, rel=0.05)
    assert imported.to_dict()["memory"]["kv_bytes"] == own.to_dict()["memory"]["kv_bytes"]


@pytest.mark.parametrize("phase", [{"prompt": 4}, pytest.param({"context": 4}, marks=slow)])
def test_the_blocks_of_an_imported_model_are_found_alike(phase, tmp_path):
    hf.LlamaConfig(**SIZES | {"num_hidden_layers": 4}, num_key_value_heads=2).save_pretrained(tmp_path)

    graph = load_model(tmp_path, phase | THROUGH_TORCH, needs_values=False).graph

    assert [each.count for each in repeats(graph)] == [4]


def test_a_size_that_the_model_has_no_use_for_is_refused(classifier):
    with pytest.raises(archsim.InputError, match=r"--param context: .* has no input that this sizes"):
        archsim.run("edge", classifier.folder, params={"context": 8})


@slow
@needs_full_data
def test_resnet_50_from_the_hub_names_a_cat():
    result = archsim.run("edge", "microsoft/resnet-50", inputs=FULL / "models/photos/cat.jpg")

    assert "cat" in result.to_dict()["top_labels"][0][0]
