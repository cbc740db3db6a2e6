import minari
import numpy as np
import pytest
from gymnasium import spaces
from plants import SLIDER, python, simduct, slider_task
from stock import NAME, load

import simduct as sd
from simduct.data.noise import ActionNoise
from simduct.learn.recording import record, recorded
from simduct.targets.simulated import SimulatedTarget


def target(scripted=None, model=SLIDER, **changes):
    uneven = {"start": {"position": sd.Uniform(0, 9, "m")}, "ends": [lambda position: position > 9]}
    problem = sd.Problem(slider_task(**uneven | changes), model, scripted=scripted)
    return SimulatedTarget("slider.py:problem", problem, supervision={"compile": False})


def forward():
    return 2.0


def by_seed():
    return {details["seed"]: episode for episode, details in load()}


def test_the_episodes_are_those_of_the_first_seeds_however_long_they_are():
    found = []
    for count in (1, 4, 20):
        result = record(target(forward), NAME, 9, "scripted", num_envs=count, overwrite=True)
        found.append({seed: each.observations.tolist() for seed, each in by_seed().items()})
    assert found[0] == found[1] == found[2]
    assert sorted(found[0]) == [*range(min(found[0]), min(found[0]) + 9)]
    assert len({len(each) for each in found[0].values()}) > 3
    returns = [episode.rewards.sum() for episode in by_seed().values()]
    assert (result.episodes, result.mean_return) == (9, pytest.approx(np.mean(returns)))


def test_appending_repeats_no_seed_and_no_actions():
    for _ in range(3):
        result = record(target(ends=[]), NAME, 4, "random", append=True)
    assert len(by_seed()) == result.total_episodes == 12
    assert len({episode.actions.tobytes() for episode in by_seed().values()}) == 12


def test_the_same_seed_gives_the_same_dataset():
    found = []
    for seed in (3, 3, 4):
        record(target(), NAME, 3, "random", seed=seed, noise=0.5, overwrite=True)
        found.append([episode.observations.tolist() for episode, _ in load()])
    assert found[0] == found[1] != found[2]


def test_a_controller_forgets_between_episodes():
    counting = sd.Controller(lambda count: (count / 5, count + 1), memory=["count"])
    record(target(counting), NAME, 8, "scripted", num_envs=2)
    for episode in by_seed().values():
        np.testing.assert_allclose(episode.actions[:, 0], np.arange(len(episode)) / 10)


def test_an_episode_that_faults_at_once_is_replaced():
    sane, start = sd.Signal("m", sane=2.5), sd.Uniform(0, 2.5, "m")
    risky = target(forward, observations={"position": sane}, start={"position": start})
    result = record(risky, NAME, 10, "scripted", num_envs=3)
    assert result.endings["faulted"] == len(seeds := by_seed()) == 10
    assert max(seeds) - min(seeds) >= 10


def test_an_endless_episode_is_cut():
    result = record(target(horizon=None, ends=[]), NAME, 3, "random", max_steps=7, num_envs=2)
    assert [(len(each), each.truncations[-1], d["cut"]) for each, d in load()] == [(7, 1, 1)] * 3
    assert result.endings["cut"] == 3


def test_agents_count_as_episodes():
    three = sd.Signal("m", -9, 9, shape=(3,))
    carts = sd.Equations(lambda push: push, states={"position": three}, inputs={"push": three})
    parts = {"actions": {"push": three}, "observations": {"position": three}, "ends": []}
    record(target(model=carts, agents=3, **parts), NAME, 7, "random", num_envs=2)
    assert [d["agent"][-1] for _, d in load()] == [*"0120120"]
    assert minari.load_dataset(NAME).action_space.shape == (1,)


def test_a_resumed_run_drops_what_came_after_its_checkpoint():
    def run(**options):
        envs = recorded(found := target(horizon=1), found.make(2), NAME, **options)
        counts = []
        for seed in (0, 10):
            envs.reset(seed=seed + 100 * len(options))
            envs.step(np.zeros((2, 1)))
            counts.append(envs.flush())
        envs.close()
        return counts

    run(keep=run()[0])
    assert list(by_seed()) == [0, 1, 100, 101, 110, 111]


def test_noise_has_the_size_that_was_asked():
    space = spaces.Tuple([spaces.Box(np.float32([0, -np.inf]), 10), spaces.Discrete(4, start=1)])
    noise = ActionNoise(space, 20_000, 0.2)
    noise.seed(0)
    pushed, chosen = noise((np.full((20_000, 2), 5), np.ones(20_000, int)))
    np.testing.assert_allclose([pushed.mean(0), pushed.std(0)], [[5, 5], [1, 0.2]], rtol=0.02)
    np.testing.assert_allclose(np.bincount(chosen)[1:] / 20_000, [0.85, *[0.05] * 3], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": -1}, "--noise is the deviation"),
        ({"noise": np.nan}, "--noise is the deviation"),
        ({"episodes": 0}, "number of episodes"),
        ({"max_steps": 0}, "--max-steps"),
        ({"num_envs": 0}, "--num-envs"),
        ({"policy": "scripted"}, "no scripted controller"),
        ({"seed": -1}, "The seed"),
    ],
)
def test_bad_input_overwrites_nothing(options, message):
    record(target(), NAME, 1, "random")
    with pytest.raises(sd.InputError, match=message):
        record(target(), NAME, **{"episodes": 2, "policy": "random", "overwrite": True, **options})
    assert len(load()) == 1


@pytest.mark.slow
def test_the_command_records_any_gymnasium_id():
    answer = simduct("record", "CartPole-v1", "--dataset", NAME, "--episodes", 5, "--json")
    env = minari.load_dataset(NAME).recover_environment()
    for seed, episode in by_seed().items():
        seen = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in episode.actions)]
        np.testing.assert_equal(episode.observations, seen)
    assert (answer["episodes"], answer["steps"]) == (5, sum(map(len, by_seed().values())))
    audit = simduct("audit", NAME, "--json")
    assert (audit["findings"], audit["skipped"]) == ([], {})
    assert "another environment" in simduct("audit", NAME, "--target", "CartPole-v0", status=1)


@pytest.mark.slow
def test_the_commands_mix_policies_on_a_compiled_task():
    arguments = "record", "simduct/Pendulum-v0", "--dataset", NAME, "--episodes", 20, "--json"
    random = simduct(*arguments, "--policy", "random")
    assert "--append" in simduct(*arguments, status=2)["error"]
    expert = simduct(*arguments, "--noise", 0.1, "--append")
    assert expert["mean_return"] > -400 > -900 > random["mean_return"]
    env = minari.load_dataset(NAME).recover_environment()
    for seed, episode in by_seed().items():
        env.reset(seed=seed)
        assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()
    assert "Errors: 0. Warnings: 0." in simduct("audit", NAME)


@pytest.mark.slow
def test_without_the_extra_the_commands_load_and_say_what_to_install():
    script = "import sys; sys.modules['minari'] = None; from simduct_command import main\n"
    script += "assert not {'pyarrow', 'h5py', 'filelock'} & set(sys.modules); main()"
    done = python("-c", script, "audit", NAME)
    assert (done.returncode, 'pip install "simduct[data]"' in done.stderr) == (2, True)
