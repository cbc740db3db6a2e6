"""No command of a live task moves faster than its slew limit, and none sticks."""

import itertools
import json
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest
from shop import events, query

import simduct as sd
from simduct import live

RAMP = sd.Signal("MW", -1, 1, slew=0.1)


def plant(**changes):
    """The scripted policy asks for the event's `x`."""
    parts = {
        "streams": {"events": live.Stream(["x"], key="key")},
        "observations": {"x": sd.Signal()},
        "actions": {"a": RAMP},
        "outcomes": {"paid": live.Outcome(lambda x: 0 * x)},
        "scripted": lambda x: x,
        "sandbox": live.Sandbox(penalty=1),
        "wait": 2,
    }
    return live.Task(**parts | changes)


def played(folder, task, asked, times=None, **options):
    """The command, the proposal and the refusal of every decision, as columns."""
    rows = zip(times or range(len(asked)), asked, itertools.repeat("k"))
    live.run(
        task, events(folder / "events.jsonl", "time x key", rows), folder / "ledger", **options
    )
    found = query(folder / "ledger", "SELECT action, proposed, refusal FROM decisions")
    return [[*column] for column in zip(*found, strict=True)]


@pytest.mark.parametrize("signal", [RAMP, sd.Signal("", levels=[-1, 0, 1], slew=0.1)])
def test_a_first_decision_has_no_limit(tmp_path, signal):
    assert played(tmp_path, plant(actions={"a": signal}), [1, 1]) == [[1, 1], *[[None] * 2] * 2]


def test_a_distant_command_is_approached(tmp_path):
    commands, proposed, refusals = played(tmp_path, plant(), [0] + [0.25] * 4)
    assert commands == pytest.approx([0, 0.1, 0.2, 0.25, 0.25])
    assert proposed == [None, 0.25, 0.25, None, None]
    assert refusals == [None, "slew of a", "slew of a", None, None]


@pytest.mark.parametrize(("bad", "reason"), [(7, "range of a"), (0.5, "rule"), (-0.75, "risk")])
def test_a_refusal_ramps_to_the_safe_command(tmp_path, bad, reason):
    sandbox = live.Sandbox(rules={"rule": lambda a: a != 0.5}, risk=lambda a: -a, risk_limit=0.5)
    commands, _, refusals = played(tmp_path, plant(sandbox=sandbox), [0.25] * 4 + [bad] * 4)
    assert commands[3:] == pytest.approx([0.25, 0.15, 0.05, 0, 0])
    assert (commands[-2], refusals[4:]) == (0, [reason] * 4)


def test_a_fallback_ramps_and_is_not_refused(tmp_path):
    task = plant(scripted=lambda x: np.where(x < 0, np.nan, x))
    commands, proposed, refusals = played(tmp_path, task, [0.25] * 4 + [-1] * 3)
    assert commands[3:] == pytest.approx([0.25, 0.15, 0.05, 0])
    assert (proposed[4:], refusals[4:]) == ([0, 0, None], [None] * 3)


def test_a_step_towards_a_proposal_obeys_the_rules(tmp_path):
    task = plant(sandbox=live.Sandbox(rules={"rough zone": lambda a: (a < 0.15) | (a > 0.35)}))
    commands, _, refusals = played(tmp_path, task, [0, 0.5, 0.5])
    assert commands == pytest.approx([0, 0.1, 0])
    assert refusals == [None, "slew of a", "rough zone"]


def test_events_at_one_time_move_nothing(tmp_path):
    commands, *_ = played(tmp_path, plant(), [0, 1, 1, 0.1000005, -1], [0, 1, 1, 1, 1])
    assert commands == [0, 0.1, 0.1, 0.1, 0.1]


def test_an_infinite_slew_is_no_limit(tmp_path):
    task = plant(actions={"a": sd.Signal("", -1, 1, slew=np.inf)})
    assert played(tmp_path, task, [1, -1, 1], [0, 0, 1])[0] == [1, -1, 1]


def test_a_level_beyond_one_steps_reach_is_taken_once_its_time_has_passed(tmp_path):
    task = plant(actions={"a": sd.Signal("", levels=[2, 0, 1], slew=0.4)})
    commands, *_ = played(tmp_path, task, [0] * 9 + [2] * 5 + [9] * 5)
    assert commands[8:] == [0, 1, 1, 1, 2, 2, 2, 1, 1, 1, 0]


def test_a_ledger_goes_on_when_its_levels_get_a_slew(tmp_path):
    """Without a slew, and without the note, its keys' rows are those of release 0.1.0."""
    asked, parts = [2] * 3 + [0] * 6, {"window": 3, "features": {"sum": live.Sum("x", 4)}}
    parts["observations"] = {"x": sd.Signal(), "sum": sd.Signal()}
    free, slow = (
        plant(actions={"a": sd.Signal("", levels=[0, 1, 2], slew=slew)}, **parts)
        for slew in (None, 0.5)
    )
    played(tmp_path, free, asked[:3])
    with closing(sqlite3.connect(tmp_path / "ledger")) as ledger, ledger:
        ledger.execute("DELETE FROM notes WHERE name = 'kept'")
    played(tmp_path, slow, asked[:5])
    assert played(tmp_path, slow, asked)[0] == [2, 2, 2, 2, 1, 1, 0, 0, 0]
    (seen,) = query(tmp_path / "ledger", "SELECT observation FROM decisions WHERE id = 4")[0]
    assert np.frombuffer(seen, "<f4").tolist() == [2, 4, 2, 6, 0, 6]


def test_the_first_real_order_is_not_bound_by_a_command_on_paper(tmp_path):
    sent = []
    task = plant(
        executor=live.Executor(lambda order: sent.append(order.commands["a"]), oldest=None)
    )
    assert played(tmp_path, task, [1] * 12)[0][-1] == 1
    played(tmp_path, task, [1] * 12 + [-1, 0, 0], execute=True)
    assert sent == pytest.approx([-1, -0.9, -0.8])


@pytest.mark.parametrize("acts", [False, True], ids=["failed", "acted without an answer"])
def test_the_receiver_sees_no_jump_after_an_order_that_was_not_sent(tmp_path, acts):
    received, over = [], threading.Event()

    def send(order):
        if order.time == 3 and not acts:
            raise OSError
        received.append((order.time, order.commands["a"]))
        if order.time == 3:
            over.wait()

    task = plant(executor=live.Executor(send, attempts=1, timeout=0.5, oldest=None))
    played(tmp_path, task, [0, 1, 1, 1, -1, -1], execute=True)
    over.set()
    times, commands = np.diff(received, axis=0).T
    assert (np.abs(commands) <= 0.1 * times + 1e-12).all()
    assert received[-1][1] == pytest.approx(0.1 if acts else 0)


def test_a_key_is_not_forgotten_before_its_command_could_have_returned(tmp_path):
    with pytest.raises(sd.InputError, match="forget=20"):
        played(tmp_path, plant(forget=19), [1])
    commands, *_ = played(tmp_path, plant(forget=20), [0, 1, -1, 1], [0, 10, 31, 32])
    assert commands == [0, 1, -1, -0.9]


@pytest.mark.parametrize("seed", range(8))
def test_random_proposals_keep_to_the_slews_in_the_loop_and_the_replay(tmp_path, seed):
    random, slews, safe = np.random.default_rng(seed), np.array([0.3, 0.7]), [1, -1]
    kind = {"levels": [3, -2, 1, -1, 0]} if seed % 2 else {"low": -2, "high": 3, "scaled": False}
    task = plant(
        actions={
            name: sd.Signal("", **kind, slew=slews[k], safe=safe[k]) for k, name in enumerate("ab")
        },
        sandbox=live.Sandbox(rules={"sum": lambda a, b: a + b < 4}, penalty=1),
        observations={"x": sd.Signal("", 0, 200, scaled=False)},
    )
    times = np.cumsum(random.choice([0, 0.5, 1, 4], 200))
    actions = random.integers(6, size=(40, 2)) if seed % 2 else random.uniform(-2.3, 3.3, (40, 2))
    actions = np.repeat(actions, 5, axis=0)
    stored, *_ = played(
        tmp_path, task, range(200), times.tolist(), policy=lambda x: actions[x[:, 0].astype(int)]
    )
    commands = np.array([*map(json.loads, stored)])
    for column, slew in zip(commands.T, slews, strict=True):
        changes = [0, *np.flatnonzero(np.diff(column)) + 1] if seed % 2 else range(200)
        assert len(changes) > 10
        for old, new in itertools.pairwise(changes):
            assert abs(column[new] - column[old]) <= slew * (times[new] - times[old]) + 1e-9

    env = live.make(task, tmp_path / "events.jsonl", period="all")
    env.reset(options={"time": times[0]})
    for action, expected in zip(actions[:-1], commands, strict=False):
        env.step(action)
        assert [env.signals()[name] for name in "ab"] == expected.tolist()
