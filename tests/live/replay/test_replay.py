import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from plants import simduct
from shop import query, random_bars, shop, shop_data

import simduct as sd
from simduct import live

TRADING, FIRST = "simduct/Trading-v0", 1_600_000_000


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return random_bars(tmp_path_factory.mktemp("bars") / "bars.csv", 200)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_batch_equals_its_instances_alone(file, mode):
    options = {"data": file, "horizon": 4}
    ours = gymnasium.make_vec(TRADING, 3, autoreset_mode=mode, **options)
    theirs = SyncVectorEnv([lambda: gymnasium.make(TRADING, **options)] * 3, autoreset_mode=mode)
    np.testing.assert_equal(ours.reset(seed=7), theirs.reset(seed=7))
    for step, actions in enumerate(np.random.default_rng(0).uniform(-1.2, 1.2, (20, 3, 1))):
        own, other = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(own[:4], other[:4])
        for key in ("refusal", "final_obs"):
            np.testing.assert_equal([*own[4].get(key, ())], [*other[4].get(key, ())])
        mask = own[3] * (mode is AutoresetMode.DISABLED) | (np.arange(3) == step)
        if mask.any():
            np.testing.assert_equal(
                *(e.reset(options={"reset_mask": mask})[0] for e in (ours, theirs))
            )


def test_no_event_reaches_the_paper_executor_twice(tmp_path):
    paper = live.Paper(
        lambda time, seen: {"seen": time, "rate": 1 / (time - seen)}, {"seen": -1, "rate": 0}
    )
    envs = live.make_vec(
        shop(paper=paper, horizon=2),
        shop_data(tmp_path, [(k, "u", "", 0) for k in range(9)], [(0, "u", "", 0)]),
        2,
    )
    envs.reset(seed=0)
    assert [envs.step(np.zeros((2, 1)))[3].all() for _ in range(6)] == [False, True, False] * 2


def test_training_never_touches_the_held_out_period(file):
    for period, first, last in (("train", 20, 149), ("held_out", 150, 199)):
        envs = gymnasium.make_vec(
            TRADING, 500, data=file, period=period, split=FIRST + 150 * 60, horizon=10
        )
        times = [envs.reset(seed=0)[1]["time"]]
        for _ in range(12):
            envs.step(np.zeros((500, 1)))
            times.append(envs.signals()["time"])
        assert (np.min(times), np.max(times)) == (FIRST + 60 * first, FIRST + 60 * last)


def test_it_resets_to_any_point_of_its_period(file):
    env = gymnasium.make(TRADING, data=file, period="held_out")
    assert env.reset(options={"time": "2020-09-13 15:40"})[1]["time"] == FIRST + 194 * 60
    assert [env.step([0])[3] for _ in range(5)] == [False] * 4 + [True]
    for options, message in (
        ({"time": FIRST}, "has starts from"),
        ({"key": "X"}, "no key"),
        ({"tim": 1}, "options"),
        ({"time": "noon"}, "a date"),
    ):
        with pytest.raises(sd.InputError, match=message):
            env.reset(options=options)


def test_changing_later_bars_changes_no_earlier_observation(file, tmp_path):
    lines = file.read_text().splitlines(True)
    other = random_bars(tmp_path / "other.csv", 200, seed=1)
    other.write_text("".join(lines[:101] + other.read_text().splitlines(True)[101:]))
    seen = []
    for data in (file, other):
        env = gymnasium.make(TRADING, data=data)
        seen.append([env.reset(options={"time": 0})[0], *(env.step([0.5])[0] for _ in range(80))])
    np.testing.assert_equal(seen[0][:80], seen[1][:80])
    assert not np.array_equal(seen[0][80], seen[1][80])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*human")
@pytest.mark.parametrize("name", [TRADING, "simduct/Recommend-v0"])
def test_gymnasiums_checker_passes_and_stable_baselines_trains(name):
    from stable_baselines3 import PPO

    env = gymnasium.make(name, render_mode="rgb_array")
    assert env.metadata["data"] == "generated"
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    assert env.render().std() > 0
    for each in (gymnasium.make(name), sd.to_sb3(gymnasium.make_vec(name, 2))):
        learner = PPO("MlpPolicy", each, n_steps=64, n_epochs=1, device="cpu", seed=0)
        before = learner.policy.parameters_to_vector()
        assert np.abs(learner.learn(128).policy.parameters_to_vector() - before).max() > 0


@pytest.mark.slow
def test_a_run_is_trained_on_a_replay_and_then_decides_in_the_loop(file, tmp_path):
    run, ledger, few = tmp_path / "run", tmp_path / "ledger", ("--episodes", 8, "--json")
    trained = simduct("train", TRADING, "--data", file, "--out", run, "--steps", 1, *few)
    assert simduct("eval", run, *few)["scores"] == trained["scores"]
    assert simduct("eval", TRADING, "--policy", run, *few)["scores"] != trained["scores"]
    given = "--data", file, "--ledger", ledger, "--policy", run, "--dataset", "traded-v0"
    assert simduct("live", TRADING, *given, "--json")["transitions"] == 180 - 52
    policy = sd.load_policy(run)
    for seen, action, version in query(ledger, "SELECT observation, action, policy FROM decisions"):
        assert action == pytest.approx(policy(np.frombuffer(seen, "f").reshape(16, 5))[0], abs=1e-6)
        assert version.startswith("run@")
