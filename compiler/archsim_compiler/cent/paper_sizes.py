"""The sizes that the authors' skeleton is made from. It stands for one form of model, and any other is refused."""

from collections.abc import Sequence
from typing import NamedTuple

from archsim.errors import CompileError
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.cent.blocks import Block, attended, attention_of
from archsim_compiler.cent.steps import FeedForward, Normalise, Output, SelfAttention, Step, Sum

_BLOCK = [Normalise, SelfAttention, Sum, Normalise, FeedForward, Sum]
_HEAD = [Normalise, Output]


class Sizes(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    context: int


def sizes_of(blocks: Sequence[Block]) -> Sizes:
    *layers, head = blocks
    reading, remedy = head.reading, "Leave it out to compile the program that computes."
    name = reading.graph.name
    if reading.requests > 1 or reading.tokens > 1 or head.name:
        raise CompileError(
            f"{name}: program=paper is defined for one request's whole decode step, with no batch, prompt or part. "
            f"{remedy}"
        )
    for block in blocks:
        is_usual = list(map(type, block.steps)) == (_BLOCK if block.name else _HEAD)
        is_alike = block is head or block.shape == layers[0].shape
        if not (is_usual and is_alike and all(map(_is_as_in_llama, block.steps))):
            raise CompileError(
                f"{name}: program=paper is defined for blocks that are alike and are Llama's, and the one that ends in "
                f"node {block.steps[-1].node.name} is not. {remedy}"
            )
    if extra := [*reading.leading[1:], *reading.trailing]:
        raise CompileError(f"{name}: program=paper has no place for node {extra[0].name}. {remedy}")
    _, attending, _, _, feeding, _ = layers[0].steps
    assert isinstance(attending, SelfAttention)
    assert isinstance(feeding, FeedForward)
    attention, sizes = attention_of(reading, attending)
    return Sizes(
        hidden_size=attending.output.width,
        intermediate_size=len(feeding.gate.outputs),
        num_hidden_layers=len(layers),
        num_attention_heads=sizes.heads,
        kv_heads=sizes.kv_heads,
        head_size=sizes.size,
        vocab_size=head.steps[-1].output.width,
        context=attended(attention, sizes, 0),
    )


def _is_as_in_llama(step: Step) -> bool:
    if isinstance(step, SelfAttention):
        on_heads = [[type(op.node.operator) for op in each.on_heads] for each in (step.q, step.k, step.v)]
        is_capped = getattr(step.attention.node.operator, "soft_cap", None)
        return on_heads == [[Rope], [Rope], []] and step.joining is not None and not is_capped
    if isinstance(step, FeedForward):
        return step.activation == "silu" and step.up is not None
    return not (isinstance(step.node.operator, Norm) and step.node.operator.centred)
