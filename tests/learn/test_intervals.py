import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import simduct
from scipy import stats

from simduct.learn.evaluation.intervals import interval_of_difference, interval_of_mean

SIZES = st.integers(2, 6) | st.integers(2, 100_000)


@given(SIZES, SIZES)
def test_the_intervals_are_scipys(count, other_count):
    random = np.random.default_rng(count)
    values, others = random.normal(0, 1, count), random.normal(0, 5, other_count)
    alone = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval_of_mean([*values, np.nan]) == pytest.approx(
        tuple(alone), abs=1e-4 * np.ptp(alone)
    )
    welch = stats.ttest_ind(values, others, equal_var=False).confidence_interval()
    assert interval_of_difference(values, others) == pytest.approx(
        tuple(welch), abs=1e-4 * np.ptp(welch)
    )


def test_one_value_has_no_interval_and_equal_ones_have_no_width():
    assert interval_of_mean([1.0]) is interval_of_difference([1.0], [1.0, 2.0]) is None
    assert interval_of_difference([3, 3], [1, 1]) == interval_of_mean([2, 2]) == (2, 2)


@pytest.mark.slow
def test_eval_compares_runs_over_episodes_and_groups_of_them_over_seeds(tmp_path):
    named = []
    for steps, seed in [(1, 0), (1, 1), (30_000, 0), (30_000, 1)]:
        named.append(str(tmp_path / f"{steps}-{seed}"))
        given = "--steps", steps, "--seed", seed, "--episodes", 1, "--validations", 0
        simduct("train", "simduct/CartPole-v0", "--out", named[-1], *given)
    said = simduct("eval", *named, "--episodes", 50, "--json")
    means = [said["scores"][name]["mean_return"] for name in named]
    assert [group["runs"] for group in said["groups"]] == [named[:2], named[2:]]
    welch = stats.ttest_ind(means[2:], means[:2], equal_var=False).confidence_interval()
    assert said["differences"][0]["interval"] == pytest.approx(list(welch), rel=1e-3)

    alone = simduct("eval", named[0], "--episodes", 50, "--json")["scores"]["learned"]
    assert alone == said["scores"][named[0]]
    margin = stats.t.ppf(0.975, 49) * alone["std_return"] / 7
    assert np.ptp(alone["interval"]) == pytest.approx(2 * margin, rel=1e-3)

    same = simduct("eval", named[0], f"{named[0]}/last.safetensors", "--episodes", 50, "--json")
    assert same["differences"][0]["interval"] == [0, 0]
    assert "over episodes; better." in simduct("eval", named[0], named[2], "--episodes", 50)
