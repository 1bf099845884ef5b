"""The server, as SimPy processes whose clock is in seconds: one for each request, and one for each lane.

A lane is a batch that the machine works on. Most machines have one; a pipeline has one for each stage.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from math import nan
from typing import NamedTuple, Protocol

from simpy import Container, Environment, Event, Resource

from archsim.kernel.events import Process, Ranked, now
from archsim.serving.programs import Cost, Shape
from archsim.serving.traffic import Lengths, Traffic

_GAP_DIGITS = 9
"""Gaps between tokens are counted by the nanosecond, so that equal steps share an entry."""


class Limits(NamedTuple):
    batch: int
    """Requests in the server at once, over all lanes."""
    prefill_batch: int
    chunk: int
    """Prompt tokens in one step."""
    kv_bytes: int
    lanes: int = 1
    prefill_lanes: int = 1
    """The share of the pipeline that one prefill keeps busy."""


class Steps(Protocol):
    limits: Limits

    def prefill(self, batch: int, tokens: int, done: int = 0) -> Cost: ...

    def decode(self, batch: int, context: int) -> Cost: ...

    def kv_bytes(self, context: int) -> int: ...


@dataclass(slots=True)
class Job:
    """A request, and the times at which things happened to it."""

    lengths: Lengths
    arrived: float
    done: Event
    admitted: float = nan
    started: float = nan
    first_token: float = nan
    finished: float = nan
    prefilled: int = 0


class Level(NamedTuple):
    """The server's state from `time` on."""

    time: float
    queued: int
    admitted: int
    kv_bytes: int


class Server:
    """Serves the traffic to its end as it is made, and keeps the record."""

    def __init__(self, traffic: Traffic, steps: Steps) -> None:
        self.traffic, self.steps, self.limits = traffic, steps, steps.limits
        self.env = Environment()
        self.jobs: list[Job] = []
        self.levels: list[Level] = []
        self.token_gaps: Counter[float] = Counter()
        self.time_by_shape: Counter[Shape] = Counter()
        """Seconds of the whole machine, so a step in one of two lanes counts half."""
        self.joules = 0.0
        self._queued = 0
        self._places = Resource(self.env, self.limits.batch)
        self._free_memory = Container(self.env, self.limits.kv_bytes, init=self.limits.kv_bytes)
        self._free_lanes = Container(self.env, self.limits.lanes, init=self.limits.lanes)
        self._lanes = [_Lane(self) for _ in range(min(self.limits.lanes, self.limits.batch))]
        self.env.process(self._arrive())
        self.env.run()

    def _arrive(self) -> Process:
        for lengths, time in zip(self.traffic.lengths, self.traffic.times, strict=True):
            yield self.env.timeout(max(time - self.env.now, 0))
            self.jobs.append(Job(lengths, self.env.now, self.env.event()))
            self.env.process(self._serve(self.jobs[-1]))

    def _serve(self, job: Job) -> Process:
        """First come, first served. A request takes the memory for its whole answer at once, so none is evicted."""
        needed = self.steps.kv_bytes(job.lengths.context)
        self._note_level(queued=+1)
        with self._places.request() as place:
            yield place
            yield self._free_memory.get(needed)
            job.admitted = self.env.now
            min(self._lanes, key=lambda lane: lane.held).take(job)
            self._note_level(queued=-1)
            yield job.done
            yield self._free_memory.put(needed)
            self._note_level(queued=0)

    def _note_level(self, queued: int) -> None:
        self._queued += queued
        in_use = self.limits.kv_bytes - int(self._free_memory.level)
        self.levels.append(Level(self.env.now, self._queued, sum(lane.held for lane in self._lanes), in_use))

    @property
    def is_decoding(self) -> bool:
        return any(lane.decoding for lane in self._lanes)

    def step(self, shape: Shape, cost: Cost, starting: list[Job]) -> Process:
        lanes = self.limits.prefill_lanes if shape.phase == "prefill" else 1
        can_contend = self.limits.prefill_lanes > 1
        if can_contend:
            yield self._free_lanes.get(lanes)
        for job in starting:
            job.started = self.env.now
        yield self.env.timeout(cost.seconds)
        if can_contend:
            yield self._free_lanes.put(lanes)
        self.joules += cost.joules
        self.time_by_shape[shape] += cost.seconds * lanes / self.limits.lanes  # type: ignore[assignment]


class _Lane:
    """Takes turns: a chunk of the waiting prompts, and then one token for every request that is past its prompt."""

    def __init__(self, server: Server) -> None:
        self.held = self.decoding = 0
        self._server, self._env, self._limits = server, server.env, server.limits
        self._prompts: deque[Job] = deque()
        self._context_sum = self._decode_steps = 0
        self._ending: defaultdict[int, list[Job]] = defaultdict(list)
        """By the decode step that is their last."""
        self._last_tokens_at = 0.0
        self._has_freed_room = False
        self._woken = self._env.event()
        self._env.process(self._run())

    def take(self, job: Job) -> None:
        self.held += 1
        self._prompts.append(job)
        if not self._woken.triggered:
            self._woken.succeed()

    def _run(self) -> Process:
        while True:
            if was_idle := not self.held:
                self._woken = self._env.event()
                yield self._woken
            if was_idle or self._has_freed_room:
                self._has_freed_room = False
                yield Ranked(self._env, 0).fire(now(self._env))  # lets in all who can enter at this instant
            decoding_before = self.decoding
            if self._prompts:
                yield from self._prefill()
            if self.decoding:
                yield from self._decode(joined=self.decoding - decoding_before)

    def _prefill(self) -> Process:
        jobs, tokens = self._next_prompts()
        done = jobs[0].prefilled
        mean_tokens = round(sum(tokens) / len(jobs))
        cost = self._server.steps.prefill(len(jobs), mean_tokens, done)
        yield from self._server.step(Shape("prefill", len(jobs), done + mean_tokens), cost, [] if done else jobs)
        for job, count in zip(jobs, tokens, strict=True):
            job.prefilled += count
            if job.prefilled == job.lengths.prompt:
                self._start_answer(self._prompts.popleft())

    def _next_prompts(self) -> tuple[list[Job], list[int]]:
        """A part of one long prompt, or as many whole ones as make a chunk; and the tokens of each."""
        first, chunk = self._prompts[0], self._limits.chunk
        left = first.lengths.prompt - first.prefilled
        if first.prefilled or left > chunk:
            # Chunks are there to keep answers flowing, so with none under way the prompt goes in one piece.
            return [first], [min(left, chunk) if self._server.is_decoding else left]
        jobs: list[Job] = []
        for job in self._prompts:
            chunk -= job.lengths.prompt
            if chunk < 0 or len(jobs) == self._limits.prefill_batch:
                break
            jobs.append(job)
        return jobs, [job.lengths.prompt for job in jobs]

    def _start_answer(self, job: Job) -> None:
        job.first_token = self._env.now
        if job.lengths.generate == 1:
            self._finish(job)
            return
        self.decoding += 1
        self._context_sum += job.lengths.prompt + 1
        self._ending[self._decode_steps + job.lengths.generate - 1].append(job)

    def _decode(self, joined: int) -> Process:
        batch, began = self.decoding, self._env.now
        context = round(self._context_sum / batch)
        yield from self._server.step(Shape("decode", batch, context), self._server.steps.decode(batch, context), [])
        for since, requests in ((began, joined), (self._last_tokens_at, batch - joined)):
            if requests:
                self._server.token_gaps[round(self._env.now - since, _GAP_DIGITS)] += requests
        self._last_tokens_at = self._env.now
        self._decode_steps += 1
        self._context_sum += batch
        for job in self._ending.pop(self._decode_steps, ()):
            self.decoding -= 1
            self._context_sum -= job.lengths.context + 1
            self._finish(job)

    def _finish(self, job: Job) -> None:
        job.finished = self._env.now
        self.held -= 1
        self._has_freed_room = True
        job.done.succeed()
