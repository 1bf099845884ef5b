"""Prefills and lone blocks of the Llama family. The expected values are transformers'."""

import numpy as np
import pytest

import archsim
from archsim.api.models import load_model
from archsim.workloads.graph import macs
from archsim.workloads.interpreter import evaluate, every_value
from huggingface_models import CONFIGS, FOLDER, TOKENS, save_model
from models import built

EXPECTED = dict(np.load(FOLDER / "expected.npz"))
DECODERS = [name for name in CONFIGS if "bert" not in name]


def graph_of(name, folder, **params):
    save_model(folder, CONFIGS[name])
    return load_model(folder, params).graph


@pytest.mark.parametrize("name", DECODERS)
def test_a_prefill_gives_the_logits_and_the_cache_of_transformers(name, tmp_path):
    graph = graph_of(name, tmp_path, prompt=len(TOKENS), batch=2)
    following = graph_of(name, tmp_path, context=len(TOKENS) + 1, batch=2)

    outputs = evaluate(graph, {"tokens": np.int32([TOKENS[::-1], TOKENS])})

    np.testing.assert_allclose(outputs.pop("logits")[1:], EXPECTED[f"{name}/logits"], atol=5e-5)
    assert {key: value.shape for key, value in outputs.items()} == {
        key: following.tensors[key].shape for key in following.state
    }
    for key, value in outputs.items():
        _, layer, part = key.split(".")
        by_token = value[1:].swapaxes(1, 2) if part == "keys" else value[1:]
        np.testing.assert_allclose(by_token, EXPECTED[f"{name}/{part}"][int(layer), :, -by_token.shape[1] :], atol=5e-5)


@pytest.mark.parametrize("name", ["tied", "layer_types"])
def test_a_decode_step_continues_a_prefill(name, tmp_path):
    cache = evaluate(graph_of(name, tmp_path, prompt=len(TOKENS) - 1), {"tokens": np.int32([TOKENS[:-1]])})

    outputs = evaluate(graph_of(name, tmp_path, context=len(TOKENS)), cache | {"token": np.int32(TOKENS[-1:])})

    np.testing.assert_allclose(outputs["logits"], EXPECTED[f"{name}/logits"], atol=5e-5)


def test_each_query_head_attends_with_its_own_groups_keys(tmp_path):
    config = CONFIGS["tied"] | {"num_attention_heads": 6, "num_key_value_heads": 2}
    save_model(tmp_path, config)
    tokens = np.int32([TOKENS, TOKENS[::-1]])
    whole, start, step = (
        load_model(tmp_path, {"batch": 2} | params).graph for params in ({"prompt": 7}, {"prompt": 6}, {"context": 7})
    )

    stepped = evaluate(step, evaluate(start, {"tokens": tokens[:, :-1]}) | {"token": tokens[:, -1]})

    np.testing.assert_allclose(evaluate(whole, {"tokens": tokens})["logits"], stepped["logits"], atol=5e-5)


def test_a_lone_block_is_the_models_first(tmp_path):
    whole = dict(every_value(graph_of("window", tmp_path, prompt=7), {"tokens": np.int32([TOKENS])}))
    embedded, expected = whole["embedding"], whole["layers.0"]

    start = evaluate(graph_of("window", tmp_path, prompt=6, part="block"), {"input": embedded[:, :-1]})
    step = evaluate(graph_of("window", tmp_path, context=7, part="block"), start | {"input": embedded[:, -1]})

    np.testing.assert_allclose(start["hidden_states"], expected[:, :-1], atol=5e-5)
    np.testing.assert_allclose(step["hidden_states"], expected[:, -1], atol=5e-5)


def test_a_prefill_has_the_macs_of_its_shapes_and_builds_nothing():
    graph = built("smollm2_135m", prompt=512)

    block = 512 * 576 * (2 * 576 + 2 * 192 + 3 * 1536) + 2 * 512 * 512 * 576
    assert sum(macs(graph, node) for node in graph.nodes) == 30 * block + 576 * 49_152
    assert not any("value" in vars(tensor) for tensor in graph.tensors.values())


def test_only_a_whole_prefill_has_a_prefill_rate_and_only_a_whole_step_a_token_rate(tmp_path):
    save_model(tmp_path, CONFIGS["window"])

    def rates(**params):
        result = archsim.run("kea1", tmp_path, params={"batch": 2} | params, verify=True)
        assert result.verified
        figures = [result.to_dict()[key] for key in ("prefill_tokens_per_second", "tokens_per_second")]
        return [rate and round(rate * result.seconds) for rate in figures]

    assert (rates(prompt=5), rates(context=5)) == ([10, None], [None, 2])
    assert rates(prompt=5, part="block") == rates(context=5, part="block") == [None, None]


@pytest.mark.parametrize("machine", ["cent", "xdna2", "rk3588"])
@pytest.mark.parametrize("params", [{"prompt": 2}, {"context": 2}])
def test_a_lone_block_has_the_same_work_on_every_machine_and_finishes_no_token(machine, params):
    found = archsim.run(machine, "smollm2_135m", params=params | {"part": "block"}).to_dict()

    of_a_token = 576 * (2 * 576 + 2 * 192 + 3 * 1536) + 2 * 2 * 576
    assert sum(layer["macs"] for layer in found["layers"]) == params.get("prompt", 1) * of_a_token
    assert found["tokens_per_second"] is found["prefill_tokens_per_second"] is None


def test_a_prompt_and_a_context_are_not_given_together():
    with pytest.raises(archsim.InputError, match=r"prompt.*context"):
        archsim.run("kea1", "smollm2_135m", params={"prompt": 8, "context": 128})
