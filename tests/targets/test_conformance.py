"""What every implementation of `Target` promises its callers."""

import dataclasses
import json
import threading
from contextlib import closing

import cloudpickle
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from served import serving

from simduct.core.errors import InputError
from simduct.live.scenario import LiveTarget
from simduct.targets.finding import find_target
from simduct.targets.foreign import ForeignTarget
from simduct.targets.served import ServedTarget
from simduct.targets.simulated import SimulatedTarget, require_simulated

FILE = """
import simduct as sd
from simduct.tasks import pendulum

own = pendulum.problem
problem = sd.Problem(own.task, own.choose(None), scripted=own.scripted, compile=False)
del own
"""


@pytest.fixture(scope="module", params=[SimulatedTarget, ForeignTarget, LiveTarget, ServedTarget])
def target(request, tmp_path_factory):
    if request.param is ServedTarget:
        with serving("CartPole-v1") as server:
            yield found(server.url, ServedTarget)
    elif request.param is SimulatedTarget:
        (file := tmp_path_factory.mktemp("targets") / "plain.py").write_text(FILE)
        yield found(str(file), SimulatedTarget)
    else:
        name = "CartPole-v1" if request.param is ForeignTarget else "simduct/Trading-v0"
        yield found(name, request.param)


def found(name, kind):
    target = find_target(name)
    assert type(target) is kind
    return target


@pytest.mark.slow
def test_its_batches_and_its_factory_make_the_same_environment(target):
    lock = threading.Lock()
    with closing(cloudpickle.loads(cloudpickle.dumps(target)).env_factory()()) as env:
        first, _ = env.reset(seed=3)
        action = target.idle_action(env.action_space)
        assert env.action_space.contains(action)
        expected = env.step(action)[:2]
    for make in (
        lambda: target.make(1, False),
        lambda: target.batch(1, False),
        lambda: target.client_batch(1, AutoresetMode.NEXT_STEP, None, False, lock),
    ):
        with closing(make()) as envs:
            np.testing.assert_allclose(envs.reset(seed=3)[0][0], first)
            observations, rewards, *_ = envs.step(np.array([action]))
            np.testing.assert_allclose(observations[0], expected[0])
            assert rewards[0] == pytest.approx(expected[1])


def test_it_describes_the_batch_that_is_watched(target):
    with closing(target.watched_batch(1, False, drawn=False)) as envs:
        seen, actions = envs.single_observation_space, envs.single_action_space
        horizon = target.horizon(envs)
        assert target.stage(seen, actions, envs.metadata, horizon).horizon == horizon > 0
        places = [place for number in target.observed_numbers(seen) for place in number.places]
        assert places
        assert sorted(places) == sorted({*places} & {*range(seen.low.size)})
        if target.has_scripted:
            chosen = target.scripted_policy()(envs.reset(seed=0)[0])
            assert envs.action_space.contains(chosen.astype(actions.dtype))
        else:
            with pytest.raises(InputError, match="no scripted controller"):
                target.scripted_policy()
    assert target.recording_width(1, 100) == 1
    assert 1 <= target.recording_width(10**6, 100) <= target.traits.widest


def test_what_is_stored_of_it_is_json_and_is_the_same_when_found_again(target):
    def stored(each):
        facts = each.fingerprints(), each.resume_fingerprints(), each.wiring(), each.seen_until()
        return json.dumps(facts)

    assert stored(find_target(target.name)) == stored(target)
    assert (target.local_wiring() is not None) == target.has_signals


def test_only_a_live_task_has_data_and_periods(target):
    assert target.with_data(None) is target
    assert bool(target.seen_until()) == bool(target.held_out_period({})) == target.is_live
    if target.is_live:
        allowed = dataclasses.replace(target, allow_changed_task=True)
        earlier, period = allowed.with_data(None, "0.5").held_out_period({})
        assert earlier.allow_changed_task
        assert period.start < target.held_out_period({})[1].start
    else:
        with pytest.raises(InputError, match="no live task"):
            target.with_data(None, "0.5")


def test_only_a_simulated_task_has_models(target):
    assert target.with_model(None) == target
    if target.model_names:
        assert require_simulated(target) is target
    else:
        for ask in (require_simulated, lambda each: each.with_model("other")):
            with pytest.raises(InputError, match=r"signals (or|and) models"):
                ask(target)
