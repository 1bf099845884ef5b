"""Each key of a config is honoured, as transformers 5.27 computes it, or refused by name."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.workloads.interpreter import evaluate
from huggingface_models import (
    BERT,
    CONFIGS,
    FOLDER,
    LLAMA,
    MISTRAL,
    ODD_VALUES,
    QWEN2,
    TOKENS,
    save_model,
    write_config,
)

EXPECTED = dict(np.load(FOLDER / "expected.npz"))
CONTEXT = {"context": len(TOKENS)}


def last_step(name, shapes):
    """The last token, and as many of the tokens before it as each layer's cache takes."""
    inputs = {"token": np.int32(TOKENS[-1:])}
    for layer, (keys, values) in enumerate(zip(EXPECTED[f"{name}/keys"], EXPECTED[f"{name}/values"], strict=True)):
        if f"layers.{layer}.keys" in shapes:
            kept = slice(-1 - shapes[f"layers.{layer}.keys"][2], -1)
            inputs |= {f"layers.{layer}.keys": keys[:, kept].swapaxes(1, 2), f"layers.{layer}.values": values[:, kept]}
    return inputs


@pytest.mark.parametrize("name", CONFIGS)
def test_values_equal_those_of_transformers(name, tmp_path):
    save_model(tmp_path, CONFIGS[name])
    graph = load_model(tmp_path, CONTEXT).graph
    shapes, result = {each: graph.tensors[each].shape for each in graph.inputs}, graph.outputs[0]

    outputs = evaluate(graph, {"tokens": np.int32([TOKENS])} if "tokens" in shapes else last_step(name, shapes))

    np.testing.assert_allclose(outputs[result], EXPECTED[f"{name}/{result}"], atol=5e-5)
    assert not [note for note in graph.notes if "unused" in note]


@pytest.mark.parametrize(
    "name", ["window", "window of one", "dynamic", "yarn", "hidden_act", "attention_bias", "mlp_bias", "layer_types"]
)
def test_cent_honours_each_key(name, tmp_path):
    save_model(tmp_path, CONFIGS[name])
    plan = archsim.compile("cent", tmp_path, params=CONTEXT | {"tensor": 1}, overrides={"devices": 1})

    result = plan.run(last_step(name, {key: shape for key, (shape, _) in plan.inputs.items()}))

    expected = EXPECTED[f"{name}/logits"]
    np.testing.assert_allclose(result.outputs["logits"], expected, atol=0.03 * np.abs(expected).max())


@pytest.mark.parametrize("machine", ["kea1", "xdna2", "cent"])
def test_a_window_costs_what_a_context_of_its_length_does(machine, tmp_path):
    path = write_config(MISTRAL | {"sliding_window": 5, "num_hidden_layers": 1}, tmp_path)

    long, short = (archsim.run(machine, path, params={"context": context}).cycles for context in (400, 5))

    assert long == short


def test_xdna2_times_a_relu_as_any_activation(tmp_path):
    relu, silu = (
        archsim.run("xdna2", write_config(LLAMA | {"hidden_act": name}, tmp_path)) for name in ("relu", "silu")
    )

    assert relu.cycles == silu.cycles


@pytest.mark.parametrize("config", [MISTRAL, LLAMA | {"model_type": None, "architectures": ["MistralForCausalLM"]}])
def test_a_mistral_has_a_window_unless_it_is_null(config, tmp_path):
    def cached(config):
        return load_model(write_config(config, tmp_path), {"context": 5000}).graph.tensors["layers.0.keys"].shape[2]

    assert (cached(config), cached(config | {"sliding_window": None})) == (4095, 4999)


REFUSED = [
    (LLAMA, "num_local_experts", 8),
    (LLAMA, "quantization_config", {"quant_method": "gptq", "bits": 4}),
    (LLAMA, "auto_map", {"AutoModel": "mine.Model"}),
    (LLAMA, "final_logit_softcapping", 30.0),
    (LLAMA, "architectures", ["BertModel"]),
    (LLAMA | {"model_type": None}, "type_vocab_size", 2),
    (LLAMA, "hidden_act", "mish"),
    (LLAMA, "head_dim", 7),
    (LLAMA, "is_causal", False),
    (LLAMA, "rope_interleaved", True),
    (LLAMA, "partial_rotary_factor", 0.5),
    (LLAMA, "sliding_window", 3),
    (LLAMA, "rope_scaling", {"type": "linear"}),
    (LLAMA, "rope_scaling", {"type": "mrope", "mrope_section": [1, 1, 2]}),
    (LLAMA, "rope_parameters", {"partial_rotary_factor": 0.5}),
    (LLAMA, "rope_parameters", {"rope_type": "longrope", "short_factor": [1], "long_factor": [1]}),
    (MISTRAL, "sliding_window", 0),
    (MISTRAL, "layer_types", ["full_attention"]),
    (MISTRAL, "layer_types", ["linear_attention"] * 2),
    (QWEN2, "layer_types", ["sliding_attention"] * 2),
    (BERT, "position_embedding_type", "relative_key"),
    (BERT, "add_cross_attention", True),
    (BERT, "pruned_heads", {"0": [1]}),
]


@pytest.mark.parametrize(("config", "key", "value"), REFUSED)
def test_what_is_not_built_is_refused_by_its_key(config, key, value, tmp_path):
    with pytest.raises(InputError, match=rf"config\.json: .*{key}"):
        load_model(write_config(config | {key: value}, tmp_path), CONTEXT)


@pytest.mark.parametrize(
    ("config", "idle"),
    [
        (LLAMA, {"_name_or_path": "a", "torch_dtype": "bfloat16", "pretraining_tp": 2, "rope_scaling": None}),
        (LLAMA, {"is_llama_config": True, "rope_interleaved": False, "transformers.js_config": {}, "top_p": 0.9}),
        (QWEN2, {"dtype": "float32", "use_mrope": False, "eos_token_id": [1, 2], "attention_dropout": 0.1}),
        (BERT, {"directionality": "bidi", "pooler_fc_size": 8, "gradient_checkpointing": False, "id2label": {}}),
    ],
)
def test_keys_that_change_nothing_are_accepted(config, idle, tmp_path):
    plain, with_idle = (
        archsim.estimate("kea1", write_config(each, tmp_path), params=CONTEXT) for each in (config, config | idle)
    )

    assert with_idle == plain


@pytest.mark.parametrize("machine", ["kea1", "xdna2", "rk3588"])
def test_what_is_left_out_is_noted(machine, tmp_path):
    config = BERT | {"architectures": ["BertForMaskedLM"], "rope_theta": 5.0}
    others = {"cls.predictions.bias": np.zeros(20, np.float32), "embeddings.position_ids": np.arange(9)}
    save_model(tmp_path, config, **others)

    assert set(archsim.run(machine, tmp_path, params=CONTEXT).to_dict()["notes"]) >= {
        "these tensors of the checkpoint are unused: cls.predictions.bias",
        "these keys of the config have no effect on a bert: rope_theta",
        "the encoder runs without the head of BertForMaskedLM",
    }


def test_the_config_and_not_the_checkpoint_says_which_biases_there_are(tmp_path):
    save_model(tmp_path, LLAMA | {"mlp_bias": True})

    (note,) = load_model(write_config(LLAMA, tmp_path), CONTEXT).graph.notes

    assert "unused: model.layers.0.mlp.down_proj.bias" in note
    with pytest.raises(InputError, match=r"has no tensor layers\.0\.self_attn\.q_proj\.bias"):
        load_model(write_config(LLAMA | {"attention_bias": True}, tmp_path), CONTEXT)


KEYS = sorted({key for config in CONFIGS.values() for key in config} | {key for _, key, _ in REFUSED})


@settings(max_examples=150)
@given(st.sampled_from(sorted(CONFIGS)), st.sampled_from(KEYS), st.sampled_from(ODD_VALUES))
def test_any_value_of_any_key_is_read_or_refused(tmp_path, name, key, value):
    try:
        graph = load_model(write_config(CONFIGS[name] | {key: value}, tmp_path), CONTEXT).graph
    except InputError:
        return
    assert all(np.isfinite(tensor.value).all() for tensor in graph.tensors.values() if tensor.name.startswith("rope."))
