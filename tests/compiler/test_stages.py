"""Each stage of the KEA-1 back end alone, on a convolution and the depthwise one after it."""

from collections import Counter
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from archsim.api.images import Preprocessing
from archsim.api.runnable import Plan
from archsim.isa.kea1.op import Unit
from archsim.plan import CompileOptions
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Clamp
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d
from archsim.workloads.scaling import Scaling
from archsim_compiler.kea1 import compile_graph
from archsim_compiler.kea1.lowering.lower import lower
from archsim_compiler.kea1.mapping.counts import least_instructions
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mapper import map_segment
from archsim_compiler.kea1.mapping.mappings import Visit
from archsim_compiler.kea1.mapping.order import visits
from archsim_compiler.kea1.mapping.settings import Settings, Tiling
from archsim_compiler.kea1.matching import match
from archsim_compiler.kea1.scheduling.emit import emit
from archsim_compiler.kea1.scheduling.schedule import schedule

TWO_BANDS = Tiling(bands=2, columns=1, width=32, mxu_tile=4096, dwu_tile=4096, starts_run=True)


@pytest.fixture(scope="module")
def graph():
    builder, rng = GraphBuilder("block"), np.random.default_rng(0)

    def weighted(operator, name, x, shape, outputs):
        values = rng.integers(-100, 100, shape, np.int8)
        w = builder.constant(f"{name}.w", shape, DType.INT8, lambda: values)
        b = builder.constant(f"{name}.b", (outputs,), DType.INT32, lambda: np.arange(outputs, dtype=np.int32))
        return builder.node(Rescale(Scaling.by(0.004, 0, 0)), name, [builder.node(operator, f"{name}.sums", [x, w, b])])

    wide = weighted(Conv2d(), "wide", builder.input("x", (1, 8, 8, 16), DType.INT8), (48, 1, 1, 16), 48)
    relu = builder.node(Clamp(0, 127), "relu", [wide])
    mixed = weighted(DepthwiseConv2d(pad=(1, 1, 1, 1)), "mixed", relu, (3, 3, 48, 1), 48)
    return builder.finish([weighted(Conv2d(), "narrow", mixed, (16, 1, 1, 48), 16)])


@pytest.fixture
def segment(graph, kea1):
    (only,) = match(graph, kea1).parts
    return only


@pytest.fixture
def mapped(segment, kea1):
    return map_segment(
        Fusion(segment, kea1, enabled=True), [TWO_BANDS, TWO_BANDS._replace(starts_run=False)], Settings()
    )


def instruction_counts(mapped):
    jobs = (job for task in lower(mapped).tasks for job in task.jobs)
    return Counter(op.name for job in jobs for op, _ in job.drafts())


def with_narrow(mapped, mapping):
    return replace(mapped, chains=(mapped.chains[0], (mapping,)))


def test_a_kernel_is_fused_operators_with_their_extents(segment):
    assert segment.kernels[0].operators == ("wide.sums", "wide", "relu")
    assert str(segment).splitlines() == [
        "relu: convolution int8[1, 8, 8, 16] -> int8[1, 8, 8, 48]",
        "mixed: convolution int8[1, 8, 8, 48] -> int8[1, 8, 8, 48], window 3x3, 48 groups",
        "narrow: convolution int8[1, 8, 8, 48] -> int8[1, 8, 8, 16]",
    ]


def test_a_mapping_says_how_its_kernel_runs(mapped):
    # The depthwise kernel's first four rows need a fifth of its input. A tile is 4,096 words of 32 channels.
    assert str(mapped).splitlines()[:6] == [
        "run: relu, mixed | narrow",
        "relu: convolution int8[1, 8, 8, 16] -> int8[1, 8, 8, 48]",
        "  rows 5 + 3, columns 8",
        "  channels 32 + 16 on the MXU (convolution), in tiles of up to 128 pixels",
        "  reads x from DRAM, channels 16",
        "  writes into the windows of mixed",
    ]
    assert [chunk.method.unit for chunk in mapped.mappings["mixed"].chunks] == [Unit.DWU, Unit.DWU]
    assert [mapping.output.leaves_chip for mapping in mapped.mappings.values()] == [False, False, True]


def test_a_mapping_is_a_frozen_value(mapped):
    mapping = mapped.mappings["relu"]

    assert len({mapping, replace(mapping), replace(mapping, load_bytes=1)}) == 2
    with pytest.raises(FrozenInstanceError):
        mapping.load_bytes = 1


def test_a_band_goes_through_its_whole_run_before_the_next(mapped):
    apart = replace(mapped, runs=(range(1), range(1, 2)))

    assert list(visits(mapped)) == [Visit(0, 0, 0), Visit(1, 0, 0), Visit(0, 0, 1), Visit(1, 0, 1)]
    assert [visit.chain for visit in visits(apart)] == [0, 0, 1, 1]


def test_lowering_makes_the_tiles_that_the_mappings_name(mapped):
    counts = instruction_counts(mapped)

    # In each of two bands: three passes up to 48 channels and three back, and a DWCONV for each of two chunks.
    assert (counts["MATMUL"], counts["DWCONV"], counts["VQUANT"]) == (2 * 6, 2 * 2, 2 * 5)
    assert least_instructions(mapped) == 2 * 12 + 4 + 10 + 2  # with a load of each band of the input
    assert str(lower(mapped)).startswith("task 0: MXU relu: 2 LOAD_W, 2 MATMUL; VPU relu: 1 VQUANT")


def test_an_edited_mapping_is_lowered_as_it_stands_and_is_exact(graph, mapped, kea1):
    narrow, options = mapped.mappings["narrow"], CompileOptions()
    edited = with_narrow(mapped, replace(narrow, chunks=(narrow.chunks[0]._replace(tile_pixels=4),)))
    tasks, endpoints = lower(edited)

    programs = emit(mapped.segment, endpoints, list(schedule(tasks, kea1, options, Settings(), budget=None)), kea1)

    assert instruction_counts(edited)["MATMUL"] == 2 * 3 + 64 // 4 * 3
    compiled = replace(compile_graph(graph, kea1, options), steps=tuple(programs))
    assert Plan(compiled, Preprocessing()).run(verify=True).verified


def test_a_schedule_keeps_every_dependency_and_knows_its_programs_length(mapped, kea1):
    tasks, endpoints = lower(mapped)

    (timed,) = schedule(tasks, kea1, CompileOptions(), Settings(), budget=None)

    assert all(earlier.end <= job.start for job in timed.jobs for earlier in job.after)
    assert {(Unit.MXU, Unit.VPU), (Unit.VPU, Unit.DWU), (Unit.DWU, Unit.VPU)} <= set(timed.events)
    assert str(timed).startswith("0-")
    assert [len(program) for program in emit(mapped.segment, endpoints, [timed], kea1)] == [timed.length]
