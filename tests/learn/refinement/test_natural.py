"""The actor that refinement trains, against `Policy` and finite differences."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from refined import actor_weights

from simduct.learn.refinement.natural import NaturalActor
from simduct.policy.policy import Policy, actor_outputs

SHAPES = pytest.mark.parametrize("widths", [[3, 2], [3, 6, 2], [3, 5, 7, 4, 2]], ids=str)
SCALE, ALL = np.array([2.0, 1.0]), np.ones(3, bool)
INPUTS = np.random.default_rng(0).normal(size=(3, 300))
INPUTS[0, :5] = 100  # The normaliser clips these.


def played(weights, inputs=INPUTS):
    """The scaled outputs of a `Policy`, in double precision."""
    exact = {name: each.astype(np.float64) for name, each in weights.items()}
    policy = Policy(exact, Box(-np.inf, np.inf, (3,), np.float64), Box(-1, 1, (2,)))
    return SCALE[:, None] * actor_outputs(policy, inputs.T).T


@SHAPES
def test_it_plays_as_the_policy_does_and_returns_its_weights(widths):
    actor = NaturalActor(weights := actor_weights(widths), SCALE, ALL)
    np.testing.assert_allclose(actor(INPUTS), played(weights), atol=1e-5)
    np.testing.assert_equal(actor.weights(), weights)


@SHAPES
def test_its_derivatives_equal_finite_differences(widths):
    actor, nudge = NaturalActor(weights := actor_weights(widths), SCALE, ALL), 0.01
    deltas, gains = actor.backward(actor.forward(INPUTS))
    for index, push in enumerate(nudge * np.eye(3)[..., None]):
        change = played(weights, INPUTS + push) - played(weights, INPUTS - push)
        np.testing.assert_allclose(gains[:, index], change / (2 * nudge), atol=1e-4)
    for depth, delta in enumerate(deltas[:-1]):
        bias = weights[name := f"actor.{depth}.bias"]
        for unit, push in enumerate(nudge * np.eye(len(bias))):
            change = played(weights | {name: bias + push}) - played(weights | {name: bias - push})
            np.testing.assert_allclose(delta[:, unit], change / (2 * nudge), atol=1e-4)


def step_towards(actor, wanted, size):
    values = actor.forward(INPUTS)
    actor.ascend(values, actor.backward(values)[0], wanted - values[-1], np.ones(300), size)


@SHAPES
def test_a_step_has_the_size_that_was_asked_for(widths):
    actor = NaturalActor(actor_weights(widths), SCALE, ALL)
    before = actor(INPUTS)
    step_towards(actor, np.tanh(INPUTS[:2]), 0.001)
    moved = np.linalg.norm(actor(INPUTS) - before, axis=0)[::3]
    assert np.sqrt(np.mean(moved**2)) == pytest.approx(0.001, rel=0.05)


def test_steps_fit_a_function_without_an_unseen_input():
    weights, wanted = actor_weights([3, 8, 2]), np.tanh([INPUTS[1], INPUTS[1] - INPUTS[0]])
    weights["actor.0.weight"][:, 2] = 0
    actor = NaturalActor(weights, SCALE, np.array([True, True, False]))
    for size in np.linspace(0.05, 0, 100):
        step_towards(actor, wanted, size)
    assert np.abs(played(actor.weights()) - wanted).mean() < 0.02
    assert not actor.weights()["actor.0.weight"][:, 2].any()
