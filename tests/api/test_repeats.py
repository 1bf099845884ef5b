"""A model timed from a sample of its blocks, against the same model with every block simulated."""

import json
import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import archsim
from archsim.errors import CompileError
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans
from archsim.plan import Compiled, Layer
from archsim.reports.measured import Measured
from archsim.reports.repeated import Pieces
from archsim.workloads import repeats
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.interpreter import evaluate
from archsim.workloads.operators.elementwise import Add, Clamp

BLOCKS = 7
LLAMA = {
    "model_type": "llama", "hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": BLOCKS,
    "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 64,
}  # fmt: skip
CASES = {
    "host steps": ("kea1", {"context": 8}, {"dispatch.launch_us": 5}),
    "prefill": ("edge", {"prompt": 2}, {"dram.model": "ideal", "dram.bytes_per_cycle": 4}),
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A tiny model, which counts as long within this module."""
    path = tmp_path_factory.mktemp("llama") / "config.json"
    path.write_text(json.dumps(LLAMA))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "_LONG_WORK", 0)
        yield path


@pytest.fixture(scope="module", params=CASES)
def both(request, llama):
    machine, params, overrides = CASES[request.param]
    return [archsim.run(machine, llama, params=params, overrides=overrides, unroll=each) for each in (False, True)]


def is_sampled(figures):
    return any("identical blocks were simulated" in note for note in figures["notes"])


def test_a_sample_agrees_with_the_whole(both):
    sampled, whole = (result.to_dict() for result in both)

    assert is_sampled(sampled)
    assert not is_sampled(whole)
    for key in ("macs", "host_ops", "programs"):
        assert sampled[key] == whole[key]
    for key in ("cycles", "dram_read_bytes", "dram_write_bytes", "dram_busy", "energy_joules", "breakdown"):
        assert sampled[key] == pytest.approx(whole[key], rel=0.01, abs=0.01 * whole["seconds"]), key
    assert sampled["instructions"] == pytest.approx(whole["instructions"], rel=0.03)
    assert both[0].layers[["name", "family", "macs"]].equals(both[1].layers[["name", "family", "macs"]])
    for unit in ("MXU", "VPU"):  # which DMA engine takes a transfer varies from block to block
        assert sampled["units"][unit]["busy"] == pytest.approx(whole["units"][unit]["busy"], rel=0.01)
    assert np.allclose(both[0].occupancy.mean()[2:], both[1].occupancy.mean()[2:], atol=0.02)


def test_the_tables_of_a_sample_add_up(both):
    result = pickle.loads(pickle.dumps(both[0]))
    figures, layers = result.to_dict(), result.layers

    for key in ("cycles", "dram_read_bytes", "dram_write_bytes"):
        assert layers[key].sum() == figures[key]
    assert layers["energy_joules"].sum() == pytest.approx(figures["energy_joules"])
    assert result.critical_path["cycles"].sum() == figures["cycles"]
    assert {sum(states.values()) for states in figures["units"].values()} == {figures["cycles"]}
    assert result.bus["read_bytes"].sum() == pytest.approx(figures["dram_read_bytes"])
    assert result.bus["write_bytes"].sum() == pytest.approx(figures["dram_write_bytes"])
    assert result.bus["saturation"].between(0, 1.02).all()


def test_the_trace_of_a_sample_has_every_block(both, tmp_path):
    figures = both[0].to_dict()

    events = json.loads(both[0].trace(tmp_path / "trace.json").read_text())["traceEvents"]

    work = [event for event in events if event.get("cat") == "busy"]
    totals = sum((Counter(event["args"]) for event in work), Counter())
    assert (totals["macs"], totals["read_bytes"]) == (figures["macs"], figures["dram_read_bytes"])
    assert {f"layers.{block}.self_attn.q_proj" for block in range(BLOCKS)} <= {event["name"] for event in work}
    for one, following in pairwise(work):
        assert one["tid"] != following["tid"] or one["ts"] + one["dur"] <= following["ts"] + 1e-6
    path = sum(event["dur"] for event in events if event.get("cat") == "critical")
    assert path == pytest.approx(figures["seconds"] * 1e6, abs=0.002)


def test_dram_must_hold_the_blocks_that_are_left_out(llama):
    of_a_block = 128 * (128 + 64 + 64 + 128 + 3 * 512)

    with pytest.raises(CompileError, match=r"needs 1\.[78]\d* MiB of DRAM"):
        archsim.run("edge", llama, params={"context": 8}, overrides={"dram.size": 6 * of_a_block})


def test_values_come_from_the_whole_model(llama, cli):
    llama.with_name("small.json").write_text(json.dumps(LLAMA | {"hidden_size": 16, "intermediate_size": 16}))

    status, printed, _ = cli("run", "edge", llama.with_name("small.json"), "--param", "context=2", "--verify", "--json")

    assert status == 0
    assert json.loads(printed)["verified"]
    assert not is_sampled(json.loads(printed))


def chain(limits, skip_from=None):
    """A block for each limit. Each adds a constant of its own and a shared one, and clamps."""
    builder = GraphBuilder("chain")
    x, shared = builder.input("x", (1, 4), DType.FLOAT32), builder.literal("shared", np.ones(4, np.float32))
    ends = []
    for number, limit in enumerate(limits):
        x = builder.derive(Add(), "a", [x, builder.literal("own", np.full(4, 10**number, np.float32))])
        x = builder.derive(Clamp(-limit, np.inf), "b", [builder.derive(Add(), "c", [x, shared])])
        ends.append(x)
    return builder.finish([builder.derive(Add(), "end", [x, x if skip_from is None else ends[skip_from]])])


@pytest.mark.parametrize(
    ("limits", "expected"),
    [([1] * 6, (0, 3, 6)), ([1, 2] * 4, (0, 6, 4)), ([3, 2, 1, 1, 1, 1, 1], (6, 3, 5)), ([1, 2, 3, 4, 5, 6], None)],
)
def test_blocks_are_found_by_their_attributes(limits, expected):
    found = [(each.start, each.length, each.count) for each in repeats.repeats(chain(limits))]

    assert (found[0] if found else None) == expected


def test_a_sample_feeds_the_end_from_its_own_last_block():
    (repeat,) = repeats.repeats(chain([1] * 6))

    (result,) = evaluate(repeat.sample(3).graph, {"x": np.zeros((1, 4), np.float32)}).values()

    assert result.tolist() == [[2 * (111 + 3)] * 4]


def test_a_block_that_the_end_reads_is_not_left_out():
    assert not list(repeats.repeats(chain([1] * 6, skip_from=3)))


@pytest.mark.parametrize(
    ("ticks", "expected"),
    [
        ([[900, 500], [500, 500], [500, 900]], True),  # a slow start and a slow end
        ([[500, 500], [500, 600], [500, 500]], False),
        ([[500, 500], [500, 600]] * 3, True),  # two blocks that take turns, seen twice
        ([[500, 500 + 10 * block] for block in range(6)], False),
    ],
)
def test_a_period_is_steady_only_if_it_recurs(kea1, ticks, expected):
    edges, blocks = np.r_[0, np.cumsum(ticks)], len(ticks)
    work = spans(edges[:-1], edges[1:], layer=range(2 * blocks))
    compiled = Compiled("run", kea1, (), (Layer("layer", "conv", 0),) * len(work), (), ())
    run = Measured(compiled, Timeline(edges[-1], {Resource("MXU", "unit", 1): {BUSY: work}}))

    pieces = Pieces(run, np.arange(1, blocks + 1).repeat(2), np.tile([0, 1], blocks), blocks)

    assert pieces.is_steady is expected


def test_a_real_prefill_is_steady_in_the_smallest_sample():
    """Its first block is unlike the rest, which moves time between neighbours. All blocks take ten times as long."""
    result = archsim.run("tpu_v6e", "llama3_8b", params={"prompt": 2048})

    assert any(note.startswith("3 of the 32 identical blocks") for note in result.to_dict()["notes"])
    assert result.layers["cycles"].sum() == result.cycles
    for suffix in ("q_proj", "down_proj"):
        names = [name for name in result.layers["name"] if name.endswith(suffix)]
        assert [int(name.split(".")[1]) for name in names] == list(range(32))
