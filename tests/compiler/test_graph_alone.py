"""A back end sees the Graph and nothing else: no config beside it, and no meaning in its names."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import archsim
from archsim.api import models
from archsim.workloads.graph import Node

MACHINES = ("kea1", "edge", "cent", "xdna2", "rk3588")
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
SIZES |= {"num_hidden_layers": 1, "vocab_size": 40, "head_dim": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
STEP, PREFILL = {"context": 5}, {"prompt": 3}


@pytest.fixture
def graph_of(tmp_path):
    def load(family, params, **keys):
        (tmp_path / "config.json").write_text(json.dumps(SIZES | keys | {"model_type": family}))
        return load_model(tmp_path, params).graph

    load_model = models.load_model
    return load


@pytest.fixture
def run(monkeypatch):
    model = models.load_model(Path("gemm"), {})

    def run(machine, graph, **options):
        monkeypatch.setattr(models, "load_model", lambda *_, **__: model._replace(graph=graph))
        return archsim.run(machine, "gemm", **options)

    return run


def renamed(graph):
    """With names that sort the other way round, and that end as a cache's once did."""
    new = {name: f"t{len(graph.tensors) - at:04}.new" for at, name in enumerate(graph.tensors)}

    def each(names):
        return tuple(new[name] for name in names)

    return replace(
        graph,
        name="other",
        tensors={new[name]: replace(tensor, name=new[name]) for name, tensor in graph.tensors.items()},
        nodes=tuple(
            Node(node.operator, f"n{len(graph.nodes) - at:04}", each(node.inputs), new[node.output])
            for at, node in enumerate(graph.nodes)
        ),
        inputs=each(graph.inputs),
        outputs=each(graph.outputs),
        state={new[old]: new[extended] for old, extended in graph.state.items()},
        lone_caches=each(graph.lone_caches),
        excerpt=graph.excerpt and graph.excerpt._replace(caches=each(graph.excerpt.caches)),
        decoder=None,
    )


def without(graph, name):
    """Its readers read its first operand, and what nothing then needs goes too."""
    (gone,) = [node for node in graph.nodes if node.name == name]
    first = gone.inputs[0]
    nodes, needed = [], set(graph.outputs)
    for node in reversed(graph.nodes):
        if node is not gone and node.output in needed:
            nodes.insert(0, node._replace(inputs=tuple(first if each == gone.output else each for each in node.inputs)))
            needed.update(nodes[0].inputs)
    return replace(graph, nodes=tuple(nodes))


def removable(graph):
    """Those that do work, and give the shape that they take."""
    return [
        node.name
        for node in graph.nodes
        if node.op not in ("reshape", "transpose", "slice")
        and node.output not in graph.outputs
        and graph.tensors[node.inputs[0]].shape == graph.tensors[node.output].shape
    ]


@pytest.mark.parametrize(
    ("machine", "family", "params", "keys"),
    [
        *((machine, "gemma2", STEP, {}) for machine in MACHINES),
        *((machine, "qwen3_moe", PREFILL | {"batch": 2}, EXPERTS) for machine in MACHINES if machine != "edge"),
        *((machine, "llama", {"context": 1}, {}) for machine in ("cent", "xdna2")),
    ],
)
def test_renaming_every_node_and_tensor_changes_nothing(machine, family, params, keys, graph_of, run):
    graph = graph_of(family, params, **keys)

    plain, other = (run(machine, each).to_dict() for each in (graph, renamed(graph)))

    for key in ("cycles", "instructions", "macs", "dram_read_bytes", "energy_joules", "memory"):
        assert other[key] == plain[key]
    assert len(other["host_ops"]) == len(plain["host_ops"])


@pytest.mark.parametrize("machine", ["cent", "xdna2", "rk3588"])
@pytest.mark.parametrize(("family", "params"), [("gemma3_text", STEP), ("qwen2", PREFILL)])
def test_removing_any_node_changes_the_cycles(machine, family, params, graph_of, run):
    graph = graph_of(family, params)
    whole, names = run(machine, graph).cycles, removable(graph)

    unchanged = [name for name in names if run(machine, without(graph, name)).cycles == whole]

    assert len(names) > 12
    assert unchanged == []


@pytest.mark.parametrize("machine", ["kea1", "edge"])
def test_removing_a_node_of_each_kind_changes_kea1_s_cycles(machine, graph_of, run):
    graph = graph_of("llama", STEP)
    one_of_each = {node.op: node.name for node in graph.nodes if node.name in removable(graph)}
    whole = run(machine, graph).cycles

    assert {"attention", "norm", "rope", "fully_connected", "add"} <= one_of_each.keys()
    assert [name for name in one_of_each.values() if run(machine, without(graph, name)).cycles == whole] == []


@pytest.mark.parametrize(("params", "mapping"), [(STEP, {}), (PREFILL, {"tensor": 2})])
def test_cent_computes_whatever_is_left(params, mapping, graph_of, run):
    graph = graph_of("qwen3", params)
    options = {"params": mapping, "overrides": {"device.channels": 2, "device.columns": 64}, "verify": True}

    results = {name: run("cent", without(graph, name), **options) for name in removable(graph)}

    assert [name for name, result in results.items() if not result.verified] == []
