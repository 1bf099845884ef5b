"""The whole of `serve`, on simulated programs of a tiny model."""

import json
from pathlib import Path

import pandas as pd
import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.serving import programs
from archsim.serving.engine import Engine
from archsim.serving.programs import Programs
from archsim.serving.traffic import Lengths
from reference import slow

CACHE_OF_A_TOKEN = 2 * 32 * 2
"""A key and a value of one head, in BF16."""


def step(machine, model, **params):
    return archsim.run(machine, model, params=params).to_dict()


@pytest.mark.parametrize("machine", [pytest.param("kea1", marks=slow), "edge", "cent", "xdna2", "rk3588"])
def test_a_lone_request_takes_what_its_programs_take(machine, tiny):
    steps = [step(machine, tiny, prompt=8), step(machine, tiny, context=9), step(machine, tiny, context=10)]
    prefill, *decodes = [each["seconds"] for each in steps]

    found = archsim.serve(machine, tiny, rate=1, requests=1, prompt=8, generate=3, max_batch=1).to_dict()

    assert found["ttft_seconds"]["mean"] == pytest.approx(prefill)
    assert found["tpot_seconds"]["p99"] == pytest.approx(sum(decodes) / 2)
    assert found["tokens_per_second"] == pytest.approx(3 / (prefill + sum(decodes)))
    assert found["capacity_requests_per_second"] == pytest.approx(1 / (prefill + sum(decodes)))
    energies = [each["energy_joules"] for each in steps]
    assert found["joules_per_token"] == (pytest.approx(sum(energies) / 3) if energies[0] else None)
    assert found["interpolation_error"] == {"mean": 0, "max": 0, "checks": []}


def test_a_pipeline_serves_a_request_in_each_stage_and_no_more(tiny, tmp_path):
    model = tmp_path / "config.json"
    model.write_text(json.dumps(json.loads(tiny.read_text()) | {"num_hidden_layers": 3}))
    one = step("cent", model, context=2)

    found = archsim.serve("cent", model, rate=1e9, requests=9, prompt=1, generate=50, max_batch=64).to_dict()

    assert found["peak_admitted"] == found["max_batch"] == one["requests_in_flight"]
    assert 0.9 * one["tokens_per_second"] < found["tokens_per_second"] <= 1.001 * one["tokens_per_second"]
    assert "the pipeline holds" in found["notes"][0]


def test_a_model_is_served_up_to_its_last_position(tmp_path):
    model = tmp_path / "config.json"
    model.write_text('{"model_type": "gpt2", "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 9}')
    traffic = {"rate": 1, "requests": 2, "prompt": 8, "max_batch": 1}

    assert archsim.serve("xdna2", model, generate=2, **traffic).status == "ok"
    with pytest.raises(archsim.InputError, match=r"Serving needs a decode step .* has 9 positions"):
        archsim.serve("xdna2", model, generate=3, **traffic)


def test_a_cache_with_a_sliding_window_is_never_reserved_too_small(tiny, tmp_path):
    model = tmp_path / "config.json"
    model.write_text(json.dumps(json.loads(tiny.read_text()) | {"model_type": "mistral", "sliding_window": 20}))
    engine = Engine(Programs(load_machine("xdna2"), model, {}), [Lengths(2, 1), Lengths(2, 120)], 1, 512, ratio=2)

    for context in range(3, 122):
        assert min(context, 20) <= engine.kv_bytes(context) / CACHE_OF_A_TOKEN <= min(context, 20) + 1


def test_an_idle_chip_still_leaks(tiny):
    slow, slower = (
        archsim.serve("edge", tiny, rate=rate, requests=5, prompt=4, generate=1, max_batch=1) for rate in (2, 1)
    )
    first, second = slow.to_dict(), slower.to_dict()

    leaked = slow.machine.silicon.leakage_watts * (second["seconds"] - first["seconds"])
    assert second["energy_joules"] - first["energy_joules"] == pytest.approx(leaked)
    assert first["tpot_seconds"]["mean"] is None


def test_the_grid_agrees_with_simulating_every_step_and_its_checks_are_real(tiny):
    traffic = {"rate": 20_000, "requests": 40, "prompt": 24, "generate": 5, "max_batch": 6, "chunk": 24}

    exact, found = (archsim.serve("tpu_v6e", tiny, **traffic, grid_ratio=ratio).to_dict() for ratio in (1, 2))

    assert found["latency_seconds"]["mean"] == pytest.approx(exact["latency_seconds"]["mean"], rel=0.03)
    assert (exact["interpolation_error"]["checks"], len(found["steps"]) < len(exact["steps"])) == ([], True)
    check = found["interpolation_error"]["checks"][0]
    assert check["seconds"] == step("tpu_v6e", tiny, batch=check["batch"], context=check["length"])["seconds"]
    assert found["interpolation_error"]["max"] >= abs(check["interpolated_seconds"] / check["seconds"] - 1)


def test_memory_limits_the_batch(tiny):
    alone = step("tpu_v6e", tiny, context=1007)["memory"]
    room = alone["weights_bytes"] + 600_000

    found = archsim.serve(
        "tpu_v6e", tiny, rate=1e6, requests=12, prompt=8, generate=1000, overrides={"dram.size": room}, grid_ratio=16
    ).to_dict()

    assert (found["status"], found["peak_admitted"]) == (
        "overloaded",
        found["kv_capacity_bytes"] // (1007 * CACHE_OF_A_TOKEN),
    )
    assert found["peak_kv_bytes"] == found["peak_admitted"] * 1007 * CACHE_OF_A_TOKEN <= 600_000
    with pytest.raises(archsim.CompileError, match="KV cache"):
        archsim.serve("tpu_v6e", tiny, rate=1, prompt=8, generate=9000, overrides={"dram.size": room})


def test_a_batch_that_the_machine_refuses_is_lowered_with_a_warning(tiny, monkeypatch):
    def load_plan(machine, request, needs_values, original=programs.load_plan):
        if request.params["batch"] > 5:
            raise archsim.CompileError("too wide")
        return original(machine, request, needs_values)

    monkeypatch.setattr(programs, "load_plan", load_plan)

    found = archsim.serve("xdna2", tiny, rate=1e6, requests=20, prompt=2, generate=2, max_batch=16).to_dict()

    assert (found["max_batch"], found["peak_admitted"], "too wide" in found["warnings"][-1]) == (5, 5, True)


def test_several_rates_name_the_highest_that_meets_the_limit(cli, tiny):
    seconds = step("edge", tiny, prompt=8)["seconds"]
    rates = [round(load / seconds) for load in (0.2, 0.4, 0.8, 1.5)]
    traffic = ["--requests", 1500, "--prompt", 8, "--generate", 1, "--max-batch", 1]
    limit = f"wait_mean <= {seconds * 500}ms"  # an M/D/1 queue's mean wait is half a service at a load of 0.5

    status, out, _ = cli(
        "serve", "edge", tiny, "--rate", ",".join(map(str, rates)), *traffic, "--limit", limit, "--report", "out"
    )

    found = json.loads(Path("out/serving.json").read_text())
    assert (status, found["status"], found["highest_rate"], found["rate"]) == (0, "ok", rates[1], rates[1])
    assert found["rate_at_limit"] == pytest.approx(0.5 / seconds, rel=0.06)
    assert pd.read_csv("out/rates.csv")["status"].tolist() == ["ok", "ok", "ok", "overloaded"]
    assert pd.read_csv("out/requests.csv")["wait_seconds"].mean() == pytest.approx(found["wait_seconds"]["mean"])
    assert {path.stem for path in Path("out").glob("*.png")} == {"load", "latency", "timeline"}
    assert "breaks wait_mean" in out


def test_a_trace_is_replayed_and_the_command_gives_what_python_does(cli, tiny):
    Path("a.csv").write_text("time,prompt,output\n5,4,2\n5.25,4,1\n")

    status, out, _ = cli("serve", "edge", tiny, "--arrivals", "a.csv", "--max-batch", 1, "--rate", 3, "--json")

    served = archsim.serve("edge", tiny, arrivals="a.csv", max_batch=1, rate=3)
    assert (status, json.loads(out)) == (0, served.to_dict())
    assert served.requests[["arrival_seconds", "output"]].values.tolist() == [[0, 2], [0.25, 1]]
    assert "--rate has no effect" in served.summary()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["smollm2_135m"], "Add --rate"),
        (["smollm2_135m", "--rate", "fast"], "give numbers"),
        (["smollm2_135m", "--rate", "0"], "rate"),
        (["smollm2_135m", "--rate", "nan"], "rate"),
        (["smollm2_135m", "--rate", 1, "--prompt", "9..3"], "--prompt 9..3"),
        (["smollm2_135m", "--rate", 1, "--generate", 0], "--generate 0"),
        (["smollm2_135m", "--rate", 1, "--max-batch", 0], "--max-batch 0"),
        (["smollm2_135m", "--rate", 1, "--generate", 10**6], "Use fewer"),
        (["smollm2_135m", "--rate", 1, "--param", "batch=2"], "Use --max-batch"),
        (["smollm2_135m", "--rate", 1, "--limit", "tttf < 1"], "Did you mean ttft?"),
        (["smollm2_135m", "--rate", 1, "--limit", "ttft < 1kg"], "kg is no unit"),
        (["smollm2_135m", "--rate", 1, "--limit", "ttft > 1"], "Write <="),
        (["smollm2_135m", "--arrivals", "none.csv"], "cannot be read"),
        (["smollm2_135m", "--rate", 1, "--param", "precison=bf16"], "Did you mean precision?"),
        (["gemm", "--rate", 1], "only a language model"),
        (["smollm", "--rate", 1], "Did you mean smollm2_135m?"),
    ],
)
def test_a_mistake_is_named(cli, arguments, words):
    status, out, err = cli("serve", "edge", *arguments)

    assert (status, out, words in err) == (2, "", True), err


def test_a_report_never_replaces_the_trace(cli, tiny):
    Path("requests.csv").write_text("0,4,2\n")

    status, _, err = cli("serve", "edge", tiny, "--arrivals", "requests.csv", "--report", ".")

    assert (status, "would overwrite" in err, Path("requests.csv").read_text()) == (2, True, "0,4,2\n")
