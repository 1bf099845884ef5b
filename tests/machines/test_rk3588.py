import json
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim import InputError
from archsim.config.loader import load_machine
from archsim.config.machine import dotted
from reference import ROOT

PEAK = 2112e6 * 2 * 8
SHORT = {"sample.warm_up_ns": 30_000, "sample.measure_ns": 100_000}
CONFIG = {
    "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "num_attention_heads": 16,
    "num_key_value_heads": 4, "vocab_size": 32_000,
}  # fmt: skip
SMALL = CONFIG | {"num_hidden_layers": 1, "vocab_size": 100, "intermediate_size": 1024, "head_dim": 64}


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    subprocess.run([sys.executable, ROOT / "experiments" / "bus_ceiling.py", "--out", folder], check=True)
    assert (folder / "bus_ceiling.png").exists()
    return pd.read_csv(folder / "bus_ceiling.csv", index_col=["case", "quantity"])


def test_all_53_measurements_are_within_tolerance(experiment):
    assert experiment["role"].value_counts().to_dict() == {"prediction": 34, "calibration": 19}
    assert ((experiment["simulated"] - experiment["measured"]).abs() <= experiment["tolerance"]).all()


def test_the_four_trends(experiment):
    found = experiment["simulated"]

    assert found["stream3_npu", "sum_bw"] < 1.04 * found["stream2_npu", "sum_bw"]
    assert found["gemv3_npu_mali", "dmc"] <= found["gemv3_npu", "dmc"]
    assert found["gemv3_npu_malicompute", "sum_bw"] == found["gemv3_npu", "sum_bw"]
    assert found["ksplit1", "time"] < found["ksplit2", "time"] < found["ksplit4", "time"] < found["ksplit8", "time"]


def test_the_ceiling_comes_from_latency_that_grows_with_load():
    constant = {"dram.latency_growth": 0, "dram.idle_latency_ns": 169.7}

    assert archsim.run("rk3588", "stream3", overrides=constant).to_dict()["dmc_load"] > 0.99


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["stream2", "gemv2", "npu", "mali"]), min_size=1, unique=True),
    st.floats(0, 2),
    st.integers(200, 60_000),
)
def test_bytes_and_dmc_load_agree_and_never_pass_the_peak(jobs, growth, window):
    overrides = SHORT | {"dram.latency_growth": growth, "cpu.stream.window_bytes": window}

    result = archsim.run("rk3588", "_".join(jobs), overrides=overrides)

    found = result.to_dict()
    rate = (found["dram_read_bytes"] + found["dram_write_bytes"]) / found["seconds"]
    assert rate == pytest.approx(found["dmc_load"] * PEAK, rel=1e-4)
    assert sum(job["weight_bytes_per_second"] for job in found["engines"]) <= PEAK
    assert result.sample_bus(10e-6)["saturation"].max() <= 1 + 1e-5


def test_the_counter_attaches_to_kea1_too():
    result = archsim.run("kea1", "gemm")

    found, samples = result.to_dict(), result.sample_bus(1e-6)

    assert len(samples) == -(-result.cycles // 1000)
    assert found["dmc_load"] == pytest.approx(
        (found["dram_read_bytes"] + found["dram_write_bytes"]) / 16 / result.cycles
    )


def test_a_yaml_workload_equals_its_short_name_and_gets_the_same_reports(cli):
    Path("mix.yaml").write_text(
        "jobs:\n  - {engine: CPU, task: gemv, cores: 2}\n"
        "  - {engine: npu, task: chained, m: 256, k: 1024, n: 160, start_us: 50}\n"
    )

    status, out, _ = cli("run", "configs/rk3588.yaml", "mix.yaml", "--json", "--report", "out")

    assert (status, json.loads(out)["engines"]) == (0, archsim.run("rk3588", "gemv2_chain").to_dict()["engines"])
    assert {path.stem for path in Path("out").glob("*.png")} == {
        "roofline",
        "utilisation",
        "bus_saturation",
        "critical_path",
    }


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("{engine: cpu, task: gemv, core: 2}", "mix.yaml:2: unknown key jobs.0.core. Did you mean cores?"),
        ("{engine: gpu, task: gemv}", "mix.yaml:2: jobs.0: the gpu has no task gemv"),
        ("{engine: cpu, task: gemv, cores: 5}", "uses 5 cpu cores, but rk3588 has 4"),
        ("{engine: npu, task: call, m: 2, k: 8192, n: 8}", "K = 8192"),
        ("{engine: npu, task: chained, m: 99999, n: 9999}", "too large"),
        ("{engine: npu, task: chained, m: 999999, n: 9999}", "114.62 GiB of DRAM"),
    ],
)
def test_a_bad_job_is_named(job, message, tmp_path):
    (tmp_path / "mix.yaml").write_text(f"jobs:\n  - {job}\n")

    with pytest.raises(InputError, match=message):
        archsim.run("rk3588", tmp_path / "mix.yaml")


def decode(folder, config=CONFIG, overrides=None, **params):
    (folder / "config.json").write_text(json.dumps(config))
    return archsim.run("rk3588", folder / "config.json", params=params, overrides=overrides).to_dict()


def seconds_of(found, family):
    return sum(layer["cycles"] for layer in found["layers"] if layer["family"] == family) / 1e9


def read_by(found, family):
    return sum(layer["dram_read_bytes"] for layer in found["layers"] if layer["family"] == family)


def test_the_products_of_a_decode_step_match_the_worked_example(tmp_path):
    found = decode(tmp_path)

    assert read_by(found, "fully connected") == pytest.approx(1.525e9, rel=0.002)
    assert seconds_of(found, "fully connected") == pytest.approx(0.0597, rel=0.01)
    assert found["tokens_per_second"] < found["ceiling_tokens_per_second"] == pytest.approx(PEAK / 1.525e9, rel=0.01)
    assert any("scaled up" in note for note in found["notes"])
    assert found["seconds"] == pytest.approx(
        decode(tmp_path, overrides={"sample.most_weight_bytes": "1GB"})["seconds"], rel=0.005
    )


def test_decode_on_the_cpu_split_narrow_and_with_an_explicit_head_size(tmp_path):
    weights = 2048 * (2 * 1024 + 2 * 256 + 3 * 1024 + 100)

    on_cpu, narrow = (decode(tmp_path, SMALL, engine="cpu", weight_bits=bits) for bits in (8, 4))

    assert (read_by(on_cpu, "fully connected"), read_by(narrow, "fully connected")) == (weights, weights / 2)
    assert seconds_of(on_cpu, "fully connected") == pytest.approx(weights / (3 * 6.91e9), rel=0.02)


@pytest.mark.parametrize(("kv", "value_bytes"), [("int8", 1), ("bf16", 2)])
def test_attention_reads_each_request_s_cache_and_takes_the_cpu_s_time(kv, value_bytes, tmp_path):
    found = decode(tmp_path, SMALL, context=1000, batch=2, kv=kv)

    cache, queries, scores = 2 * 1000 * 2 * 4 * 64 * value_bytes, 2 * 16 * 64, 2 * 16 * 1000
    assert read_by(found, "attention") == pytest.approx(cache + queries, abs=3)
    assert found["memory"]["kv_bytes"] == cache
    assert seconds_of(found, "attention") == pytest.approx((2 * 64 * scores / 6.91 + 3 * scores / 1.14) / 3e9, rel=0.01)
    assert "layers.0.self_attn" in found["host_ops"]
    assert found["device_seconds"] == pytest.approx(seconds_of(found, "fully connected"), rel=1e-4)
    assert found["tokens_per_second"] == pytest.approx(2 / found["seconds"])


def product(m, k, n, **overrides):
    return archsim.run("rk3588", "gemm", params={"m": m, "k": k, "n": n}, overrides=overrides).to_dict()


def test_a_k_that_no_tile_holds_is_two_calls_and_a_sum():
    whole, half = product(4, 8192, 96), product(4, 4096, 96)

    assert whole["macs"] == 4 * 8192 * 96
    assert whole["seconds"] - 2 * half["seconds"] == pytest.approx(2 * 4 * 96 / 1.14 / 3e9, rel=0.5)


def test_a_product_that_is_simulated_in_part_takes_the_time_of_the_whole():
    whole, sampled = (product(300, 4096, 384, **{"sample.most_weight_bytes": size}) for size in ("1GB", "1MB"))

    assert any("scaled up" in note for note in sampled["notes"])
    for key in ("seconds", "macs", "dram_read_bytes", "dram_write_bytes"):
        assert sampled[key] == pytest.approx(whole[key], rel=0.01)


def test_a_convolution_is_a_product_of_its_windows_and_a_depthwise_one_is_the_cpu_s():
    sizes = {"resolution": 14, "in_channels": 32}

    dense, depthwise = (
        archsim.run("rk3588", "conv", params=sizes | more).to_dict()
        for more in ({"out_channels": 48}, {"depthwise": True})
    )

    assert dense["layers"][0]["cycles"] == pytest.approx(product(14 * 14, 9 * 32, 48)["cycles"], abs=1)
    assert depthwise["layers"][0]["unit"] == "CPU0+CPU1+CPU2"
    assert depthwise["macs"] == 14 * 14 * 9 * 32


def test_the_rkllm_preset_predicts_the_model_that_it_was_not_fitted_on():
    script = runpy.run_path(ROOT / "experiments" / "rkllm.py")
    preset = (ROOT / "configs" / "rk3588_rkllm.yaml").read_text()
    plain, fitted = (dotted(load_machine(name).model_dump()) for name in ("rk3588", "rk3588_rkllm"))

    errors = script["compared"]("rk3588_rkllm", ["qwen25_1_5b"], {}).set_index("quantity")["error"].abs()

    assert "qwen25_1_5b" not in script["FITTED_ON"]
    assert errors["tokens_per_second"] < 0.05
    assert errors["first_token_ms"] < 0.15
    changed = {key for key, value in fitted.items() if value != plain[key] and not isinstance(value, dict)}
    assert changed - {"name"} == set(script["KEYS"])
    assert len(script["KEYS"]) == preset.count("# fitted:") == 4


def test_a_split_decode_beats_either_engine_alone(tmp_path):
    split, *alone = (decode(tmp_path, engine=engine, npu_share=0.6)["seconds"] for engine in ("split", "cpu", "npu"))

    assert split < min(alone)


def test_the_fit_recovers_known_parameters(cli):
    truth = {"cpu.stream.window_bytes": 2400, "dram.latency_growth": 0.8, "cpu.gemv.top_gb_s": 5.5}
    Path("cases.csv").write_text(
        "case,quantity,measured\nstream1,cpu_bw,1\nstream3,cpu_bw,1\ngemv1,cpu_bw,1\nstream2,dmc,1\n"
    )
    rows = archsim.fit("rk3588", "cases.csv", overrides=truth | SHORT)["rows"]
    measured = pd.DataFrame(rows).drop(columns="measured").rename(columns={"simulated": "measured"})
    measured.round(2).to_csv("mine.csv", index=False, sep=";", decimal=",")
    options = [f"--fit={key}" for key in truth] + [f"--set={key}={value}" for key, value in SHORT.items()]

    assert cli("fit", "rk3588", "mine.csv", *options, "-o", "board.yaml")[0] == 0

    board = load_machine("board.yaml")
    found = board.cpu.stream.window_bytes, board.dram.latency_growth, board.cpu.gemv.top_gb_s
    assert found == pytest.approx(tuple(truth.values()), rel=0.03)


def test_values_are_refused():
    with pytest.raises(InputError, match="timing only"):
        archsim.run("rk3588", "gemm", verify=True)


def test_each_job_stages_on_a_host_thread_of_its_own(tmp_path):
    (path := tmp_path / "two.yaml").write_text(
        "jobs:\n" + "  - {engine: npu, task: call, m: 64, k: 512, n: 64, cores: 1}\n" * 2
    )

    tables = archsim.run("rk3588", path)._measured.timeline.spans

    staged = {resource.name: states["busy"] for resource, states in tables.items() if "staging" in resource.name}
    assert {name: set(table["layer"].tolist()) for name, table in staged.items()} == {"staging": {0}, "staging1": {1}}
    assert all((table["end"][:-1] <= table["start"][1:]).all() for table in staged.values())
