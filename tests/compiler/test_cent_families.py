"""CENT on every family of language models: prefill, decode and batches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from huggingface_models import write_config
from language_models import FAMILIES, TOKENS, config_of, logits, next_step, saved

PROMPT, NEWEST = TOKENS[:, :5], TOKENS[:, 5]
SMALL = {"device.channels": 2, "device.columns": 64, "device.registers": 2}
OTHERS = ("qwen3 biased", "phi3 partial", "gpt2 by layer")


@pytest.mark.parametrize("name", [*FAMILIES, *OTHERS])
def test_without_rounding_a_prefill_and_the_next_step_give_the_logits_of_transformers(name, tmp_path, monkeypatch):
    for module in ("isa.cent.state", "isa.cent.instructions"):
        monkeypatch.setattr(f"archsim.{module}.to_bf16", np.float32)
    model = saved(name, tmp_path)
    prefill, step = {"batch": 2, "prompt": 5}, {"batch": 2, "context": 6, "tensor": 2}

    first = archsim.run("cent", tmp_path, overrides=SMALL, params=prefill, inputs={"tokens": PROMPT}).outputs
    second = archsim.run("cent", tmp_path, overrides=SMALL, params=step, inputs=next_step(first, NEWEST)).outputs

    np.testing.assert_allclose(first["logits"], logits(model, PROMPT), atol=2e-4)
    np.testing.assert_allclose(second["logits"], logits(model, TOKENS[:, :6]), atol=2e-4)


@settings(max_examples=8)
@given(
    name=st.sampled_from(["gpt2", "gemma2", "gemma3_text", "qwen3 biased", "mixtral", "qwen3_moe"]),
    width=st.sampled_from([40, 72, 136]),
    phase=st.sampled_from([{"context": 1}, {"context": 9, "batch": 2}, {"prompt": 4}, {"prompt": 2, "part": "block"}]),
    placing=st.sampled_from([(1, None), (3, None), (2, 2), (3, 3)]),
    slots=st.sampled_from([32, 2048]),
)
def test_in_bf16_any_size_and_mapping_is_verified(tmp_path_factory, name, width, phase, placing, slots):
    config = config_of(name) | {"n_embd" if name == "gpt2" else "hidden_size": width}
    machine = SMALL | {"devices": placing[0], "device.channels": 3, "device.shared_buffer_slots": slots}
    folder = write_config(config, tmp_path_factory.mktemp("model"))

    assert archsim.run("cent", folder, overrides=machine, params=phase | {"tensor": placing[1]}, verify=True).verified


def run(folder, name="llama", overrides=None, **params):
    return archsim.run("cent", write_config(config_of(name), folder), params=params, overrides=overrides).to_dict()


@pytest.mark.parametrize(
    ("name", "on_host"),
    [
        ("qwen3", []),
        ("gpt2", ["embedding.positioned"]),
        ("gemma2", ["embedding.scaled", "lm_head.scaled", "lm_head.tanh", "lm_head.capped"]),
        ("gpt2 by layer", ["embedding.positioned", "layers.0.mlp.relu", "layers.1.mlp.relu"]),
    ],
)
def test_the_host_s_nodes_are_listed_charged_and_saved(name, on_host, tmp_path):
    plan = archsim.compile("cent", write_config(config_of(name), tmp_path), params={"context": 5})
    plan.save(tmp_path / "a.cent")

    found, again = plan.run().to_dict(), archsim.run("cent", tmp_path / "a.cent").to_dict()

    assert found["host_ops"] == ["embedding", *on_host]
    assert sum(row["family"] == "host" and row["cycles"] > 0 for row in found["layers"]) == len(on_host) + 1
    assert (again["cycles"], again["breakdown"]) == (found["cycles"], found["breakdown"])


def test_only_the_chosen_experts_are_read_and_all_are_stored(tmp_path):
    found = run(tmp_path, "mixtral")
    fewer = archsim.run("cent", write_config(config_of("mixtral") | {"num_experts_per_tok": 1}, tmp_path)).to_dict()

    of_an_expert, rows = 3 * 32 * 48, {row["name"]: row for row in found["layers"]}
    assert found["host_ops"] == ["embedding", "layers.0.mlp.experts", "layers.1.mlp.experts"]
    assert rows["layers.0.routing"]["cycles"] > 2000 + 2 * 360  # the call, and the link both ways
    assert rows["layers.0.down"]["macs"] == 2 * of_an_expert / 3
    assert found["macs"] - fewer["macs"] == 2 * of_an_expert
    assert found["memory"]["weights_bytes"] == fewer["memory"]["weights_bytes"] > 2 * 2 * 4 * of_an_expert
    assert any("seeded routing" in note for note in found["notes"])


def test_a_batch_follows_its_first_token_at_the_pace_of_the_slowest_station(tmp_path):
    one, five = run(tmp_path), run(tmp_path, batch=5)

    cycles = {row["name"]: row["critical_cycles"] for row in one["layers"]}
    last_station = sum(count for name, count in cycles.items() if name.startswith(("layers.1.", "norm", "lm_head")))
    assert five["cycles"] == one["cycles"] + 4 * last_station
    for key in ("macs", "dram_read_bytes", "energy_joules", "instructions"):
        assert five[key] == pytest.approx(5 * one[key])
    assert five["tokens_per_second"] == pytest.approx(one["tokens_per_second"])
    assert (one["requests_in_flight"], five["requests_in_flight"]) == (2, 5)
    assert five["memory"]["kv_bytes"] == 5 * 2 * 128 * 2 * 2 * 8 * 2  # layers, tokens, keys and values, heads, bytes


def test_on_one_station_a_prompt_takes_the_time_of_its_tokens_and_one_head(tmp_path):
    def cycles(**params):
        return run(tmp_path, overrides={"devices": 1}, tensor=1, **params)

    steps = [cycles(context=context) for context in (1, 2, 3)]

    blocks = sum(row["critical_cycles"] for step in steps[:2] for row in step["layers"] if "layers." in row["name"])
    assert cycles(prompt=3)["cycles"] == blocks + steps[2]["cycles"]


def test_a_few_tokens_stand_for_a_prompt(tmp_path):
    sampled, every = (
        run(tmp_path, overrides={"device.channels": 1}, prompt=40, **more) for more in ({}, {"samples": 40})
    )

    assert any("6 of the prompt's 40 tokens" in note for note in sampled["notes"])
    assert sampled["cycles"] == pytest.approx(every["cycles"], rel=0.01)


def test_a_batch_whose_caches_do_not_fit_is_refused(tmp_path):
    with pytest.raises(archsim.CompileError, match="of DRAM in the channels that hold a block"):
        run(tmp_path, overrides={"device.channels": 1, "device.rows": 100}, batch=1000)


@pytest.mark.parametrize(
    ("workload", "params", "words"),
    [
        ("bert_base", {}, "lets a token see later ones"),
        ("attention", {"q_len": 1}, "nothing would run on the devices"),
        ("llama2_7b", {"program": "paper", "batch": 2}, "no batch, prompt or part"),
        ("qwen3", {"program": "paper"}, "blocks that are alike and are Llama's"),
    ],
)
def test_what_cent_cannot_run_is_named(workload, params, words, tmp_path):
    with pytest.raises(archsim.CompileError, match=words):
        archsim.run(
            "cent", write_config(config_of(workload), tmp_path) if workload in FAMILIES else workload, params=params
        )
