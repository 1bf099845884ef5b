import pytest
from simpy import Environment

import archsim
from archsim.config.loader import load_machine
from archsim.isa.rk3588 import named
from archsim.machines.rk3588.board import Board
from archsim.memory.load_counter import LoadCounter, Reading

MICROSECOND = 10**6


def sampler(env, counter, ticks, readings):
    for tick in ticks:
        yield env.timeout(tick - env.now)
        readings.append((yield counter.sample()))


def test_a_reading_has_what_has_crossed_the_bus_and_not_what_is_still_queued():
    env, readings = Environment(), []
    counter = LoadCounter(env, peak_bytes_per_tick=8)
    counter.feed(10, 20, 80)
    counter.feed(30, 40, 40)

    env.run(env.process(sampler(env, counter, [5, 15, 25, 35, 50], readings)))

    assert [each[:2] for each in readings] == [(5, 0), (15, 40), (25, 80), (35, 100), (50, 120)]
    assert readings[3].load_since(readings[1]) == 60 / (20 * 8)


def test_the_counter_sleeps_between_samples():
    env = Environment()
    counter = LoadCounter(env, peak_bytes_per_tick=1)
    counter.feed(0, 10**9, 10**9)

    env.run()

    assert env.now == 0
    env.run(10**8)
    assert env.run(counter.sample()) == Reading(10**8, 10**8, 1)


def test_another_process_sees_the_load_rise_in_mid_run_and_disturbs_nothing():
    machine = load_machine("rk3588")
    (first, second), readings = named("gemv1_gemv2").stages[0], []
    jobs = [first, second.model_copy(update={"start_us": 100})]
    board = Board(machine)
    ticks = [each * MICROSECOND for each in (10, 100, 110, 200)]
    board.env.process(sampler(board.env, board.port.counter, ticks, readings))

    watched, unwatched = board.run(jobs).timeline(), Board(machine).run(jobs).timeline()

    one_core = 6.91 / 33.792  # its top rate over the port's peak
    assert readings[1].load_since(readings[0]) == pytest.approx(one_core, rel=0.01)
    assert readings[3].load_since(readings[2]) == pytest.approx(3 * one_core, rel=0.01)
    assert (watched.ticks, watched.counters) == (unwatched.ticks, unwatched.counters)


def test_the_reported_load_is_the_counters(monkeypatch):
    def load():
        return archsim.run("rk3588", "gemv1", overrides={"sample.measure_ns": 1e5}).to_dict()["dmc_load"]

    whole, feed = load(), LoadCounter.feed
    monkeypatch.setattr(LoadCounter, "feed", lambda self, start, end, size: feed(self, start, end, size / 2))

    assert load() == pytest.approx(whole / 2)
