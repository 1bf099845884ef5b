"""One model on one machine, as a server sees it: what each step costs, and how many requests it can hold."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil

from archsim.errors import CompileError
from archsim.reports.records import Row
from archsim.serving.grid import Grid, ladder, spread
from archsim.serving.programs import Cost, Programs, RefusedError, Shape
from archsim.serving.server import Limits
from archsim.serving.traffic import Lengths
from archsim.workloads.footprint import shown_bytes

_USUAL_BATCH = 32
_SHORTEST_RUNG = 16
"""Of prompts. From two tokens up to it, a prefill's time is nearly a straight line."""
_CHECKS = {"decode": 3, "prefill": 2}


class Engine:
    def __init__(
        self, programs: Programs, requests: Sequence[Lengths], max_batch: int | None, chunk: int, ratio: float
    ) -> None:
        self.programs, self._ratio = programs, ratio
        self.warnings: list[str] = []
        self.notes: list[str] = []
        prompts, longest = {each.prompt for each in requests}, max(each.context for each in requests)
        self._contexts = spread(min(min(prompts) + 1, longest), longest, ratio**2)
        self._prompts = _prompt_lengths(min(prompts), max(prompts), chunk, ratio)
        self.longest_decode = programs.result(Shape("decode", 1, longest))
        self.longest_prefill = programs.result(Shape("prefill", 1, max(prompts)))

        lanes = programs.result(Shape("decode", 1, self._contexts[0]))["requests_in_flight"]
        prompts_at_once = (
            self.longest_prefill["prefill_tokens_per_second"] * self.longest_prefill["seconds"] / max(prompts)
        )
        # A pipeline overlaps single requests already, so a batch within one stage would gain nothing.
        wanted = min(max_batch or lanes, lanes) if lanes > 1 else max_batch or _USUAL_BATCH
        batch, kv_capacity = self._room(wanted, max(prompts), chunk)
        if batch < wanted:
            self.notes.append(f"memory holds the caches of {batch} requests at most, not {wanted}")
        elif max_batch and wanted < max_batch:
            self.notes.append(f"the pipeline holds {lanes} requests at most, not {max_batch}")
        self.limits = Limits(
            batch=batch,
            prefill_batch=min(ceil(batch / lanes), max(chunk // min(prompts), 1)),
            chunk=chunk,
            kv_bytes=kv_capacity,
            lanes=lanes,
            prefill_lanes=min(max(round(lanes / prompts_at_once), 1), lanes),
        )
        self._lay_grids()

    def decode(self, batch: int, context: int) -> Cost:
        return self._grids["decode"].cost(batch, context)

    def prefill(self, batch: int, tokens: int, done: int = 0) -> Cost:
        """A chunk costs what it adds to a prefill of the tokens before it, and no less than a prompt of its own."""
        grid = self._grids["prefill"]
        alone = grid.cost(batch, tokens)
        if not done:
            return alone
        before, after = grid.cost(batch, done), grid.cost(batch, done + tokens)
        return Cost(max(alone.seconds, after.seconds - before.seconds), max(alone.joules, after.joules - before.joules))

    def kv_bytes(self, context: int) -> int:
        """Exact where the cache grows evenly. Where sliding windows slow its growth, this errs on the large side."""
        above = bisect_left(self._contexts, context)
        high = self._kv_point(above)
        if above == 0 or high[0] == context:
            return high[1]
        low, lower = self._kv_point(above - 1), self._kv_point(above - 2) if above > 1 else (0, 0)
        return max(_on_line(low, high, context), min(_on_line(lower, low, context), high[1]))

    def shrink(self, refusal: RefusedError) -> None:
        """Lowers a limit to the largest batch that the machine takes. A refusal of one request alone is final."""
        shape = refusal.shape
        self.programs.result(shape._replace(batch=1))
        runs, refused, trial = 1, shape.batch, shape.batch - 1  # most often memory is short by a hair
        while refused - runs > 1:
            runs, refused = (trial, refused) if self.programs.runs(shape._replace(batch=trial)) else (runs, trial)
            trial = (runs + refused) // 2
        self.limits = self.limits._replace(prefill_batch=min(self.limits.prefill_batch, runs))
        if shape.phase == "decode":
            self.limits = self.limits._replace(batch=runs)
        self.warnings.append(f"the batch is held to {runs}, since {shape} is refused: {refusal.reason}")
        self._lay_grids()

    def checks(self, time_by_shape: Counter[Shape]) -> Iterator[Row]:
        """Simulates a few of the interpolated steps, evenly spread over the time that was spent in such steps."""
        for phase, grid in self._grids.items():
            shapes = [shape for shape in sorted(time_by_shape) if shape.phase == phase and grid.fits(shape)]
            shapes = [shape for shape in shapes if not grid.is_simulated(shape.batch, shape.length)]
            ends = list(accumulate(time_by_shape[shape] for shape in shapes))
            shares = [(index + 0.5) / _CHECKS[phase] for index in range(_CHECKS[phase])] if shapes else []
            for shape in dict.fromkeys(shapes[bisect_left(ends, share * ends[-1])] for share in shares):
                if self.programs.runs(shape):
                    guess, truth = grid.cost(shape.batch, shape.length), self.programs.cost(shape)
                    yield shape._asdict() | {
                        "seconds": truth.seconds,
                        "interpolated_seconds": guess.seconds,
                        "error": guess.seconds / truth.seconds - 1,
                        "energy_error": guess.joules / truth.joules - 1 if truth.joules else None,
                    }

    def _lay_grids(self) -> None:
        def fits(shape: Shape) -> bool:
            return shape.batch * self.kv_bytes(shape.length) <= self.limits.kv_bytes

        in_a_lane, cost = ceil(self.limits.batch / self.limits.lanes), self.programs.cost
        self._grids = {
            "decode": Grid("decode", ladder(1, in_a_lane, self._ratio), self._contexts, cost, fits),
            "prefill": Grid("prefill", ladder(1, self.limits.prefill_batch, self._ratio), self._prompts, cost),
        }

    def _kv_point(self, index: int) -> tuple[int, int]:
        result = self.programs.result(Shape("decode", 1, self._contexts[index]))
        return self._contexts[index], max(ceil(result["memory"]["kv_bytes"] / result["requests_in_flight"]), 1)

    def _room(self, wanted: int, longest_prompt: int, chunk: int) -> tuple[int, int]:
        """The most requests that memory could ever hold at once, and the bytes that are left for their caches."""
        decode, prefill = self.longest_decode["memory"], self.longest_prefill["memory"]
        least, most = self.kv_bytes(self._contexts[0]), self.kv_bytes(self._contexts[-1])

        def left_beside(batch: int) -> int:
            prompts = max(min(chunk / longest_prompt, batch), 1)
            decoding = (
                decode["weights_bytes"] + batch * decode["activation_bytes"] / self.longest_decode["requests_in_flight"]
            )
            prefilling = prefill["weights_bytes"] + prompts * prefill["activation_bytes"]
            return int(decode["capacity_bytes"] - max(decoding, prefilling))

        batch = bisect_left(range(1, wanted + 1), True, key=lambda n: max(n * least, most) > left_beside(n))
        if not batch:
            raise CompileError(
                f"The longest request needs {shown_bytes(most)} of KV cache, and {self.programs.machine.name} has "
                f"{shown_bytes(max(left_beside(1), 0))} left beside the weights and activations. Give it more "
                "memory, or shorten the requests."
            )
        return batch, left_beside(batch)


def _prompt_lengths(shortest: int, longest: int, chunk: int, ratio: float) -> Sequence[int]:
    """Besides the rungs, the lengths that steps most often have. With prompts all alike, most need no interpolation."""
    if ratio == 1:
        return range(1, longest + 1)
    common = {min(chunk, longest), longest % chunk or longest} if shortest == longest else {min(chunk, longest)}
    # Two tokens, since a machine may treat a single one quite differently, as a vector.
    return sorted({1, min(2, longest), *common, *ladder(_SHORTEST_RUNG, longest, ratio)})


def _on_line(first: tuple[int, int], second: tuple[int, int], x: int) -> int:
    """Rounded up."""
    (x0, y0), (x1, y1) = first, second
    return y0 - (y0 - y1) * (x - x0) // (x1 - x0)
