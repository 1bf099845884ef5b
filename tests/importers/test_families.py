"""Each family of language models, against transformers."""

from contextlib import suppress

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.interpreter import evaluate
from huggingface_models import ODD_VALUES, PUBLISHED, write_config
from language_models import FAMILIES, TOKENS, VARIANTS, config_of, logits, made, next_step, saved
from reference import slow

KEYS = sorted({key for config in (FAMILIES | VARIANTS).values() for key in config} | {"rope_parameters", "layer_types"})
PROMPT, NEWEST = TOKENS[:, :-1], TOKENS[:, -1]
PREFILL, STEP = {"batch": 2, "prompt": PROMPT.shape[1]}, {"batch": 2, "context": TOKENS.shape[1]}


def in_float(folder):
    """The logits of a prefill, and of the decode step that goes on from its cache."""
    first = evaluate(load_model(folder, PREFILL).graph, {"tokens": PROMPT})
    return first["logits"], evaluate(load_model(folder, STEP).graph, next_step(first, NEWEST))["logits"]


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
def test_the_float_model_is_that_of_transformers(name, tmp_path):
    """With the config as transformers 5 saves it, and then as 4 did."""
    model = saved(name, tmp_path)
    expected = logits(model, PROMPT), logits(model, TOKENS)

    np.testing.assert_allclose(in_float(tmp_path), expected, atol=5e-5)
    np.testing.assert_allclose(in_float(write_config(config_of(name), tmp_path)), expected, atol=5e-5)
    graph = load_model(tmp_path, STEP).graph
    assert graph.parameters == (model.model.language_model if "nested" in name else model).num_parameters()
    assert any("unused" in note for note in graph.notes) == ("nested" in name)


@pytest.mark.parametrize("name", FAMILIES)
def test_edge_gives_the_logits_of_transformers_in_bf16(name, tmp_path):
    """To 3% of the largest logit. transformers' own BF16 is up to 2.3% from its float32 on these models."""
    model, bf16 = saved(name, tmp_path), {"precision": "bf16"}

    first = archsim.run("edge", tmp_path, params=PREFILL | bf16, inputs={"tokens": PROMPT})
    second = archsim.run("edge", tmp_path, params=STEP | bf16, inputs=next_step(first.outputs, NEWEST))

    for result, tokens in ((first, PROMPT), (second, TOKENS)):
        expected = logits(model, tokens)
        np.testing.assert_allclose(result.outputs["logits"], expected, atol=0.03 * np.abs(expected).max())
        assert not result.to_dict()["host_ops"]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("mixtral", {"max_shard_size": "20KB"}),
        ("mixtral", {"save_original_format": False}),
        ("phi3", {"max_shard_size": "20KB"}),
    ],
)
def test_weights_may_be_sharded_stacked_and_in_bf16(name, how, tmp_path):
    model = saved(name, tmp_path).to(torch.bfloat16)
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, **how)

    np.testing.assert_allclose(in_float(tmp_path)[1], logits(model.float(), TOKENS), atol=0.002)


def test_a_plan_follows_the_routing_of_each_input_and_is_never_saved_with_one(tmp_path):
    model = saved("mixtral", tmp_path)
    plan = archsim.compile("edge", tmp_path, params={"prompt": 2, "precision": "bf16"})

    for tokens in TOKENS[:, None, :2]:
        result, expected = plan.run({"tokens": tokens}, verify=True), logits(model, tokens)
        assert result.verified
        np.testing.assert_allclose(result.outputs["logits"], expected, atol=0.03 * np.abs(expected).max())
        assert any("real routing of these inputs" in note for note in result.to_dict()["notes"])
    assert any("seeded routing (seed 0)" in note for note in plan.run().to_dict()["notes"])
    with pytest.raises(InputError, match="one routing"):
        plan.save(tmp_path / "plan.keaf")
    with pytest.raises(InputError, match="its experts"):
        archsim.quantize(tmp_path, tmp_path / "a.kgraph.json")


@pytest.mark.parametrize("path", sorted(PUBLISHED.glob("*.json")), ids=lambda path: path.stem)
def test_a_published_config_has_the_parameters_that_transformers_counts(path):
    with torch.device("meta"):
        model = made(path)
    text_model = model.model.language_model if "text_config" in path.read_text() else model

    assert load_model(path, {}).graph.parameters == text_model.num_parameters()


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"llama", "mistral", "qwen2"}))
def test_absent_keys_default_as_in_transformers(family, tmp_path):
    def described():
        graph = load_model(tmp_path, {"context": 1000}).graph
        rope = [tensor.value.tolist() for name, tensor in graph.tensors.items() if name.startswith("rope.")]
        return [node.operator for node in graph.nodes], [each.shape for each in graph.tensors.values()], rope

    write_config({"model_type": family}, tmp_path)
    by_default = described()
    transformers.AutoConfig.for_model(family).save_pretrained(tmp_path)

    assert by_default == described()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3_text", "use_bidirectional_attention", True),
        ("gemma3_text", "rope_parameters", {"rope_type": "linear", "factor": 2.0}),
        ("gemma3 nested", "quantization_config", {"bits": 4}),
        ("gemma3 nested", "text_config", 3),
        ("gemma2", "hidden_activation", "mish"),
        ("gemma2", "attn_logit_softcapping", -1.0),
        ("gemma", "sliding_window", 3),
        ("phi3", "partial_rotary_factor", 0.4),
        ("phi3", "lm_head_bias", True),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "n_head", 0),
        ("mixtral", "num_experts_per_tok", 5),
        ("mixtral", "num_local_experts", 0),
        ("mixtral", "hidden_act", "relu2"),
        ("qwen3", "num_experts", 4),
        ("qwen3_moe", "n_shared_experts", 1),
    ],
)
def test_what_is_not_built_is_refused_by_its_key(name, key, value, tmp_path):
    with pytest.raises(InputError, match=key):
        load_model(write_config(config_of(name) | {key: value}, tmp_path), STEP)


def test_gpt2_has_no_more_positions_than_its_table(tmp_path):
    with pytest.raises(InputError, match=r"context=10: .* has 9 positions"):
        load_model(write_config(config_of("gpt2"), tmp_path), {"context": 10})


@settings(max_examples=100)
@given(st.sampled_from(sorted(FAMILIES | VARIANTS)), st.sampled_from(KEYS), st.sampled_from(ODD_VALUES))
def test_any_value_of_any_key_is_read_or_refused(tmp_path, name, key, value):
    with suppress(InputError):
        graph = load_model(write_config(config_of(name) | {key: value}, tmp_path), STEP).graph
        assert all(np.isfinite(tensor.value).all() for tensor in graph.tensors.values() if tensor.is_constant)


@slow
@pytest.mark.parametrize("model_id", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_trained_weights_on_edge(model_id):
    """To 1% of the largest logit, which is two steps of BF16."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    tokens = np.int32(
        [transformers.AutoTokenizer.from_pretrained(model_id).encode("The capital of France is the city of")]
    )
    prompt, bf16 = tokens[:, :-1], {"precision": "bf16"}

    first = archsim.run("edge", model_id, params={"prompt": prompt.size} | bf16, inputs={"tokens": prompt})
    step = next_step(first.outputs, tokens[:, -1])
    second = archsim.run("edge", model_id, params={"context": tokens.size} | bf16, inputs=step)

    assert second.to_dict()["parameters"] == model.num_parameters()
    for result, expected in ((first, logits(model, prompt)), (second, logits(model, tokens))):
        np.testing.assert_allclose(result.outputs["logits"], expected, atol=0.01 * np.abs(expected).max())
        assert result.outputs["logits"].argmax() == expected.argmax()
