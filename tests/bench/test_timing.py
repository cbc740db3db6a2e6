"""The benchmarks' arithmetic, on a clock of the test's own. No speed is asserted in a test."""

import pytest

from simduct.bench import timing
from simduct.bench.listing import BENCHMARKS


def test_a_race_gives_the_ratio_of_rates(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def taking(seconds, steps):
        def work():
            now[0] += seconds
            return steps

        return work

    figure = timing.race("work", taking(0.03, 600), taking(0.5, 2000), target=6)
    assert figure.value == pytest.approx(5)
    assert (figure.met, figure.detail) == (False, "20,000 against 4,000 steps/s")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cartpole", "pmsm", "threads", "ppo"])
def test_both_contenders_do_work(name, monkeypatch):
    monkeypatch.setattr(timing, "_TURN", 1e-3)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    figures = list(BENCHMARKS[name]())
    assert figures
    assert all(figure.value > 0 for figure in figures)
