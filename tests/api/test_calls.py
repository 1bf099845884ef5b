"""Calls as people get them wrong, and products that cross between processes."""

import inspect
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import archsim
from archsim import InputError, cent
from reference import ROOT

GEMM = {"m": 2, "k": 16, "n": 16}
WRONG = [None, -1.5, "", "x" * 5000, "a\0", [[1], [1, 2]], {1: 2}, {"a": {"b": 1}}, object(), np.zeros(3), len]
HARDWARE = cent.CentHardwareSpec(32, 16, 1024, 1024, 16, 32, 1)


def misuse(function, **right):
    """Each argument in turn takes each wrong value. Anything but a result or an InputError fails."""
    for name in inspect.signature(function).parameters:
        for value in WRONG:
            if not (name == "scheduler" and isinstance(value, str)):  # it would be looked up
                with suppress(InputError):
                    function(**right | {name: value})
    with pytest.raises(InputError, match="has no argument nonsense"):
        function(**right, nonsense=1)


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("run", {"machine": "xdna2", "workload": "gemm"}),
        ("compile", {"machine": "xdna2", "workload": "gemm"}),
        ("load", {"path": ROOT / "tests/data/version1/result.json"}),
        ("what_if", {"machine": "rk3588", "workload": "gemm", "params": GEMM}),
        ("compare", {"workload": "gemm", "machines": ["xdna2"]}),
        ("estimate", {"machine": "xdna2", "workload": "gemm"}),
        ("quantize", {"model": "gemm", "path": "q.kgraph.json", "params": GEMM}),
        ("fit", {"machine": "rk3588", "measurements": "measured.csv"}),
        ("sweep", {"machine": "xdna2", "workload": "gemm", "vary": {"m": [1]}, "workers": 1}),
        ("serve", {"machine": "xdna2", "model": "gemm", "rate": 1}),
    ],
)
def test_a_misused_function_works_or_raises_input_error(name, right, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("measured.csv").write_text("case,quantity,measured\ncap_k2048,tile_rows,128\n")

    misuse(getattr(archsim, name), **right)


def test_a_misused_method_works_or_raises_input_error():
    plan = archsim.compile("kea1", "gemm", params=GEMM)

    for product in (plan, plan.run()):
        for name, method in inspect.getmembers(product, inspect.ismethod):
            if not name.startswith("_"):
                misuse(method)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cent.compile_transformer_block(None),
        lambda: cent.render_text_program("MAC_ABK"),
        lambda: cent.parse_text_program(b"", HARDWARE),
        lambda: cent.CentProgram(HARDWARE, [1]),
        lambda: cent.CentChannelSet(3),
        lambda: cent.DecodeStepSpec("4", 8),
        lambda: cent.CompileRequest(None, None, None, None),
    ],
)
def test_a_misused_call_of_cent_raises_input_error(call):
    with pytest.raises(InputError):
        call()


def test_the_usual_other_forms_mean_the_same():
    dotted = archsim.run("kea1", "gemm", overrides={"mxu.rows": 8, "spm_a.size": 4096}, params=GEMM)
    nested = archsim.run(
        "kea1", "gemm", overrides={"mxu": {"rows": np.int64(8)}, "spm_a": {"size": "4KiB"}}, params=GEMM
    )

    assert nested.to_dict() == dotted.to_dict()
    assert archsim.compare("gemm", "xdna2").equals(archsim.compare("gemm", ["xdna2"]))
    with pytest.raises(InputError, match=r"run: verify is 'no'\. Give True or False"):
        archsim.run("kea1", "gemm", verify="no")
    with pytest.raises(InputError, match=r"Did you mean mxu\.rows"):
        archsim.compare("gemm", ["kea1"], overrides={"mxu.row": 8})


@pytest.mark.parametrize(
    ("machine", "workload", "params", "verify"),
    [
        ("kea1_lpddr4", "conv", {"resolution": 8}, True),
        ("kea1", ROOT / "tests/data/version1/steps.plan.json", {}, False),
        ("cent", ROOT / "tests/data/seeds/config.json", {}, True),
        ("xdna2", "gemm", {}, False),
        ("rk3588", "gemm", {}, False),
    ],
)
def test_pickled_plans_and_results_lose_nothing(machine, workload, params, verify, tmp_path):
    plan = archsim.compile(machine, workload, params=params)
    unrun = pickle.dumps(plan)
    result = plan.run(verify=verify)

    copies = [pickle.loads(each).run(verify=verify) for each in (unrun, pickle.dumps(plan))]
    for copy in (*copies, pickle.loads(pickle.dumps(result))):
        np.testing.assert_equal(copy.outputs, result.outputs)
        assert copy.verified is (verify or None)
        for write in (archsim.Result.save, archsim.Result.trace):
            assert write(copy, tmp_path / "a").read_bytes() == write(result, tmp_path / "b").read_bytes()


def test_a_deep_model_goes_to_a_new_process_and_its_result_comes_back():
    plan = archsim.compile("kea1", "mobilenetv2", params={"resolution": 32})

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(plan.run, verify=True).result()

    assert (result.verified, result.cycles) == (True, plan.run().cycles)
    assert result.layers.equals(plan.run().layers)
