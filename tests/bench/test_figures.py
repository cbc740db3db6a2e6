"""Short runs of the benchmarks that count errors, and so do not depend on the machine's speed."""

import pytest

from simduct.bench import late
from simduct.bench.coverage import CASES, coverage_of
from simduct.bench.service import clients


@pytest.mark.slow
def test_the_gate_tells_oracles_from_luck():
    assert late.promoted(7, 0.0, 100, 2000) <= 0.05
    assert late.promoted(7, 0.15, 100, 2000) >= 0.8


@pytest.mark.slow
def test_many_clients_with_random_cuts_get_no_wrong_result():
    wrong, _ = clients(8, 3)
    assert wrong.value == 0
    assert " 0 cuts" not in wrong.detail


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CASES][:-1])
def test_the_interval_covers_a_known_return(name):
    found = coverage_of(CASES[name], trials=60, episodes=500)
    assert found.by_blocks >= 0.85
    assert found.by_episodes < 0.5
