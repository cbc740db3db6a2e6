import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from simduct.envs.autoreset import Autoreset

ENDED = np.array([True, False, True])


def test_next_step_resets_the_instances_that_the_caller_has_not():
    autoreset = Autoreset("NextStep")
    assert not autoreset.after_step(ENDED)
    autoreset.after_reset([0])
    assert autoreset.before_step().tolist() == [False, False, True]
    assert ENDED.tolist() == [True, False, True]
    autoreset.after_step(np.zeros(3, bool))
    assert autoreset.before_step() is None


def test_same_step_resets_at_once_and_leaves_nothing_due():
    autoreset = Autoreset("SameStep")
    assert autoreset.after_step(ENDED)
    assert autoreset.before_step() is None
    assert not autoreset.after_step(np.zeros(3, bool))


def test_disabled_refuses_a_step_until_every_ended_instance_is_reset():
    autoreset = Autoreset("Disabled")
    assert not autoreset.after_step(ENDED)
    autoreset.after_reset(np.array([True, True, False]))
    with pytest.raises(ResetNeeded):
        autoreset.before_step()
    autoreset.after_reset()
    assert autoreset.before_step() is None
