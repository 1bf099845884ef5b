"""What must hold on every machine, whatever its settings and workload."""

import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim._files import write_files
from archsim.config.loader import load_machine
from archsim.config.machine import dotted
from archsim.isa.kea1.formats import files
from archsim.kernel.timeline import BUSY
from archsim_compiler.kea1 import trials
from llama_reference import random_model
from programs import EVERY_KIND
from reference import ROOT

one_of, dictionary = st.sampled_from, st.fixed_dictionaries
TINY_LLAMA = {"hidden_size": 96, "intermediate_size": 200, "num_attention_heads": 4, "num_key_value_heads": 2}

GENERAL = {"vpu.general": True, "mxu.bf16_rate": 0.5, "mxu.unpacks": True, "dram.model": "hbm"}
OF_GENERAL = ("mxu.arrays", "mxu.efficiency", "_rate", "special_lanes", "sublanes", "hbm", "compiler.", "float_logic")

RUNS = {
    "kea1": st.tuples(
        dictionary({
            "cores": one_of([1, 2, 3]), "dram.model": one_of(["ideal", "lpddr4", "lpddr5"]),
            "dram.bytes_per_cycle": one_of([3, 16, 64]), "bank_conflicts.enabled": st.booleans(),
            "background.clients": one_of([0, 0, 2]), "mxu.rows": one_of([8, 16, 32]),
            "dispatch.queue_depth": one_of([2, 16]),
        }),
        one_of([
            ("conv", {"resolution": 12, "batch": 3}), ("gemm", {"m": 40, "k": 300, "n": 70}), ("llama", {"context": 9}),
            ("conv", {"resolution": 14, "depthwise": True, "batch": 2}),
        ]),
    ),
    "rk3588": st.tuples(
        dictionary({
            "dram.clock": one_of(["800MHz", "2112MHz"]), "lanes": one_of([1, 4]), "sample.measure_ns": st.just(1e5),
        }),
        one_of([
            ("gemv2_npu_mali", {}), ("stream1_chain_m64_k256_n64", {}), ("gemm", {"m": 70, "k": 128, "n": 50}),
            ("llama", {"engine": "split"}), ("llama", {"prompt": 5, "engine": "split", "precision": "w4a16"}),
        ]),
    ),
    "xdna2": st.tuples(
        dictionary({
            "array.columns": one_of([1, 3, 8]), "array.macs_per_cycle": one_of([2, 128]),
            "dma.buffers": one_of([1, 2, 3]),
        }),
        one_of([
            ("conformer", {"blocks": 1, "width": 96, "hidden": 200, "chain": "both"}), ("llama", {"head": "device"}),
            ("whisper_decode", {"layers": 1, "batch": 3, "dataflow": True}),
            ("llama", {"prompt": 5, "precision": "int8"}),
        ]),
    ),
    "cent": st.tuples(
        dictionary({"devices": one_of([2, 4]), "refresh.enabled": st.booleans(), "quirks.overtaking": st.booleans()}),
        one_of([
            ("llama", {"context": 70}), ("llama", {"tensor": 2}), ("llama2_7b", {"program": "paper", "tensor": 2}),
            ("llama", {"batch": 3}), ("llama", {"prompt": 4, "tensor": 2}),
            (ROOT / "tests/data/aim/26_random_mix.trace", {}), (ROOT / "tests/data/aim/20_disjoint_masks.trace", {}),
        ]),
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    random_model(folder := tmp_path_factory.mktemp("llama"), num_hidden_layers=3, **TINY_LLAMA)
    return folder


@pytest.mark.parametrize("kind", RUNS)
@settings(max_examples=30)
@given(data=st.data())
def test_the_laws_hold(kind, llama, data):
    overrides, (workload, params) = data.draw(RUNS[kind])

    result = archsim.run(kind, llama if workload == "llama" else workload, overrides=overrides, params=params)

    found, timeline, roofs = result.to_dict(), result._measured.timeline, result.machine.roofs
    cycles, moved = found["cycles"], found["dram_read_bytes"] + found["dram_write_bytes"]
    for states in found["units"].values():
        assert sum(states.values()) == cycles
        assert min(states.values()) >= 0

    path = np.sort(np.concatenate(list(timeline.critical.values())), order=["start", "end"])
    assert np.array_equal(np.r_[0, path["end"]], np.r_[path["start"], timeline.ticks])
    assert result.critical_path["cycles"].sum() == cycles
    assert sum(found["breakdown"].values()) == pytest.approx(found["seconds"])

    assert result.sample_bus(found["seconds"] / 997)["saturation"].max() <= 1 + 1e-6

    on_units = on_port = 0
    for resource, states in timeline.spans.items():
        table = np.sort(states[BUSY], order=["start", "end"])
        assert (table["end"][:-1] <= table["start"][1:]).all()
        size = ((table["read_bytes"] + table["written_bytes"]) * table["scale"]).sum()
        on_units, on_port = on_units + size * (resource.role != "port"), on_port + size * (resource.role == "port")
    assert on_units == moved == result.layers[["dram_read_bytes", "dram_write_bytes"]].sum().sum()
    others_use_the_port = overrides.get("background.clients") or kind == "rk3588"  # staging moves more than it consumes
    assert on_port >= 0.999 * moved if others_use_the_port else on_port == moved

    assert cycles >= moved / roofs.dram_bytes_per_cycle
    assert cycles >= found["macs"] / sum(roofs.macs_per_cycle.values())

    if kind in ("kea1", "cent"):
        assert sum(found["energy_by_part"].values()) == pytest.approx(found["energy_joules"])
        assert result.layers["energy_joules"].sum() == pytest.approx(found["energy_joules"])
    else:
        assert found["energy_joules"] is found["area_mm2"] is None


def numbers(settings):
    for key, value in dotted(settings).items():
        if isinstance(value, int | float) and not isinstance(value, bool) and key.split(".")[-1] != "version":
            yield key, value


def scenarios(kind, folder, llama):
    """Between them, these use every part of the machine."""
    if kind == "kea1":
        write_files(files(EVERY_KIND, every := folder / "every.keaf"))
        conv, gemm = ("conv", {"resolution": 10, "batch": 2}), ("gemm", {"m": 300, "k": 200, "n": 90})
        return [
            ({}, every, {}), ({"dram.model": "lpddr4"}, *conv), ({"dram.model": "lpddr5"}, *conv),
            ({"bank_conflicts.enabled": True, "background.clients": 1}, *conv),
            ({"dram.model": "lpddr4", "background.clients": 2}, *gemm),
            ({"dram.model": "lpddr5", "background.clients": 2}, *gemm), ({}, llama, {"context": 2}),
            *(({"dram.model": model, "dram.size": "1GiB"}, "gemm", {"m": 1, "k": 512, "n": 512})
              for model in ("lpddr4", "lpddr5")),
            ({}, "conv", {"resolution": 1, "in_channels": 5000, "depthwise": True}),
            (GENERAL, "gemm", {"m": 40, "k": 64, "n": 40, "precision": "bf16"}),
            (GENERAL | {"mxu.fp8_rate": 4}, "gemm", {"m": 40, "k": 64, "n": 40, "precision": "fp8"}),
            (GENERAL, "gemm", {"m": 40, "k": 64, "n": 40}),
            (GENERAL, "attention", {"q_len": 8, "kv_len": 8, "heads": 1, "kv_heads": 1, "head_dim": 8}),
        ]  # fmt: skip
    if kind == "rk3588":
        short = {"sample.measure_ns": 1e5, "sample.warm_up_ns": 2e4}
        mixes = ("stream1_gemv1_npu_mali", "malicompute", "mali_mali", "chain_m64_k256_n64")
        products = ({"m": 300, "k": 2048, "n": 30}, {"m": 1, "k": 1024, "n": 1024})
        products += ({"m": 8, "k": 256, "n": 30, "precision": "bf16"},)
        models = [({}, "gemm", each) for each in products] + [({}, llama, {})]
        return [*((short, mix, {}) for mix in mixes), *models]
    if kind == "xdna2":
        encoder = {"blocks": 1, "width": 96, "hidden": 200, "tile": "32x32x128", "chain": "feed_forward"}
        return [
            ({}, "whisper_decode", {"layers": 1, "vocab_size": 900}), ({}, "gemm", {}), ({}, "conformer", encoder),
            ({}, "whisper_decode", {"layers": 1, "vocab_size": 900, "head": "device"}),
            ({}, "conformer", encoder | {"chain_via": "tile"}),
        ]  # fmt: skip
    traces = [
        ({}, path, {})
        for path in sorted((ROOT / "tests/data/aim").glob("*.trace"), reverse=True)
        if "long" not in path.name
    ]
    return [
        ({}, "mlp", {"tokens": 1, "hidden": 16, "intermediate": 16, "activation": "relu"}),
        *traces[:3], ({"devices": 4, "device.channels": 2, "refresh.enabled": True}, llama, {"tensor": 2}), *traces[3:],
        ({}, "llama2_7b", {"program": "paper"}),
    ]  # fmt: skip


@pytest.mark.parametrize("kind", RUNS)
def test_every_number_in_a_machine_changes_some_output(kind, llama, tmp_path, monkeypatch):
    monkeypatch.setitem(trials._MOST_TRIALS, 1, 0)  # to save time, a layer takes the way with the best forecast
    cases, machine = scenarios(kind, tmp_path, llama), load_machine(kind)

    @cache
    def output(case, key=None, value=None):
        overrides, workload, params = cases[case]
        changed = load_machine(machine, overrides | ({key: value} if key else {}))
        try:
            found = archsim.run(changed, workload, params=params).to_dict()
        except archsim.InputError as error:
            return str(error)
        return json.dumps(found | {"machine_settings": None})

    def changes(case, key, value):
        try:
            return output(case, key, value) != output(case)
        except archsim.InputError:  # not a machine at all
            return False

    def is_on(case, key):
        """Only to save time: a DRAM model's keys are tried where it is chosen, and so are a general unit's."""
        if kind == "kea1" and any(part in key for part in OF_GENERAL) != ("vpu.general" in cases[case][0]):
            return False
        return not key.startswith("dram.lpddr") or cases[case][0].get("dram.model") in key.split(".")

    def matters(key, value):
        large = 4 * value + 200 if value < 200 else 2 * value
        others = [large, 2 * value, 1, 256, 1024, 10**5] if isinstance(value, int) else [large, value / 2, 5000.0]
        return any(changes(case, key, other) for other in others for case in range(len(cases)) if is_on(case, key))

    assert [key for key, value in numbers(machine.model_dump()) if not matters(key, value)] == []
