import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim.config.loader import load_machine
from archsim.isa.kea1.op import Unit
from archsim.kernel.timeline import Region
from archsim.machines.kea1.system import simulate
from archsim.reports import metrics
from archsim.units import instruction_set as isa
from programs import EVERY_KIND, fill, instruction, load, nop, program, signal, store, wait
from stepper import step_through

MXU, DWU, VPU, DMA0, DMA1, CTRL = Unit


def matmul(rows, **given):
    return instruction(isa.MATMUL, m_inner=rows, **given)


def trace(kind, tag=0):
    return instruction(isa.TRACE, VPU, kind=kind, tag=tag)


def test_a_region_closes_when_its_work_has_retired(kea1):
    timeline = simulate(program(trace(isa.BEGIN), fill(0, 320), trace(isa.END)), kea1)
    assert timeline.regions == (Region("region 0", 1, 24),)


def test_unmatched_traces_are_warnings(kea1):
    timeline = simulate(program(trace(isa.END, 1), trace(isa.BEGIN, 2), nop(MXU, 50)), kea1)

    assert timeline.regions == (Region("region 2", 2, timeline.ticks),)
    assert ["never begun" in text for text in timeline.warnings] == [True, False]


def test_a_deadlock_names_each_blocked_unit_pc_and_event(kea1):
    blocked = program(wait(MXU, 3), wait(DMA1, 4, threshold=2), signal(VPU, 4), wait(CTRL, 5), nop(DWU, 1))

    timeline = simulate(blocked, kea1)

    assert timeline.status == "deadlock"
    assert timeline.errors == (
        "program: MXU WAIT at pc 0 is blocked on event 3: threshold 1, count 0.",
        "program: DMA1 WAIT at pc 1 is blocked on event 4: threshold 2, count 1.",
        "program: CTRL WAIT at pc 3 is blocked on event 5: threshold 1, count 0.",
    )


@pytest.mark.parametrize(
    "key",
    [
        *(f"mxu.{key}" for key in ("cols", "int4_speedup", "setup_cycles", "pipeline_depth")),
        *(f"mxu.load_{key}" for key in ("setup_cycles", "bytes_per_cycle")),
        *(f"dwu.{key}" for key in ("lanes", "macs_per_lane", "setup_cycles", "pipeline_depth")),
        *(f"vpu.{key}" for key in ("lanes", "copy_bytes_per_cycle", "setup_cycles", "pipeline_depth")),
        *(f"dma.{key}" for key in ("bytes_per_cycle", "setup_cycles", "cycles_per_run")),
        "dram.bytes_per_cycle",
    ],
)  # fmt: skip
def test_every_timing_figure_comes_from_the_machine(kea1, key):
    section, name = key.split(".")
    halved = load_machine(kea1, {key: getattr(getattr(kea1, section), name) // 2})

    assert simulate(EVERY_KIND, halved).ticks != simulate(EVERY_KIND, kea1).ticks


units, small, events = st.sampled_from(Unit), st.integers(1, 30), st.integers(0, 1)
engines, banks = st.sampled_from([DMA0, DMA1]), st.integers(0, 1)
singles = st.one_of(
    st.builds(nop, units, st.integers(0, 20)),
    st.builds(signal, units, events, inc=st.integers(0, 3)),
    st.builds(load, st.just(0), st.integers(1, 200), engines),
    st.builds(store, st.just(0), st.integers(1, 200), engines),
    st.builds(matmul, small, bank=banks),
    st.builds(instruction, st.just(isa.LOAD_W), bank=banks),
    st.builds(instruction, st.just(isa.DWCONV), out_w=small),
    st.builds(instruction, st.just(isa.TRACE), units),
    st.builds(fill, st.just(0), small),
)
pairs = st.builds(lambda one, other, event: [signal(one, event), wait(other, event)], units, units, events)
streams = st.lists(st.one_of(singles.map(lambda each: [each]), pairs), min_size=5, max_size=40)
machines = st.fixed_dictionaries(
    {
        "dispatch.queue_depth": st.sampled_from([1, 2, 16]),
        "dram.bytes_per_cycle": st.sampled_from([1, 3, 16, 64]),
        "dma.setup_cycles": st.sampled_from([0, 16]),
        "mxu.pipeline_depth": st.sampled_from([0, 32]),
    }
)


@settings(max_examples=300)
@given(streams, machines)
def test_the_model_equals_a_cycle_by_cycle_reading_of_the_rules(kea1, stream, overrides):
    machine, made = load_machine(kea1, overrides), program(*(each for group in stream for each in group))

    timeline, expected = simulate(made, machine), step_through(made, machine)

    if expected is None:
        assert timeline.status == "deadlock"
    else:
        assert (timeline.order.tolist(), timeline.ticks, timeline.counters["dispatch_stall"]) == expected
        for resource in timeline.spans:
            assert min(metrics.states(timeline, resource).values()) >= 0
