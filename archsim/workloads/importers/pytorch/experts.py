"""Mixtures of experts as transformers exports them: tokens sorted by expert, and then two grouped products.

A grouped product has as many rows for each expert as the data decides, and a program has fixed shapes. So the whole
block becomes the Graph's Experts where it is the usual gated one. Any other grouped product gets an upper bound.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.fx.node import Argument

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.pytorch.program import Ref, Step
from archsim.workloads.importers.pytorch.tensors import Known, Traced
from archsim.workloads.importers.pytorch.tracer import Tracer
from archsim.workloads.operators.experts import Experts

_GROUPED = ("transformers.grouped_mm_fallback.default", "aten._grouped_mm.default")
_EXPERTS, _ROUTED = "archsim.experts.default", "archsim.routed_experts.default"
_BLOCK = [
    "reshape",
    "reshape",
    "sort",
    "floor_divide",
    "index",
    "histc",
    "cumsum",
    "transpose",
    "grouped",
    "chunk",
    "activation",
    "mul",
    "transpose",
    "grouped",
    "empty_like",
    "index_copy_",
    "view",
    "view",
    "unsqueeze",
    "mul",
    "sum",
]
"""The steps of the usual block, apart from its casts."""
_IDLE = ("to", "_assert_tensor_metadata")
_BOUND = (
    "these experts are not the usual gated ones, so their time is an upper bound: each token reads its own copy of "
    "its experts' weights, or goes through every expert where that is cheaper"
)


def _kind(step: Step) -> str:
    if step.operator in _GROUPED:
        return "grouped"
    return "activation" if step.kind in ("silu", "gelu", "relu") else step.kind


def recognised(steps: Sequence[Step]) -> list[Step]:
    """With one step for each module that is the usual block."""
    owners = {step.module for step in steps if step.operator in _GROUPED}
    writers = {name: step for step in steps for name in step.results}
    kept: list[Step] = []
    for owner, own in groupby(steps, lambda step: {step.module, step.module.rpartition(".")[0]} & owners):
        block = list(own)
        kept += (owner and _replaced(block, writers)) or block
    return kept


def _replaced(block: Sequence[Step], writers: dict[str, Step]) -> list[Step] | None:
    steps = [step for step in block if _kind(step) not in _IDLE]
    if list(map(_kind, steps)) != _BLOCK:
        return None
    shares, chosen, _, _, tokens, _, _, gate_up, _, halves, activation, _, down, *_, total = steps
    if activation.args[0] != Ref(halves.results[0]):
        return None
    name = activation.kind + ("_tanh" if "tanh" in activation.kwargs.values() else "")
    common = tokens.args[0], gate_up.args[0], down.args[0], name
    if router := _softmax_router(shares.args[0], chosen.args[0], writers):
        whole = total._replace(operator=_EXPERTS, args=[*common, *router], kwargs={})
    else:
        whole = total._replace(operator=_ROUTED, args=[*common, shares.args[0], chosen.args[0]], kwargs={})
    return [whole, *block[block.index(total) + 1 :]]


def _softmax_router(shares: object, chosen: object, writers: dict[str, Step]) -> tuple[object, object, bool] | None:
    """Its scores, how many experts it chooses, and whether it makes their shares add up to 1."""

    def made_by(ref: object, *kinds: str) -> Step | None:
        step = writers.get(ref.name) if isinstance(ref, Ref) else None
        if step and _kind(step) == "to":
            return made_by(step.args[0], *kinds)
        return step if step and _kind(step) in kinds else None

    if division := made_by(shares, "div", "div_"):
        total = made_by(division.args[1], "sum")
        if not (total and list(total.args) in ([division.args[0], [-1], True], [division.args[0], [1], True])):
            return None
        shares = division.args[0]
    best = made_by(shares, "topk")
    if not best or chosen != Ref(best.results[1]) or list(best.args[2:]) not in ([], [-1], [1]) or best.kwargs:
        return None
    softmax = made_by(best.args[0], "softmax")
    return (softmax.args[0], best.args[1], bool(division)) if softmax and softmax.args[1] in (-1, 1) else None


def _experts(
    tracer: Tracer,
    x: Traced,
    gate_up: Traced,
    down: Traced,
    activation: str,
    scores: Traced,
    chosen: int,
    normalised: bool,
) -> Traced:
    compose = tracer.compose
    if not all(isinstance(tracer.content(each), Known) for each in (gate_up, down)):
        raise UnsupportedError("has weights that are not constants")
    gate, up = tracer.run(gate_up.chunk, 2, 1)
    tensors = [compose.plain(tracer.value(each)) for each in (x, scores, gate, up, down)]
    made = tracer.node(Experts(chosen, activation, normalised), *tensors)
    return Traced.of(torch.empty_like(x.meta), compose.result(made, "float32"))


def _routed_experts(
    tracer: Tracer, x: Traced, gate_up: Traced, down: Traced, activation: str, shares: Traced, chosen: Traced
) -> Tensor:
    """For any other router. The softmax of the shares' logarithms gives them back, apart from their sum."""

    def scores() -> Tensor:
        is_chosen = chosen.unsqueeze(1) == torch.arange(len(down)).unsqueeze(1)
        return torch.where(is_chosen, shares.clamp(min=1e-30).log().unsqueeze(1), -1e4).amax(2)

    mixed = _experts(tracer, x, gate_up, down, activation, tracer.run(scores), chosen.shape[1], normalised=True)
    return tracer.run(lambda: (mixed * shares.sum(1, keepdim=True)).to(x.dtype))


def _grouped(tracer: Tracer, x: Tensor, weights: Tensor, offs: Tensor | None = None, *others: object) -> Tensor:
    """Each row of x meets the weights of its group. `offs` has the row at which each group ends."""
    if offs is None or (x.ndim, weights.ndim) != (2, 3) or any(each is not None for each in others):
        raise UnsupportedError("does not take rows in groups")
    tracer.notes[_BOUND] = None
    rows, (count, terms, outputs) = torch.arange(len(x)), weights.shape

    def product() -> Tensor:
        groups = (offs <= rows.unsqueeze(1)).sum(1).clamp(max=count - 1)
        if len(x) <= count:
            return (x.unsqueeze(1) @ weights[groups]).squeeze(1)
        by_every_expert = torch.nn.functional.linear(x, weights.transpose(1, 2).reshape(count * outputs, terms))
        return by_every_expert.reshape(-1, outputs)[rows * count + groups]

    return tracer.run(product)


OPERATORS: dict[str, Callable[..., Argument]] = {
    **dict.fromkeys(_GROUPED, _grouped),
    _EXPERTS: _experts,
    _ROUTED: _routed_experts,
}
"""Each takes the Tracer, and then the step's arguments."""
