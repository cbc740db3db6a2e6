"""The loop, an exported graph and a live task scale, clip and slew as the formulas say."""

import numpy as np
import pytest
from deployed import commands_both_ways, exported, policy_for
from plants import SLIDER, slider_task
from shop import events, query

import simduct as sd
from simduct import live

STEPS, PERIOD, START, SLEW = 16, 0.5, 1.5, 0.6
POSITION = sd.Signal("m", -0.5, 1.25)


def task_from(safe):
    actions = {"speed": sd.Signal("m/s", -3, 1, slew=SLEW, safe=safe)}
    observations = {"position": POSITION}
    return slider_task(
        actions=actions, observations=observations, start={"position": START}, horizon=None
    )


POLICY = policy_for(task_from(0), seed=1)


@pytest.fixture(scope="module")
def expected():
    """Positions and commands by hand. The first is not slewed, as a live task's is not."""
    positions, commands, limited = [START], [], 0
    for _ in range(STEPS):
        seen = min(max((positions[-1] - 0.375) / 0.875, -1), 1)
        wanted = -1 + 2 * POLICY(np.array([[seen]])).item()
        last = commands[-1] if commands else wanted
        commands.append(min(max(wanted, last - SLEW * PERIOD), last + SLEW * PERIOD))
        positions.append(positions[-1] + PERIOD * commands[-1])
        limited += commands[-1] != wanted
    assert 0 < limited < STEPS - 1
    return positions[:-1], commands


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_loop_and_the_graph(tmp_path, expected, compiled):
    _, commands = expected
    task = task_from(commands[0])
    envs = sd.make_vec(task, SLIDER, compile=compiled)
    graph = exported(tmp_path, POLICY, task)
    of_graph, of_loop = commands_both_ways(graph, envs, POLICY, STEPS)["speed"]
    assert of_loop.ravel() == pytest.approx(commands, abs=1e-5)
    assert of_graph.ravel() == pytest.approx(commands, abs=1e-5)


def test_a_live_task(tmp_path, expected):
    positions, commands = expected
    task = live.Task(
        streams={"events": live.Stream(["position"])},
        observations={"position": POSITION},
        actions=task_from(0).actions,
        outcomes={"paid": live.Outcome(lambda position: 0 * position)},
        wait=1,
    )
    rows = [(k * PERIOD, position) for k, position in enumerate(positions)]
    data = events(tmp_path / "events.jsonl", "time position", rows)
    live.run(task, data, tmp_path / "ledger", policy=POLICY.__call__)
    applied = [command for (command,) in query(tmp_path / "ledger", "SELECT action FROM decisions")]
    assert applied == pytest.approx(commands, abs=1e-5)
