import math

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from plants import SLIDER, slider_task

import simduct as sd


def treacherous(position, trap):
    """Each trap springs once the slider has passed 1.5 m."""
    if position < 1.5:
        return -1.0
    if trap == 4:
        raise RuntimeError("a bug")
    if trap == 5:
        return np.zeros(2)[int(position)]
    return math.sqrt(-position) if trap == 1 else 1 / (trap - 2) if trap == 2 else -1.0


TASK = slider_task(
    start={"trap": 0, "luck": sd.Uniform(0, 1), "odds": 0},
    derived={"born": lambda luck, odds: math.log(luck - odds)},
    rewards=[treacherous],
    ends=[lambda position: position > 1.5],
    signals={"position": sd.Signal("m", sane=100)},
)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("trap", [1, 2])
def test_a_fault_truncates_with_the_last_valid_observation(compile, trap):
    env = sd.make(TASK, SLIDER, compile=compile)
    env.reset(seed=0, options={"trap": trap})
    last, *_ = env.step([1])
    observation, *rest = env.step([1])
    assert observation == last
    assert rest == [0, False, True, {"fault": "diverged"}]
    assert env.faults == {"diverged": 1}


@pytest.mark.parametrize("compile", [True, False])
def test_a_state_past_its_sanity_bound_is_a_fault_and_no_ending(compile, caplog):
    env = sd.make(TASK, SLIDER, compile=compile)
    env.reset(seed=4, options={"gain": 101})
    assert env.step([1])[1:] == (0, False, True, {"fault": "diverged"})
    assert 'step 1 of episode 0 of seed 4: signal "position" is 101 m, past its' in caplog.text


@pytest.mark.parametrize(("trap", "exception"), [(4, RuntimeError), (5, IndexError)])
def test_an_exception_is_a_fault_when_compiled_and_reaches_the_debugger_when_not(trap, exception):
    compiled, plain = (sd.make(TASK, SLIDER, compile=each) for each in (True, False))
    for env in (compiled, plain):
        env.reset(options={"trap": trap, "position": 1})
    assert compiled.step([1])[4] == {"fault": "error"}
    with pytest.raises(exception):
        plain.step([1])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_fault_leaves_the_other_instances_alone(mode):
    traps = np.zeros(130)
    traps[[3, 129]] = 1, 4
    hit, spared = (sd.make_vec(TASK, SLIDER, 130, autoreset_mode=mode, threads=2) for _ in range(2))
    hit.reset(seed=0, options={"trap": traps})
    spared.reset(seed=0)
    for step in range(5):
        *ours, infos = hit.step(np.ones((130, 1)))
        for own, other in zip(ours, spared.step(np.ones((130, 1))), strict=False):
            assert np.array_equal(own[traps == 0], other[traps == 0])
            assert np.isfinite(own).all()
        assert ("fault" in infos) == (step == 1)
        if step == 1:
            assert infos["fault"][infos["_fault"]].tolist() == ["diverged", "error"]
            assert np.array_equal(infos["_fault"], traps != 0)


def test_a_faulted_reset_is_retried():
    envs = sd.make_vec(TASK, SLIDER, 100)
    envs.reset(seed=0, options={"odds": 0.3})
    assert (envs.signals()["luck"] > 0.3).all()
    assert envs.faults["diverged"] > 20


def test_a_faulted_autoreset_is_retried_and_is_no_step():
    task = slider_task(
        horizon=1,
        start={"luck": sd.Uniform(-0.3, 1)},
        derived={"born": lambda luck: math.log(luck)},
    )
    envs = sd.make_vec(task, SLIDER, 30, compile=False)
    envs.reset(seed=0)
    before = envs.faults.total()
    envs.step(np.ones((30, 1)))
    observations, rewards, terminated, truncated, infos = envs.step(np.ones((30, 1)))
    assert envs.faults.total() > before
    assert not np.any([observations[:, 0], rewards, terminated, truncated])
    assert infos == {}


def test_faults_that_keep_coming_raise():
    env = sd.make(TASK, SLIDER, fault_limit=3)
    with pytest.raises(
        sd.FaultError, match=r"3 episodes in a row .* outside its domain.* line \d+"
    ):
        env.reset(options={"odds": 2})


def test_a_good_episode_restores_the_budget():
    env = sd.make(TASK, SLIDER, fault_limit=2)
    for trap in (1, 0, 1, 0, 1):
        env.reset(options={"trap": trap, "position": 1})
        env.step([1])
    assert env.faults == {"diverged": 3}
