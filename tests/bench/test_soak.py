import pytest

from simduct.bench.soak import our_ppo, run_soak, their_ppo


@pytest.mark.slow
@pytest.mark.parametrize("learner", [our_ppo, their_ppo])
def test_a_short_soak(learner):
    result = run_soak(learner, 20)
    assert result.injected.total() >= 20
    assert set(result.injected) == {"crash", "timeout", "error", "diverged"}
    assert result.counted == result.injected
    assert (result.non_finite, result.leaks) == (0, 0)
