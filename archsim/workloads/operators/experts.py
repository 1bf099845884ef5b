"""A mixture of experts: each token goes through the few gated feed-forward blocks that its router scores highest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod

import numpy as np

from archsim.workloads.graph import Tensor, TensorType
from archsim.workloads.importers.common import reshaped, sliced
from archsim.workloads.operators.checks import NOT_NEGATIVE, require, same, whole
from archsim.workloads.operators.composite import Composite, Expansion, require_flags, require_floats
from archsim.workloads.operators.elementwise import Add, Clamp, Mul
from archsim.workloads.operators.functions import FUNCTIONS, Function
from archsim.workloads.operators.layout import Concat, Gather
from archsim.workloads.operators.products import FullyConnected

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu", "leaky_relu", "hard_swish", "sigmoid", "tanh")
_DRAWS = 64


@dataclass(frozen=True)
class Experts(Composite):
    """Adds up each token's chosen experts, weighted by the softmax of their scores. It takes:

    the tokens            [..., width]
    the router's scores   [..., experts]
    gate and up weights   [experts, inner, width] each
    down weights          [experts, width, inner]
    """

    kind = "experts"
    parts = 40

    chosen: int
    """The experts of each token."""
    activation: str = "silu"
    normalised: bool = True
    """Whether the softmax is over the chosen experts alone, and not over all."""
    routing: tuple[tuple[int, ...], ...] | None = None
    """Each token's experts, where they are known. A program is compiled for one routing."""
    seed: int = 0
    """Of the routing that is timed where the real one is not known."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require_floats(inputs, 5, 5)
        x, scores, gate, up, down = inputs
        require(all(each.is_constant for each in (gate, up, down)), "needs constant weights")
        require(len(gate.shape) == 3, f"needs {gate.name} to have 3 dimensions")
        count, inner, width = gate.shape
        same("widths", x.shape[-1], width)
        same("shapes of scores", scores.shape, (*x.shape[:-1], count))
        same("shapes of weights", (up.shape, down.shape), (gate.shape, (count, width, inner)))
        whole("chosen", self.chosen, (1, count))
        whole("seed", self.seed, NOT_NEGATIVE)
        require(self.activation in ACTIVATIONS, f"needs an activation among {list(ACTIVATIONS)}")
        require_flags(normalised=self.normalised)
        if self.routing is not None:
            whole("routing", self.routing, (0, count - 1), (x.size // width, self.chosen))
            require(all(len(set(own)) == self.chosen for own in self.routing), "routes a token to one expert twice")
        return TensorType(x.shape, x.dtype)

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 3 * self.chosen * result.size * inputs[2].shape[1]

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        x, scores, *weights = inputs
        of_an_expert = sum(each.nbytes for each in weights) // scores.shape[-1]
        return x.nbytes + scores.nbytes + len(self.in_use(inputs)) * of_an_expert, result.nbytes

    def routes(self, inputs: Sequence[Tensor]) -> np.ndarray:
        """The experts that are timed, as [tokens, chosen]."""
        if self.routing is not None:
            return np.array(self.routing)
        *tokens, count = inputs[1].shape
        return _seeded_routes(prod(tokens), count, self.chosen, self.seed)

    def in_use(self, inputs: Sequence[Tensor]) -> list[int]:
        """The experts that some token goes to."""
        return np.flatnonzero(np.bincount(self.routes(inputs).ravel())).tolist()

    def best(self, scores: np.ndarray) -> np.ndarray:
        """The real routing, as [tokens, chosen]."""
        return np.argsort(-scores.reshape(-1, scores.shape[-1]), axis=1, kind="stable")[:, : self.chosen]

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, scores, gate, up, down = inputs
        routes = self.best(scores) if self.routing is None else np.array(self.routing)
        tokens = x.reshape(len(routes), -1)
        shares = np.take_along_axis(FUNCTIONS["softmax"](scores.reshape(len(routes), -1).astype(np.float64)), routes, 1)
        if self.normalised:
            shares /= shares.sum(1, keepdims=True)
        total = np.zeros(tokens.shape)
        for expert in set(routes.ravel().tolist()):
            rows, ranks = np.nonzero(routes == expert)
            hidden = self._activation.reference([tokens[rows] @ gate[expert].T]) * (tokens[rows] @ up[expert].T)
            total[rows] += shares[rows, ranks, None] * (hidden @ down[expert].T)
        return total.reshape(x.shape).astype(np.float32)

    @property
    def _activation(self) -> Function | Clamp:
        return Clamp(0.0, np.inf) if self.activation == "relu" else Function(self.activation)

    def expand(self, into: Expansion, name: str, inputs: Sequence[str]) -> str:
        """Each expert in use gathers its tokens, so its weights are read once. The others appear nowhere."""
        x, scores, *weights = inputs
        operands = [into.tensors[each] for each in inputs]
        routes, in_use, (count, inner, width) = self.routes(operands), self.in_use(operands), operands[2].shape
        into.notes[self.note] = None
        into.idle_weights += 3 * (count - len(in_use)) * inner * width
        tokens = reshaped(into, x, [len(routes), width], f"{name}.tokens")
        shares = self._shares(into, f"{name}.shares", scores, routes)
        results, places, done = [], np.empty_like(routes), 0
        for expert in in_use:
            rows, ranks = np.nonzero(routes == expert)
            own = _rows(into, f"{name}.{expert}.tokens", tokens, rows)
            results.append(self._one_expert(into, f"{name}.{expert}", own, weights, expert))
            places[rows, ranks] = done + np.arange(len(rows))
            done += len(rows)
        if len(routes) > 1 or len(results) == 1:
            stack = into.derive(Concat(axis=0), f"{name}.results", results) if len(results) > 1 else results[0]
            by_rank = [_rows(into, f"{name}.choice{rank}", stack, places[:, rank]) for rank in range(self.chosen)]
        else:
            by_rank = [results[place] for place in places[0]]
        terms = []
        for rank, result in enumerate(by_rank):
            share = sliced(into, shares, {1: slice(rank, rank + 1)}, f"{name}.share{rank}")
            terms.append(into.derive(Mul(), f"{name}.weighted{rank}", [result, share]))
        total = reduce(lambda a, b: into.derive(Add(), f"{name}.sum", [a, b]), terms)
        return reshaped(into, total, into.shape(x), f"{name}.result")

    def _one_expert(self, into: Expansion, name: str, x: str, weights: Sequence[str], expert: int) -> str:
        def product(part: str, stack: str, given: str) -> str:
            w = into.item(f"{name}.{part}.weight", stack, expert)
            no_bias = into.zeros(into.fresh(f"{name}.{part}.bias"), into.shape(w)[0])
            return into.derive(FullyConnected(), f"{name}.{part}", [given, w, no_bias])

        gate, up = product("gate_proj", weights[0], x), product("up_proj", weights[1], x)
        active = into.derive(self._activation, f"{name}.{self.activation}", [gate])
        return product("down_proj", weights[2], into.derive(Mul(), f"{name}.gated", [active, up]))

    def _shares(self, into: Expansion, name: str, scores: str, routes: np.ndarray) -> str:
        """The weight of each token's experts, as [tokens, chosen]."""
        tokens, count = len(routes), into.shape(scores)[-1]
        if not self.normalised:
            scores = into.derive(Function("softmax"), f"{name}.all", [scores])
        places = into.literal(f"{name}.places", (routes + count * np.arange(tokens)[:, None]).astype(np.int32))
        flat = reshaped(into, scores, [tokens * count], f"{name}.flat")
        picked = into.derive(Gather(axis=0), f"{name}.chosen", [flat, places])
        return into.derive(Function("softmax"), name, [picked]) if self.normalised else picked

    @property
    def note(self) -> str:
        """What a result must say of it."""
        routing = "the real routing of these inputs, as the float model finds it"
        if self.routing is None:
            routing = f"a seeded routing (seed {self.seed}): even, and alike in all layers. Values get the real one"
        return f"the router's scores are computed, but picking the best is not charged. The experts follow {routing}"


def _rows(into: Expansion, name: str, x: str, rows: np.ndarray) -> str:
    if np.array_equal(rows, np.arange(into.shape(x)[0])):
        return x
    return into.derive(Gather(axis=0), name, [x, into.literal(f"{name}.rows", rows.astype(np.int32))])


@lru_cache(maxsize=16)
def _seeded_routes(tokens: int, count: int, chosen: int, seed: int) -> np.ndarray:
    """All experts are equally likely. One draw serves every layer, so it is one that uses as many as are expected."""
    random = np.random.default_rng(seed)
    expected = round(count * (1 - (1 - chosen / count) ** tokens))
    for _ in range(_DRAWS):
        routes = random.random((tokens, count)).argsort(axis=1)[:, :chosen]
        if np.count_nonzero(np.bincount(routes.ravel())) == expected:
            break
    return routes
