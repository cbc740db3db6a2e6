"""Intervals of a live task's scores rest on disjoint blocks of time."""

import numpy as np
import pytest
from scipy import stats

import simduct as sd
from simduct import live
from simduct.learn.evaluation import comparison
from simduct.learn.evaluation.blocks import BlockSums, interval_of_episodes
from simduct.learn.evaluation.scoring import Score, ScoredEpisodes, evaluate
from simduct.live.scenario import LiveTarget
from simduct.policy import runs


def staking(gains, horizon, **changes):
    """Each step earns its gain, and ten times the stake. Scripted play stakes 1, and idle 0."""
    parts = {
        "streams": {"events": live.Stream(["gain"])},
        "observations": {"gain": sd.Signal("", -10, 10)},
        "actions": {"stake": sd.Signal("", levels=[0, 1], safe=0)},
        "signals": {"total": sd.Signal()},
        "paper": live.Paper(lambda total, gain: {"total": total + gain}, {"total": 0}),
        "rewards": {"gain": lambda gain, stake: gain + 10 * stake},
        "wait": 0,
        "horizon": horizon,
        "scripted": lambda gain: np.ones_like(gain),
        "generate": lambda _: {"events": {"time": np.arange(len(gains)), "gain": gains}},
    }
    return LiveTarget("staking", live.Task(**parts | changes), held_out_from=0)


def half(interval):
    return (interval[1] - interval[0]) / 2


def test_without_overlap_the_interval_is_students_over_the_blocks():
    earned = np.tile([1.0, 3.0], 3)
    (blocks := BlockSums([1, 2, 3, 4, 5])).add(
        0, np.arange(6).repeat(50), earned.repeat(50)[:, None], np.ones(300, bool)
    )
    found = interval_of_episodes(earned.repeat(50), blocks.deviations(300)[0])
    assert found == pytest.approx(tuple(stats.ttest_1samp(earned, 0).confidence_interval()))


def test_more_episodes_of_the_same_events_buy_no_precision():
    target = staking(np.random.default_rng(0).normal(size=1000), 20)
    few, many = (evaluate(target, None, count, 0)["idle"] for count in (1000, 4000))
    known = 2 * 20 / np.sqrt(1000)  # Two standard errors of 20 times the mean gain.
    for interval in (few.interval, many.interval, many.tally_intervals["total"]):
        assert 0.6 * known < half(interval) < 2 * known


def test_luck_that_two_policies_share_leaves_their_difference():
    scripted = evaluate(staking(np.random.default_rng(0).normal(size=400), 20), None, 200, 0)[
        "scripted"
    ]
    assert half(scripted.interval) > 1
    assert scripted.leads["idle"].interval == pytest.approx((200, 200))


def test_what_every_episode_earns_at_its_end_is_no_luck():
    outcomes = {"end": live.Outcome(5.0, when=lambda last_step: last_step)}
    target = staking(np.zeros(200), 20, rewards={}, outcomes=outcomes, wait=1)
    assert evaluate(target, None, 200, 0)["idle"].interval == pytest.approx((5, 5))


@pytest.mark.parametrize(("events", "blocks"), [(21, 1), (79, 3), (81, 4), (5000, 10)])
def test_a_block_is_as_long_as_an_episode_and_too_few_give_no_interval(events, blocks):
    target = staking(np.random.default_rng(0).normal(size=events), 20)
    assert target.held_out_period({})[1].blocks == blocks
    assert (evaluate(target, None, 50, 0)["idle"].interval is None) == (blocks < 4)


def test_seeds_that_agree_do_not_hide_the_luck_of_their_period(tmp_path):
    luck, played = np.tile([-1.0, 1.0], 5), {}
    for name, seed, mean in (("a", 0, 0), ("a", 1, 0), ("b", 0, 1), ("b", 1, 1)):
        (run := tmp_path / f"{name}{seed}").mkdir()
        record = dict.fromkeys(["target", "model", "settings", "steps", "finished", "from"])
        runs.save_record(run, record | {"algorithm": name, "seed": seed})
        played[str(run)] = ScoredEpisodes(
            Score(mean, 0, 1, 0, 9, 0, 0), np.full(9, mean), mean * luck
        )
    groups = comparison.group_runs(played)
    (difference,) = comparison.differences(played, groups)
    expected = stats.ttest_1samp(1 + 10 * luck, 0).confidence_interval()
    assert groups[1].interval == difference.interval == pytest.approx(tuple(expected))


def test_estimates_from_a_log_allow_for_a_shock_that_all_keys_share():
    random, times, held = np.random.default_rng(0), np.tile(np.arange(40), 25), []
    for _ in range(60):
        rewards = random.normal(size=40)[times] + random.normal(size=1000)
        log = random.integers(2, size=1000), np.full(1000, 0.5), rewards, [0, 1]
        found = live.estimate(*log, times=times)
        held.append([e.low < 0 < e.high for e in (found.ips, found.snips, found.doubly_robust)])
    assert np.mean(held, axis=0).min() >= 0.88
    assert live.estimate(*log, times=times % 3).ips.high == np.inf
    with pytest.raises(sd.InputError, match="times must be 1,000"):
        live.estimate(*log, times=[1, 2])
