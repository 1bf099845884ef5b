"""One item over several cores."""

from dataclasses import replace
from itertools import pairwise
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import archsim
from archsim.api.images import Preprocessing
from archsim.api.quantising import folded
from archsim.api.runnable import Plan
from archsim.errors import CompileError
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.validate import validate
from archsim.plan import CompileOptions, HostStep
from archsim.units.progress import CORE_WAIT
from archsim.workloads.graph import macs
from archsim.workloads.interpreter import every_value
from archsim_compiler import calibration
from archsim_compiler.kea1 import formats
from archsim_compiler.kea1.cores.costs import Costs
from archsim_compiler.kea1.cores.parts import part_of
from archsim_compiler.kea1.cores.splitting import Splitting
from archsim_compiler.passes import drop_unused
from float_graphs import RandomNet
from general_graphs import RandomAttention, RandomViews, random_edge
from random_graphs import RandomGraph, random_machine, with_delays
from reference import slow

AMPLE = {"dram.model": "ideal", "dram.bytes_per_cycle": 1024, "dma.bytes_per_cycle": 128}
PRECISIONS = ("int8", "fp8", "bf16", "w8a16", "w4a16", "w4a8")
seeds = st.integers(0, 2**32)


def cut_out(values, box):
    return values[tuple(slice(part.start, part.stop) for part in box)]


@settings(max_examples=40)
@given(seeds)
def test_a_part_of_a_node_gives_that_box_of_its_whole_result(seed):
    net = RandomViews(seed)
    graph = net.build()
    values = {name: each.value for name, each in graph.tensors.items() if each.is_constant} | net.values
    values |= dict(every_value(graph, net.values))

    for node in graph.nodes:
        ends = (sorted(net.random.integers(size, size=2)) for size in graph.tensors[node.output].shape)
        box = tuple(range(first, last + 1) for first, last in ends)

        part = part_of(graph, node, box)

        assert all(set(wanted) <= set(made) for wanted, made in zip(box, part.box, strict=True))
        made = part.operator.reference([cut_out(values[name], read) for name, read in part.reads])
        np.testing.assert_array_equal(made, cut_out(values[node.output], part.box), strict=True)


def split_anyhow(graph, machine, rng):
    """With costs drawn at random, so that every split that the planner can reach comes up."""
    random = Random(int(rng.integers(2**32)))
    machine = machine.model_validate(machine.model_dump() | {"cores": random.choice([2, 3, 4, 5, 6])})
    options = CompileOptions(**{switch: random.random() < 0.9 for switch in ("fusion", "prefetch", "overlap")})
    with patch.object(Costs, "cycles", lambda _, work, cores, **__: random.random() * (1 + work.vector) / cores):
        splitting = Splitting(graph, machine)
    return splitting.compiled(options)


def assert_exact_under_any_delays(graph, machine, rng, inputs=None):
    try:
        compiled = split_anyhow(graph, machine, rng)
    except CompileError:  # the compiler then keeps to one core
        assume(False)
    for program in compiled.programs:
        validate(program, compiled.machine)
    assert sum(layer.macs for layer in compiled.layers) == sum(macs(graph, node) for node in drop_unused(graph).nodes)
    delayed = tuple(step if isinstance(step, HostStep) else with_delays(step, rng, 20) for step in compiled.steps)
    result = Plan(replace(compiled, steps=delayed), Preprocessing()).run(inputs, verify=True)
    assert (result.status, result.errors, result.warnings) == ("ok", (), ())
    assert sum(row["cycles"] for row in result.to_dict()["critical_path"]) == result.cycles


@settings(max_examples=12)
@given(seeds)
def test_any_split_of_awkward_views_is_exact(seed):
    net = RandomViews(seed)

    assert_exact_under_any_delays(net.build(), random_edge(net.random), net.random, net.values)


@settings(max_examples=5)
@given(seeds)
def test_any_split_of_a_float_model_is_exact_in_every_precision(seed):
    net = RandomNet(seed) if seed % 3 else RandomAttention(seed)
    graph, machine = folded(net.build(4) if seed % 3 else net.build()), random_edge(net.random)
    params = formats.Params(
        precision=PRECISIONS[seed // 3 % len(PRECISIONS)], group=int(net.random.choice([4, 7, 128]))
    )

    converted = formats.convert(graph, machine, params, lambda: calibration.observe(graph, [net.values], "minmax"), 8)

    assert_exact_under_any_delays(converted, machine, net.random)


@settings(max_examples=6)
@given(seeds)
def test_any_split_on_plain_cores_is_exact(seed):
    rng = np.random.default_rng(seed)

    assert_exact_under_any_delays(RandomGraph(rng).build(), random_machine(rng), rng)


def run(machine, model, cores, overrides=AMPLE, verify=False, **params):
    return archsim.run(machine, model, overrides=overrides | {"cores": cores}, params=params, verify=verify)


def splits(result):
    return {row["order"].partition(" > ")[0] for row in result.to_dict()["layers"] if row["order"]}


@slow
def test_resnet50_at_batch_1_is_exact_on_four_cores_and_over_three_times_as_fast():
    one, four = run("edge", "resnet50", 1), run("edge", "resnet50", 4, verify=True)

    assert (four.verified, four.warnings) == (True, ())
    assert 3 < one.cycles / four.cycles < 4
    assert {"4 cores by rows", "4 cores by channels"} <= splits(four)


@pytest.mark.parametrize("machine", ["edge", "kea1"])
def test_one_image_is_split_and_what_two_cores_read_crosses_the_port_twice(machine):
    params = {"height": 256, "width": 16, "in_channels": 32, "out_channels": 16}
    one, four = (run(machine, "conv", cores, verify=True, **params).to_dict() for cores in (1, 4))

    assert (four["verified"], four["macs"], four["dram_write_bytes"]) == (True, one["macs"], one["dram_write_bytes"])
    assert 3 < one["cycles"] / four["cycles"] < 4
    image, rows_at_the_cuts, weights = 256 * 16 * 32, 3 * 2 * 16 * 32, 9 * 32 * 16
    assert four["dram_read_bytes"] >= image + rows_at_the_cuts + 4 * weights


def test_a_token_is_split_by_heads_and_channels_and_waits_for_its_signals():
    params = {"part": "block", "context": 256}
    one, three = run("edge", "smollm2_135m", 1, **params), run("edge", "smollm2_135m", 3, verify=True, **params)
    distant = run("edge", "smollm2_135m", 3, AMPLE | {"dispatch.core_signal_cycles": 532}, **params)

    assert three.verified
    assert splits(three) == {"3 cores by heads", "3 cores by channels"}
    assert 2.3 < one.cycles / three.cycles < 3
    exchanges = 3  # before o_proj, the MLP and down_proj
    assert distant.to_dict()["breakdown"]["core signal"] == pytest.approx(exchanges * 533e-9)


def test_a_batch_that_the_cores_do_not_divide_keeps_them_all_at_work():
    params = {"resolution": 16, "batch": 5}

    one, four = run("kea1", "conv", 1, **params), run("kea1", "conv", 4, verify=True, **params)

    assert four.verified
    assert one.cycles / four.cycles > 3.3  # whole items allow 2.5


@pytest.mark.parametrize("rows", [1, 4, 256])
def test_more_cores_are_never_slower_on_a_narrow_port(rows):
    cycles = [run("edge", "gemm", cores, {}, m=rows, k=512, n=512).cycles for cores in (1, 2, 4, 8)]

    assert all(more <= 1.01 * fewer for fewer, more in pairwise(cycles))


def test_cores_exchange_through_a_shared_memory_where_it_has_room():
    def written(size):
        shared = AMPLE | {"shared_memory.size": size, "shared_memory.gb_s": 1000}
        result = run("edge", "mlp", 2, shared, verify=True, tokens=1, hidden=256, intermediate=1024, precision="bf16")
        assert result.verified
        return result.to_dict()["dram_write_bytes"]

    assert (written("2KiB"), written("1KiB")) == (256 * 4, 256 * 4 + 1024 * 2)


@pytest.mark.parametrize(("suffix", "imem"), [(".keaf", "1MiB"), (".kasm", "1MiB"), (".keaf", "2KiB")])
def test_a_split_plan_runs_as_it_did_after_saving(tmp_path, suffix, imem):
    overrides, params = AMPLE | {"cores": 3, "imem.size": imem}, {"tokens": 2, "hidden": 192, "intermediate": 768}
    plan = archsim.compile("edge", "mlp", overrides=overrides, params=params)
    [(shape, dtype)] = plan.inputs.values()
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    saved, *_ = plan.save(tmp_path / f"mlp{suffix}")

    before, after = plan.run(x, verify=True), archsim.run("edge", saved, overrides=overrides, inputs=x)

    assert (before.verified, after.status, after.cycles) == (True, "ok", before.cycles)
    assert splits(after) == {"3 cores by channels"}
    assert (after.to_dict()["programs"] > 1) == (imem == "2KiB")
    np.testing.assert_array_equal(*(next(iter(each.outputs.values())) for each in (before, after)))
    with pytest.raises(archsim.InputError, match="compiled for 3 cores"):
        archsim.run("edge", saved)


def test_without_its_waits_a_split_plan_races():
    plan = archsim.compile("edge", "mlp", overrides=AMPLE | {"cores": 2}, params={"tokens": 1, "hidden": 256})
    [program] = plan._compiled.programs
    careless = Code.from_instructions(each for each in program.code.instructions() if each.op is not CORE_WAIT)

    edited = Plan(replace(plan._compiled, steps=(replace(program, code=careless),)), Preprocessing())

    assert (plan.check().status, edited.check().status) == ("ok", "race")


def test_a_fused_gate_and_up_is_split_with_no_work_done_twice():
    result = run("edge", "mlp", 4, verify=True, tokens=2, hidden=126, intermediate=510).to_dict()

    assert (result["verified"], result["macs"]) == (True, 3 * 2 * 126 * 510)
    assert {"MXU.0", "MXU.3"} < set(result["units"])


@slow
def test_the_branches_of_a_concatenation_do_not_go_to_one_core_each():
    one, four = (run("edge", "yolov8n", cores, resolution=256) for cores in (1, 4))

    assert one.cycles / four.cycles > 2.8


@slow
def test_the_sampled_blocks_of_a_split_model_stand_for_all():
    settings = {"overrides": AMPLE | {"cores": 4}, "params": {"prompt": 128}}

    sampled, whole = (archsim.run("edge", "smollm2_135m", **settings, unroll=each) for each in (False, True))

    assert any("identical blocks" in note for note in sampled.to_dict()["notes"])
    assert sampled.cycles == pytest.approx(whole.cycles, rel=0.01)
