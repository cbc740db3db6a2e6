import dataclasses

import numpy as np
import pytest
from scipy import special
from shop import guessing, query, random_bars, trained

import simduct as sd
from simduct import live
from simduct.envs.steps import CREDITS
from simduct.learn.algorithms.ppo.learner import PPO
from simduct.live.deciding.logic import TaskLogic
from simduct.live.policies.calling import scripted
from simduct.live.scenario import LiveTarget
from simduct.policy.policy import actor_outputs
from simduct.tasks import recommend, trading


def late(delay, **changes):
    """A guess of the hint's sign earns 1, `delay` events later. No observation recalls it."""

    def carry(guess, was, count, queue):
        return {"count": count + 1, "queue": (2 * queue + (guess * was > 0)) % 2**delay}

    parts = {
        "paper": live.Paper(carry, {"count": 0, "queue": 0}),
        "actions": {"guess": sd.Signal("", levels=[-1, 1], safe=1)},
        "outcomes": {
            "right": live.Outcome(
                lambda queue: 1.0 * (queue >= 2 ** (delay - 1)),
                when=lambda count: count > delay,
                credit=live.ByWindow(delay=delay, decisions=1),
            )
        },
        "wait": delay,
        "horizon": 100,
    }
    return guessing(**parts | changes)


@pytest.mark.parametrize("name", ["trading", "recommend"])
def test_a_replay_credits_each_decision_as_the_loop_does(tmp_path, name):
    task, data = recommend.build(1, 150), None
    if name == "trading":
        task, data = trading.build(), random_bars(tmp_path / "bars.csv", 300)
    task = dataclasses.replace(task, horizon=1000)
    live.run(task, data, tmp_path / "ledger")
    wanted = dict(query(tmp_path / "ledger", "SELECT decision, reward FROM settled"))
    scenario = LiveTarget("task", task).with_data({"": {"address": data}} if data else {}, "0.999")
    envs, play, found = scenario.replay(2, credited=True), scripted(TaskLogic(task)), {}
    seen, _ = envs.reset(options={"time": 0})
    for step in range(1, 140):
        seen, *_, infos = envs.step(play(seen))
        for instance, age, reward in zip(*infos[CREDITS][:3], strict=True):
            found[instance, step - age] = reward
    assert len(found) > 150
    assert len({*found.values()}) > 2
    assert found == {(instance, step): wanted[step] for instance, step in found}


def test_ppo_learns_from_each_step_once_and_with_the_reward_that_it_earned():
    envs = LiveTarget("task", late(7, horizon=40)).replay(4, credited=True)
    ppo, seen = PPO(envs, sd.Preset(num_envs=4, rollout=5), 0), []
    for _ in range(16):
        rollout = ppo.collect()[0]
        hints, guesses = (
            a[rollout.valid][:, 0] for a in (rollout.observations[:-1], rollout.actions)
        )
        assert (rollout.rewards[rollout.valid] == ((hints > 0) == guesses)).all()
        seen += hints.tolist()
    assert len(seen) == pytest.approx(4 * (33 + 32), abs=8)


@pytest.mark.parametrize("credit", [True, False])
@pytest.mark.slow
def test_only_credit_lets_it_learn_from_a_late_reward(tmp_path, credit):
    policy = sd.load_policy(trained(late(30), tmp_path, credit=credit, discount=0.5))
    hints = np.random.default_rng(0).normal(size=(1000, 1)) / 8
    scores = actor_outputs(policy, hints)
    sure = special.softmax(scores, axis=1)[np.arange(1000), (hints[:, 0] > 0) * 1].mean()
    assert sure > 0.9 if credit else sure < 0.7


def test_a_wait_longer_than_any_episode_is_explained(tmp_path):
    with pytest.raises(sd.InputError, match="credit=false"):
        trained(guessing(wait=1000, horizon=20), tmp_path, num_envs=2)
