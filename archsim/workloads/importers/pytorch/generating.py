"""A language model of transformers as archsim runs its own: one decode step over a cache, or a prefill."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor, FakeTensorMode
from transformers import Cache

from archsim.errors import InputError
from archsim.workloads.builtin.blocks import CACHE_QUANT
from archsim.workloads.graph import Excerpt, Graph
from archsim.workloads.importers.pytorch.exporting import export, first_line, from_exported, quiet
from archsim.workloads.importers.pytorch.program import Input, Routine
from archsim.workloads.importers.pytorch.reader import read


class _Slot(NamedTuple):
    """A tensor within a cache."""

    name: str
    tensor: Tensor
    put: Callable[[Tensor], object]

    @property
    def grows(self) -> bool:
        """Whether it has a row for each token. A recurrent state has not."""
        return self.name.endswith((".keys", ".values"))

    def as_stored(self, tensor: Tensor) -> Tensor:
        """Keys lie transposed in archsim's caches. Doing it twice changes nothing."""
        return tensor.transpose(-1, -2) if self.name.endswith(".keys") else tensor


def _layers(cache: object) -> Sequence[object]:
    return getattr(getattr(cache, "self_attention_cache", cache), "layers", ())


def _slots(cache: object) -> Iterator[_Slot]:
    for number, layer in enumerate(_layers(cache)):
        for key, held in vars(layer).items():
            parts = held.items() if isinstance(held, dict) else ()
            places = [(f"{key}.{at}", part, partial(held.__setitem__, at)) for at, part in parts]
            for name, part, put in places or [(key, held, partial(setattr, layer, key))]:
                if isinstance(part, Tensor) and part.is_floating_point() and part.numel():
                    yield _Slot(f"layers.{number}.{name}", part, put)


def is_language_model(model: torch.nn.Module) -> bool:
    takes_text = model.main_input_name == "input_ids" and "cache" in inspect.signature(model.forward).parameters
    return takes_text and model.can_generate() and not model.config.is_encoder_decoder


class _Step(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives a cache as plain tensors by name."""

    def __init__(self, model: torch.nn.Module, is_prefill: bool) -> None:
        super().__init__()
        self.model, self._is_prefill = model, is_prefill
        self._make_cache: Callable[[], object] = lambda: None

    def after(self, batch: int, tokens: int) -> list[_Slot]:
        """Goes on from so many tokens. A pass without values shows what the cache then holds."""
        with quiet(), torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True):
            _, cache = self._pass(torch.ones(batch, tokens, dtype=torch.int64), None)
        for layer in _layers(cache):
            counters = {key: each.constant for key, each in vars(layer).items() if isinstance(each, FakeTensor)}
            vars(layer).update({key: each for key, each in counters.items() if each is not None})
        self._make_cache = lambda: cache  # a function hides it from the export, which would take it for weights
        return list(_slots(cache))

    def forward(self, tokens: Tensor, past: Mapping[str, Tensor]) -> dict[str, Tensor]:
        cache = self._make_cache()
        for slot in _slots(cache):
            slot.put(slot.as_stored(past[slot.name]))
        logits, cache = self._pass(tokens if self._is_prefill else tokens.unsqueeze(1), cache)
        outputs = {"logits": logits[:, -1]}
        for slot in _slots(cache):
            added = slot.tensor[..., -1:, :] if slot.grows and not self._is_prefill else slot.tensor
            outputs[slot.name if self._is_prefill else f"{slot.name}.new"] = slot.as_stored(added)
        return outputs

    def _pass(self, tokens: Tensor, cache: object) -> tuple[Tensor, object]:
        last_only = (
            {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(self.model.forward).parameters else {}
        )
        result = self.model(input_ids=tokens, use_cache=True, cache=cache, **last_only)
        return result.logits, next((each for each in result.values() if isinstance(each, Cache)), None)


def read_step(model: torch.nn.Module, name: str, batch: int, tokens: int, is_prefill: bool, has_weights: bool) -> Graph:
    """`tokens` is the prompt, or else the context with the new token."""
    step, slots = _Step(model, is_prefill), []
    if not is_prefill and tokens > 1:
        try:
            slots = step.after(batch, tokens - 1)
        except Exception as error:  # the model's own code
            raise InputError(
                f"{name}: its cache cannot be traced ({first_line(error)}). Give --param prompt."
            ) from error
        if not slots:
            raise InputError(f"{name}: keeps a kind of cache that archsim cannot take as inputs. Give --param prompt.")
    given = torch.ones((batch, tokens) if is_prefill else (batch,), dtype=torch.int64)
    past = {slot.name: slot.as_stored(torch.empty(slot.tensor.shape)) for slot in slots}
    program = from_exported(export(step, (given, past), {}, name), name, has_weights)

    names = iter(["tokens" if is_prefill else "token", *past])
    arguments = [each._replace(name=next(names)) if isinstance(each, Input) else each for each in program.arguments]
    graph = read(program._replace(arguments=arguments, routine=_unwrapped(program.routine)))
    caches = [
        each for each in (*graph.inputs, *graph.outputs) if each.removesuffix(".new").endswith((".keys", ".values"))
    ]
    tensors = {**graph.tensors, **{each: replace(graph.tensors[each], quantisation=CACHE_QUANT) for each in caches}}
    # A recurrent state has no fixed scale, so only as floats can it go from one run to the next.
    graph = replace(graph, tensors=tensors, keeps_types=not set(graph.outputs[1:]) <= set(caches))
    if is_prefill:
        return replace(graph, excerpt=Excerpt(tokens, is_block=False, caches=tuple(caches)))
    state = {each: f"{each}.new" for each in caches if each in graph.inputs}
    return replace(graph, state=state, lone_caches=() if state else tuple(caches))


def _unwrapped(routine: Routine) -> Routine:
    """With the paths that the modules have in the model itself."""
    steps = [
        step._replace(
            module=step.module.partition(".")[2],
            args=[_unwrapped(each) if isinstance(each, Routine) else each for each in step.args],
        )
        for step in routine.steps
    ]
    return replace(routine, steps=steps)
