"""Prunes a model's weights to an N:M pattern, and settles which of its sparse layers a machine runs as sparse."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from archsim.config.machine import Machine
from archsim.config.sparsity import Pattern
from archsim.errors import CompileError, listed
from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.products import Conv2d, FullyConnected, Weighted


def pruned_weights(weights: np.ndarray, pattern: Pattern, zero_point: int = 0) -> np.ndarray:
    """Each block of an output's weights keeps those of the greatest magnitude. Of equal ones it keeps the first."""
    rows = weights.reshape(len(weights), -1)
    magnitudes = np.pad(np.abs(rows.astype(np.float32) - zero_point), ((0, 0), (0, -rows.shape[1] % pattern.block)))
    blocks = magnitudes.reshape(-1, pattern.block)
    is_kept = np.zeros(blocks.shape, bool)
    np.put_along_axis(is_kept, (-blocks).argsort(axis=1, kind="stable")[:, : pattern.kept], True, axis=1)
    is_kept = is_kept.reshape(len(rows), -1)[:, : rows.shape[1]]
    return np.where(is_kept, rows, np.array(zero_point, weights.dtype)).reshape(weights.shape)


def sparse_for(machine: Machine, graph: Graph, asked: Pattern) -> Graph:
    """The model as the machine runs it, given `--param sparsity`."""
    require_support(machine, asked)
    graph = pruned(graph, asked)
    nodes, changed = [], dict[Pattern, list[str]]()
    for node in graph.nodes:
        if isinstance(operator := node.operator, Weighted) and operator.sparsity:
            form = machine.sparse_form(operator.pattern)
            node = node._replace(operator=operator.marked(form))
            if form != operator.pattern:
                changed.setdefault(form, []).append(node.name)
        nodes.append(node)
    notes = [form_note(machine, form, names) for form, names in changed.items()]
    is_dense = not any(isinstance(node.operator, Weighted) and node.operator.sparsity for node in graph.nodes)
    if machine.has_sparsity and is_dense and not asked.is_sparse:
        notes.append("the weights are dense, so mxu.sparsity only adds area; --param sparsity=2:4 prunes them")
    return replace(graph, nodes=tuple(nodes), notes=(*graph.notes, *notes)) if notes else graph


def require_support(machine: Machine, asked: Pattern) -> None:
    if asked.is_sparse and not machine.sparse_form(asked).is_sparse:
        raise CompileError(
            f"sparsity={asked}: {machine.name} cannot skip the zeros of {asked} weights. "
            f"A machine like kea1 or edge can, with --set mxu.sparsity={asked}."
        )


def form_note(machine: Machine, form: Pattern, layers: list[str]) -> str:
    how = f"as {form}" if form.is_sparse else "as dense"
    return f"{machine.name} lacks mxu.sparsity for their pattern, so these sparse layers run {how}: {listed(layers)}"


def pruned(graph: Graph, pattern: Pattern) -> Graph:
    """Layers that have a pattern of their own keep it. No weight is built."""
    if not pattern.is_sparse:
        return graph
    chosen = {node.output for node in graph.nodes if _can_be_pruned(graph, node)}
    pruning_readers = Counter(node.inputs[1] for node in graph.nodes if node.output in chosen)
    tensors, nodes = dict(graph.tensors), []
    for node in graph.nodes:
        if node.output in chosen:
            assert isinstance(node.operator, Weighted)
            x, weights, bias = graph.operands(node)
            is_shared = len(graph.readers[weights.name]) > pruning_readers[weights.name]  # as a tied embedding is
            name = f"{weights.name}.pruned" if is_shared else weights.name
            make_value = partial(_pruned_value, weights, pattern, node.operator.weight_zp)
            tensors[name] = replace(weights, name=name, make_value=make_value)
            node = node._replace(operator=node.operator.marked(pattern), inputs=(x.name, name, bias.name))
        nodes.append(node)
    note = f"sparsity has no effect: {graph.name} has no dense layer that can be pruned"
    if chosen:
        note = (
            f"weights are pruned to {pattern} by magnitude, without retraining, and MACs count only the kept ones; "
            "depthwise and grouped convolutions, and products of two activations, stay dense"
        )
    return replace(graph, tensors=tensors, nodes=tuple(nodes), notes=(*graph.notes, note))


def _can_be_pruned(graph: Graph, node: Node) -> bool:
    match node.operator:
        case Conv2d(groups=1, sparsity=None) | FullyConnected(sparsity=None):
            return graph.tensors[node.inputs[1]].is_constant
    return False


def _pruned_value(weights: Tensor, pattern: Pattern, zero_point: int) -> np.ndarray:
    """Without `value`, which would keep the dense weights in memory too."""
    assert weights.make_value
    return pruned_weights(weights.make_value(), pattern, zero_point)
