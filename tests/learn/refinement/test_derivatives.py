"""The plant's slopes, and the gradients that the adjoint makes of them."""

import dataclasses
import math

import numpy as np
import pytest
from corrections import PI
from refined import MODEL, TASK, actor_weights

import simduct as sd
from simduct.kernel import rows
from simduct.learn.refinement.adjoint import ClosedLoop
from simduct.learn.refinement.natural import NaturalActor
from simduct.learn.refinement.plant import Linearised, Plant, States
from simduct.policy.controller.translated import embed
from simduct.policy.scripted import ScriptedPolicy

COUNT = 64
SMOOTH = dataclasses.replace(
    TASK, rewards={"near": lambda x, target: math.cos(2 * (x - target))}, dtype="float64"
)


def studied(task=SMOOTH, controller=None, steps=3, trips=()):
    """A plant, an actor for it, and their states after so many steps."""
    embedded = controller and embed(ScriptedPolicy(task, controller))
    plant = Plant(sd.make_vec(task, MODEL, COUNT, incidents=False), embedded)
    states = plant.reset(0)
    inputs = len(plant.inputs(states))
    actor = NaturalActor(actor_weights([inputs, 5, 1]), np.ones(1), np.ones(inputs, bool))
    for _ in range(steps):
        states = plant.step(states, actor(plant.inputs(states)))
    plant.study(states, actor, trips)
    return plant, actor, states


def test_the_slopes_of_a_linear_plant_are_its_matrices():
    plant, _, states = studied()
    x, target = plant.inputs(states) * [[2], [1]]
    steps = plant.linearised(states, outputs := np.linspace(-0.9, 0.9, COUNT)[None])
    # Euler's step is x + 0.1 * (u - 0.5 * x), and u is 0.5 + 2.5 * output.
    after = 0.95 * x + 0.1 * (0.5 + 2.5 * outputs[0])
    worth = -2 * np.sin(2 * (after - target))
    state_seen_command = [[0.95, 0.95 / 2, 0, 0], [0.25, 0.25 / 2, 0, 1]]
    assert steps.valid.all()
    assert not steps.blocked.any()
    np.testing.assert_allclose(steps.results[0], after)
    np.testing.assert_allclose(
        steps.slopes[:, :4].T, [np.transpose(state_seen_command)] * COUNT, atol=1e-8
    )
    np.testing.assert_allclose(steps.slopes[:, 4], np.outer([0.95, 0.25], worth), atol=2e-4)


def test_a_blocked_output_has_the_slope_from_inside_its_limit():
    plant, _, states = studied()
    outputs = np.resize([-3, -1, 0, 1, 3.0], (1, COUNT))
    for _ in ("backward", "forward"):
        steps = plant.linearised(states, outputs)
        np.testing.assert_array_equal(steps.blocked, np.trunc(outputs / 3))
        np.testing.assert_allclose(steps.slopes[1, 0], 0.25)


@pytest.mark.parametrize("steps", [3, 4, 5])
def test_the_state_is_found_even_if_all_episodes_end_together(steps):
    plant, *_ = studied(dataclasses.replace(SMOOTH, horizon=4), steps=steps)
    assert plant.layout.state == slice(1)


def test_a_delay_longer_than_the_trial_is_part_of_the_state():
    late = {"u": sd.Signal("m/s", -2, 3, delay=4)}
    plant, *_ = studied(dataclasses.replace(SMOOTH, horizon=100, actions=late))
    assert plant.layout.state == slice(1 + 40)


def test_nothing_is_learned_where_the_controller_raises():
    plant, _, states = studied(controller=lambda x: math.sqrt(x))
    x = 2 * plant.inputs(states)[0]
    steps = plant.linearised(states, np.zeros((1, COUNT)))
    assert 0 < (x > 0).sum() < COUNT
    np.testing.assert_array_equal(steps.valid, x > 0)
    assert np.isfinite(steps.slopes).all()


@pytest.mark.parametrize(
    ("signal", "controller"),
    [({}, None), ({"delay": 0.2}, None), ({"slew": 3}, None), ({}, PI)],
    ids=["plain", "delay", "slew", "correction"],
)
def test_the_adjoint_equals_a_finite_difference_of_the_return(signal, controller):
    length, fade, nudge = 8, 0.9, 1e-3
    task = dataclasses.replace(SMOOTH, horizon=9, actions={"u": sd.Signal("m/s", -2, 3, **signal)})
    plant, actor, first = studied(task, controller)

    def play(pushes):
        """Play a window with these additions to the outputs. An episode ends within it."""
        states, played, values, rewards = first, [], [], []
        plant._live[...] = first.table
        for push in pushes:
            played.append(states)
            values.append(actor.forward(plant.inputs(states)))
            states = plant.step(states, values[-1][-1] + push)
            rewards.append(states.read(rows.REWARD))
        return (
            States.joined(played),
            [*map(np.hstack, zip(*values, strict=True))],
            np.array(rewards),
        )

    def by_step(values):
        return values.reshape(*values.shape[:-1], length, COUNT)

    played, values, _ = play(np.zeros(length))
    steps = Linearised(*map(by_step, plant.linearised(played, values[-1])))
    loop = ClosedLoop(plant.layout, steps, by_step(actor.backward(values)[1]), fade)
    worth = np.zeros_like(steps.results)
    worth[plant.layout.reward] = 1
    (found,) = loop.gradients(worth, math.inf) * (steps.blocked == 0)
    assert (np.abs(found) > 0.01).mean() > 0.2
    assert steps.blocked.any() == ("slew" in signal)
    for step, push in enumerate(nudge * np.eye(length)):
        change = (play(push)[2] - play(-push)[2]) / (2 * nudge)
        expected = fade ** (np.arange(length) - step) @ change
        # A few instances meet the slew limit within the nudge.
        assert np.isclose(found[step], expected, atol=2e-3).mean() > 0.95
    assert np.abs(loop.gradients(worth, 0.05)).max() == pytest.approx(0.05)
