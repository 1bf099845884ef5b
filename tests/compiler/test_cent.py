import json
import runpy
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import safetensors
from hypothesis import example, given, settings
from hypothesis import strategies as st

import archsim
from llama_reference import forward, last_step, random_model
from reference import ROOT, slow


def error(found, expected):
    return np.linalg.norm(found.ravel() - expected.ravel()) / np.linalg.norm(expected)


@settings(max_examples=25)
@given(
    width=st.integers(40, 300),
    hidden=st.integers(30, 700),
    heads=st.sampled_from([(1, 1), (4, 2), (9, 3), (6, 6), (8, 1)]),
    size=st.sampled_from([8, 24, 64, 80]),
    context=st.integers(1, 200),
    placing=st.sampled_from([(1, None), (2, None), (4, None), (2, 2), (4, 2), (4, 4), (3, 3)]),
    channels=st.sampled_from([2, 5, 32]),
    kind=st.sampled_from(["llama", "qwen2"]),
    small=st.booleans(),
)
@example(1100, 2500, (16, 16), 80, 1100, (2, None), 4, "llama", False)
@example(576, 1536, (9, 3), 64, 2100, (4, 4), 32, "llama", False)
def test_random_blocks_are_within_2_percent_of_float64(
    width, hidden, heads, size, context, placing, channels, kind, small
):
    sizes = {"hidden_size": width, "intermediate_size": hidden, "head_dim": size, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": heads[0], "num_key_value_heads": heads[1], "model_type": kind}
    machine = {"devices": placing[0], "device.channels": channels}
    if small:  # several rows for each vector, several groups of registers, and tiles in the Shared Buffer
        machine |= {"device.columns": 128, "device.registers": 2, "device.shared_buffer_slots": 110}
    tokens = np.random.default_rng(context).integers(50, size=context)
    with tempfile.TemporaryDirectory() as folder:
        logits, caches = forward(*random_model(Path(folder), **sizes), tokens)
        params, inputs = {"context": context, "tensor": placing[1]}, last_step(tokens, caches)

        result = archsim.run("cent", folder, overrides=machine, params=params, inputs=inputs, verify=True)

    assert result.verified
    assert error(result.outputs["logits"], logits[-1]) < 2 * 0.02  # two blocks lie before them
    # One block lies before these, and then a norm and a projection of their own.
    assert error(result.outputs["layers.1.keys.new"], caches[1][0][-1]) < 1.5 * 0.02
    assert error(result.outputs["layers.1.values.new"], caches[1][1][-1]) < 1.5 * 0.02


def test_verify_notices_a_wrong_program(tmp_path, monkeypatch):
    random_model(tmp_path, hidden_size=64, intermediate_size=64, num_attention_heads=2, num_key_value_heads=1)
    monkeypatch.setattr("archsim_compiler.cent.attention.sqrt", lambda size: 1)

    assert archsim.run("cent", tmp_path, verify=True).status == "mismatch"


@pytest.mark.parametrize(("model", "devices"), [("llama3_8b", 8), ("llama3_70b", 32), ("llama2_70b", 32)])
def test_large_models_compile_and_validate(model, devices):
    result = archsim.run("cent", model, overrides={"devices": devices}).to_dict()

    asked = sum(layer["macs"] for layer in result["layers"])
    assert asked <= result["macs"] < 1.01 * asked
    assert result["details"]["devices_used"] == (8 if devices == 8 else 27)  # 80 blocks, in threes of 10 channels


@pytest.mark.parametrize(
    ("model", "overrides", "params", "words"),
    [
        ("llama2_70b", {"devices": 9}, {}, "rows in each bank"),
        ("llama2_7b", {}, {"context": 40_000}, "slots of the Shared Buffer"),
        ("llama2_7b", {}, {"tensor": 3}, "must divide"),
        ("smollm2_135m", {}, {"program": "paper"}, "heads of 128"),
        ("resnet18", {}, {}, "only the decode step"),
    ],
)
def test_what_cannot_run_says_why(model, overrides, params, words):
    with pytest.raises(archsim.CompileError, match=words):
        archsim.run("cent", model, overrides=overrides, params=params)


@slow
def test_smollm2_chooses_the_tokens_of_a_float32_forward_pass():
    script = runpy.run_path(ROOT / "experiments" / "cent_generate.py")
    folder = script["download"](script["MODEL"])
    text = (
        "The river rises in the hills to the north of the town, and flows south through a wide valley until it "
        "reaches the sea. For many years it was the only way to bring goods to the people who lived there."
    )
    tokens = script["load_tokenizer"](folder).encode(text).ids[:32]
    weights = {
        name: (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
        for name, entry in safetensors.deserialize((folder / "model.safetensors").read_bytes())
    }
    expected = forward(json.loads((folder / "config.json").read_text()), weights, tokens, np.float32)[0].argmax(-1)

    chosen = [token for token, _ in islice(script["decode"](folder, tokens), 32)]

    print(f"{(chosen == expected).sum()} of 32 agree")
    assert (chosen == expected).mean() >= 0.9
