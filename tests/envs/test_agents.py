import dataclasses
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo.test import parallel_api_test, parallel_seed_test
from plants import simduct, trajectory

import simduct as sd

THREE = sd.Signal("m", shape=(3,))
CARTS = sd.Equations(
    lambda speed: speed,
    states={"position": THREE},
    inputs={"speed": sd.Signal("m/s", shape=(3,))},
    method="euler",
)
RACE = sd.Task(
    period=1,
    horizon=6,
    agents=["a", "b", "c"],
    actions={"speed": sd.Signal("m/s", -1, [1, 2, 3], scaled=False, safe=-0.25)},
    observations={"position": THREE, "time": sd.Signal("s"), "speed": sd.Signal("m/s", shape=(3,))},
    start={"position": [0, 0, 0]},
    rewards={
        "pace": lambda speed: speed,
        "lead": sd.Shaping(lambda position: position, discount=1),
    },
    ends={"won": lambda position: position >= 3, "lost": lambda position: position < -2},
    dtype="float64",
)


def race(task=RACE, **options):
    env = sd.make_parallel(task, CARTS, compile=False, **options)
    env.reset(seed=0)
    return env


def speeds(**given):
    return {agent: np.array([speed]) for agent, speed in given.items()}


@pytest.mark.parametrize("levels", [None, [-1, 0, 1]])
def test_pettingzoo_passes_it(levels):
    task = dataclasses.replace(
        RACE, actions={"speed": sd.Signal("m/s", -1, 1, shape=3, levels=levels)}
    )
    task = dataclasses.replace(task, start={"position": sd.Uniform([-1] * 3, 2)}, horizon=30)
    with warnings.catch_warnings(action="error"):
        parallel_api_test(race(task), 200)
        parallel_seed_test(lambda: race(task))
    assert race(task).action_space("a") == (
        spaces.Discrete(3) if levels else spaces.Box(-1, 1, (1,), np.float64)
    )


def test_each_agent_has_its_own_part():
    env = race(details=True)
    assert [env.action_space(agent).high[0] for agent in env.agents] == [1, 2, 3]
    observations, rewards, _, _, infos = env.step(speeds(c=2, a=0.5, b=1))
    assert observations["c"].tolist() == [2, 1, 2]
    assert rewards == {"a": 1, "b": 2, "c": 4}
    assert infos["a"]["rewards"] == {"pace": 0.5, "lead": 0.5}
    assert env.state().tolist() == [0.5, 1, 2, 1, 0.5, 1, 2]


def test_a_finished_agent_leaves_and_gets_its_safe_action():
    env = race(details=True)
    _, rewards, terminated, _, infos = env.step(speeds(a=0, b=0, c=3))
    assert (terminated, rewards["c"]) == ({"a": False, "b": False, "c": True}, 3)
    assert (env.agents, infos["c"]["ends"]) == (["a", "b"], {"won": True, "lost": False})
    for _ in range(5):
        *results, _ = env.step(speeds(a=0, b=0, c=3))
        assert all(set(each) == {"a", "b"} for each in results)
    assert (env.agents, results[3]) == ([], {"a": True, "b": True})
    assert env.signals()["position"][2] == 3 - 5 * 0.25
    with pytest.raises(ResetNeeded):
        env.step({})
    assert len(env.reset()[0]) == 3
    assert env.step(speeds(c=1))[1]["c"] == 2


def test_as_one_agent_it_earns_the_sum_and_ends_with_the_last():
    env = sd.make(RACE, CARTS, compile=False, details=True)
    env.reset()
    steps = [env.step(np.array([-1, 2, 3])) for _ in range(3)]
    assert [step[1] for step in steps] == [-2 + 4 + 3, -2 + (2 - 2), -1 + 2]
    assert [step[2] for step in steps] == [False, False, True]
    assert steps[-1][4]["ends"] == {"won": True, "lost": True}


@pytest.mark.slow
def test_compiled_it_does_the_same():
    batches = (sd.make_vec(RACE, CARTS, 70, compile=compiled) for compiled in (False, True))
    np.testing.assert_equal(*(trajectory(envs, 15) for envs in batches))


def test_a_fault_truncates_all():
    env = race(dataclasses.replace(RACE, signals={"position": sd.Signal("m", shape=3, sane=2.5)}))
    _, rewards, terminated, truncated, infos = env.step(speeds(a=1, b=1, c=3))
    assert (set(rewards.values()), set(terminated.values()), set(truncated.values())) == (
        {0},
        {False},
        {True},
    )
    assert infos["a"]["fault"] == "diverged"
    assert (env.agents, len(env.incidents)) == ([], 1)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (speeds(d=1), 'no agent "d"'),
        (speeds(b=np.nan), 'Agent "b": action "speed" is nan'),
        ({"a": [1, 1]}, r'Agent "a": .*shape \(1,\)'),
        ([1, 1, 1], "a mapping"),
    ],
)
def test_a_bad_action_advances_nothing(actions, message):
    with pytest.raises(sd.InputError, match=message):
        (env := race()).step(actions)
    assert env.signals()["time"] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": 2}, r"first axis must be the 2 agents"),
        ({"agents": ["a", "a", "b"]}, "distinct names"),
        ({"agents": "abc"}, "list of names"),
        ({"agents": ()}, "has no agents"),
        ({"rewards": [lambda time: time]}, r"an array of shape \(3,\)"),
    ],
)
def test_a_bad_task_is_explained(changes, message):
    with pytest.raises(sd.InputError, match=message):
        race(dataclasses.replace(RACE, **changes)).step({})


def test_the_gate_waits_for_all():
    gate = race().gate()

    def play(agent, pause):
        return [(time.sleep(pause), gate.step(agent, [0.25]))[1] for _ in range(6)]

    with ThreadPoolExecutor() as pool:
        for steps in pool.map(play, "abc", [0, 0.002, 0.02]):
            assert [step[0].tolist() for step in steps] == [[k / 4, k, 0.25] for k in range(1, 7)]
            assert not any(step[4]["late"] for step in steps)
    with pytest.raises(ResetNeeded):
        gate.step("a", [0])


def test_a_late_agent_gets_its_safe_action_and_catches_up_with_the_clock():
    gate = (env := race()).gate(deadline=0.01)
    for _ in range(2):
        assert not gate.step("a", [1])[4]["late"]
    observation, reward, _, _, info = gate.step("b", [2])
    assert (observation.tolist(), reward) == ([-0.5, 2, -0.25], -1)
    assert info == {"time": 2, "late": True}
    assert gate.step("b", [2])[0].tolist() == [1.5, 3, 2]
    assert env.signals()["position"].tolist() == [1.75, 1.5, -0.75]


def test_a_prompt_reset_takes_nobodys_last_step():
    gate = race(dataclasses.replace(RACE, horizon=1)).gate(deadline=2)

    def play(agent):
        step = gate.step(agent, [1])
        gate.reset()
        return step

    with ThreadPoolExecutor() as pool:
        assert [step[1:4] for step in pool.map(play, "ab")] == [(2, False, True)] * 2
    assert gate.step("c", [1])[1:] == (-0.5, False, True, {"time": 1, "late": True})


def test_a_reset_or_an_error_leaves_nobody_waiting():
    gate = (env := race()).gate()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gate.step, "a", [1])
        while not waiting.done():
            gate.reset()
        assert isinstance(waiting.exception(), ResetNeeded)
        env.close()
        errors = [each.exception(10) for each in [pool.submit(gate.step, a, [1]) for a in "abc"]]
    assert all("closed" in str(error) for error in errors)


SHARED = """
import numpy as np
import simduct as sd

pair = sd.Signal("m", -2, 2, shape=(2,))
task = sd.Task(
    period=0.2,
    horizon=30,
    agents=2,
    actions={"speed": sd.Signal("m/s", -1, 1, shape=(2,))},
    observations={"noise": pair, "position": pair},
    start={"position": sd.Uniform([-1.5] * 2, 1.5), "noise": sd.Uniform([-1] * 2, 1, "m")},
    rewards={"time": lambda position: -np.abs(position)},
    ends={"home": lambda position: np.abs(position) < 0.1},
)
model = sd.Equations(lambda speed: speed, states={"position": pair}, inputs=task.actions)
preset = sd.Preset(steps=40_000, num_envs=32, rollout=32, learning_rate=3e-3, unseen=["noise"])
problem = sd.Problem(task, model, scripted=lambda position: -5 * position, preset=preset)
"""


@pytest.mark.slow
def test_one_policy_is_trained_for_all_and_ignores_what_is_unseen(tmp_path):
    (tmp_path / "pair.py").write_text(SHARED)
    answer = simduct(
        "train", tmp_path / "pair.py", "--out", tmp_path / "run", "--episodes", 99, "--json"
    )
    learned, scripted = (answer["scores"][name] for name in ("learned", "scripted"))
    assert (learned["episodes"], scripted["ends"]) == (99, {"home": 1})
    assert learned["ends"]["home"] > 0.95
    policy = sd.load_policy(tmp_path / "run")
    actions = policy(np.array([[0.9, 0.3], [-0.9, 0.3], [0, -0.3]]))[:, 0]
    assert actions[0] == actions[1] < 0 < actions[2]
    film = "--out", tmp_path / "a.gif", "--panels", "value", "--steps", 1
    assert simduct("watch", tmp_path / "run", *film, "--json")["frames"] == 2
    typo = "--out", tmp_path / "other", "--set", 'unseen=["nose"]'
    assert 'Did you mean "noise"' in simduct("train", tmp_path / "pair.py", *typo, status=2)


def test_a_misspelt_start_is_refused_and_another_option_is_ignored():
    env = sd.make_parallel("simduct/Fleet-v0", compile=False)
    name = max(sd.make_vec("simduct/Fleet-v0", compile=False).settable, key=len)
    with pytest.raises(sd.InputError, match=f'Did you mean "{name}"'):
        env.reset(options={name[:-1]: 0})
    np.testing.assert_equal(env.reset(seed=0, options={"options": 1}), env.reset(seed=0))
