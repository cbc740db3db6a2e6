"""A compiled controller does what the same controller does in Python."""

import contextlib
import ctypes
import itertools
import math
import random
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import ROOT, SLIDER, slider_task

import simduct as sd
from simduct.kernel.cpu.formulas import FrozenFormula
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.playing import Playing
from simduct.policy.compiled_scripted import CompiledScriptedPolicy, _log_once, compiled_if_possible
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.finding import find_target
from simduct.targets.simulated import SimulatedTarget

OBSERVED = {"pair": sd.Signal("", [-3, 0.1], [7, 0.4], shape=(2,)), "free": sd.Signal("")}
ACTED = {
    "continuous": {
        "both": sd.Signal("", [-1, 0.2], [5, 0.3], shape=(2,)),
        "one": sd.Signal("", -9, 9, scaled=False),
    },
    "discrete": {
        "both": sd.Signal("", levels=[4, -1, 0.25, 0], shape=(2,)),
        "one": sd.Signal("", levels=[-1, 1]),
    },
}


def both_ways(task, controller, count):
    compiled = CompiledScriptedPolicy(ScriptedPolicy(task, controller), count)
    return ScriptedPolicy(task, controller), compiled


def scripted_score(controller, episodes=5, **changes):
    problem = sd.Problem(slider_task(**changes), SLIDER, scripted=controller)
    return evaluate(SimulatedTarget("slider", problem), None, episodes, seed=0)["scripted"]


def mixing(free, total, pair, last, *, gain=0.5):
    return (pair[0] + last, pair[1]), total + free, total + gain * free, pair[0]


@pytest.mark.parametrize(
    ("kind", "dtype", "action_dtype"),
    [
        ("continuous", "float32", None),
        ("continuous", "float32", "float64"),
        ("discrete", "float64", None),
    ],
)
def test_actions_are_equal_to_the_last_bit(kind, dtype, action_dtype):
    task = slider_task(
        observations=OBSERVED, actions=ACTED[kind], dtype=dtype, action_dtype=action_dtype
    )
    plain, compiled = both_ways(task, sd.Controller(mixing, memory=["total", "last"]), 50)

    @given(st.integers(0, 2**32))
    def check(seed):
        generator = np.random.default_rng(seed)
        for policy in (plain, compiled):
            policy.forget(np.ones(50, bool))
        for _ in range(5):
            seen = generator.normal(0, [1, 1, 6], (50, 3)).astype(dtype)
            seen[:20] = seen[:20].round()  # These fall on limits, and halfway between levels.
            np.testing.assert_array_equal(compiled(seen), plain(seen), strict=True)
            restarted = generator.random(50) < 0.2
            for policy in (plain, compiled):
                policy.forget(restarted)

    check()


def troubled(position, count):
    if position == 1:
        raise KeyError("mine")
    if position == 2:
        return math.nan, count + 1
    if position == 3:
        return 1 / (position - 3), count + 1
    return count / 8 + 0 * math.sin(position), count + 1


@pytest.mark.parametrize(
    ("position", "kind"), [(1, KeyError), (2, sd.InputError), (3, ZeroDivisionError)]
)
def test_an_error_is_that_of_python_and_leaves_the_memory(position, kind):
    errors, calm = [], np.zeros((3, 1))
    for policy in both_ways(slider_task(), sd.Controller(troubled, memory=["count"]), 3):
        policy(calm)
        with pytest.raises(kind) as caught:
            policy(np.array([[0.0], [position], [0.0]]))
        errors.append(str(caught.value))
        assert policy(calm).tolist() == [[1 / 16]] * 3
    assert errors[0] == errors[1]


def test_python_decides_past_a_limit_of_compiled_code():
    plain, compiled = both_ways(slider_task(), sd.Controller(troubled, memory=["count"]), 2)
    for seen in np.array([[[0], [1e20]], [[1e20], [0]], [[0], [0]]]):
        assert compiled(seen).tolist() == plain(seen).tolist()


@pytest.mark.parametrize("calm_steps", [0, 1])
def test_a_wrong_shape_is_reported_as_in_python(calm_steps):
    task, errors = slider_task(actions={"both": ACTED["continuous"]["both"]}), []
    for policy in both_ways(task, lambda position: np.ones(2 + int(position)), 1):
        for _ in range(calm_steps):
            policy(np.zeros((1, 1)))
        with pytest.raises(ValueError, match="shape") as caught:
            policy(np.ones((1, 1)))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_a_missing_result_is_an_error():
    with pytest.raises(sd.InputError, match='gives NaN or None for "speed"'):
        scripted_score(lambda position: None if position else 1.0)


def ramp(position, count):
    return (count / 4 if position < 7 else math.inf), count + 1


def test_scoring_plays_inside_the_loop(monkeypatch):
    controller = sd.Controller(ramp, memory=["count"])
    plain = scripted_score(sd.Controller(ramp, memory=["count"], compile=False))
    monkeypatch.setattr(CompiledScriptedPolicy, "__call__", None)
    monkeypatch.setattr(ScriptedPolicy, "decide", None)
    assert scripted_score(controller) == plain
    assert plain.mean_return == sum(itertools.accumulate(min(n / 8, 1) for n in range(10)))


def test_scoring_raises_the_controllers_error():
    with pytest.raises(KeyError, match="mine"):
        scripted_score(sd.Controller(troubled, memory=["count"]), start={"position": 1 - 1 / 16})


def test_an_infinite_action_stops_the_loop():
    task = slider_task(actions={"speed": sd.Signal("m/s", scaled=False)})
    _, compiled = both_ways(task, sd.Controller(ramp, memory=["count"]), 1)
    assert not compiled.operations[0](0)
    compiled.observations[...] = 8
    assert compiled.operations[0](0)
    assert compiled(np.full((1, 1), 8.0)).tolist() == [[math.inf]]


class Counter:
    count = 0.0

    def __call__(self):
        return self.next

    @property
    def next(self):
        self.count += 0.125
        return self.count


def stateful(kind):
    """Return a new controller that keeps state outside its memory, or has another effect."""
    count, counter, generator = 0.0, Counter(), np.random.default_rng(0)
    array, listed, named = np.zeros(1), [0.0], {"count": 0.0}
    spaced, numbers, seeded = types.SimpleNamespace(count=0.0), itertools.count(), random.Random(0)
    foreign = ctypes.CFUNCTYPE(ctypes.c_double)(counter)

    def enclosed():
        nonlocal count
        count += 0.125
        return count

    def attribute():
        spaced.count += 0.125
        return spaced.count

    def element():
        array[0] += 0.125
        return array[0]

    def alias():
        own = array
        own += 0.125
        return own[0]

    def output():
        return np.add(array, 0.125, array)[0]

    def appended():
        listed.append(0.0)
        return len(listed) / 8

    def entry(*, state=named):
        state["count"] += 0.125
        return state["count"]

    def printing():
        print("deciding")
        return 1.0

    others = {
        "callable": counter,
        "property": lambda: counter.next,
        "iterator": lambda: next(numbers) / 8,
        "generator": lambda: generator.normal(),
        "random": lambda: seeded.random(),
        "foreign": lambda: foreign(),
    }
    return (locals() | others)[kind]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        *[(kind, "changes") for kind in ("enclosed", "attribute", "element", "appended", "entry")],
        *[(kind, "") for kind in ("alias", "output")],
        ("generator", "the type Generator"),
        ("random", "draws random numbers"),
        ("printing", "calls print"),
        ("callable", "only a plain function"),
        ("property", 'reads "next", which its object computes'),
        ("iterator", "the type count"),
        ("foreign", "the type CFunctionType"),
    ],
)
def test_a_controller_with_effects_runs_in_python_and_says_why(kind, reason, caplog, capsys):
    _log_once.cache_clear()
    task, played = slider_task(), []
    for prepare in (lambda plain: plain, *[lambda plain: compiled_if_possible(plain, 2)] * 2):
        policy = prepare(ScriptedPolicy(task, stateful(kind)))
        actions = [policy(np.zeros((2, 1))).tolist() for _ in range(3)]
        played.append((actions, capsys.readouterr().out))
    assert played[0] == played[1] == played[2]
    (line,) = caplog.messages
    assert "runs in Python" in line
    assert reason in line
    assert "\n" not in line


def test_a_failure_to_compile_is_remembered(monkeypatch, caplog):
    plain = ScriptedPolicy(slider_task(), lambda position: float(f"{position:.1f}"))
    assert compiled_if_possible(plain, 1) is plain
    monkeypatch.setattr(FrozenFormula, "compile", lambda _: pytest.fail("It compiles again."))
    assert compiled_if_possible(plain, 1) is plain


def test_nothing_is_compiled_or_said_if_the_user_declines(caplog):
    for options in ({"scripted": sd.Controller(print_one, compile=False)}, {"compile": False}):
        problem = sd.Problem(slider_task(), SLIDER, **({"scripted": print_one} | options))
        assert isinstance(SimulatedTarget("slider", problem).scripted_policy_for(1), ScriptedPolicy)
    assert not caplog.messages


def print_one():
    print(1)
    return 1.0


def test_threads_do_not_change_the_results():
    rewards = []
    for threads in (1, 2):
        task = slider_task(start={"position": sd.Uniform(4, 9)})
        with contextlib.closing(sd.make_vec(task, SLIDER, 130, threads=threads)) as envs:
            _, compiled = both_ways(task, sd.Controller(ramp, memory=["count"]), 130)
            rewards.append(Playing(envs, 0).take(compiled, 10).rewards)
    np.testing.assert_array_equal(*rewards)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("CartPole", "CartPoleContinuous", "Pendulum", "PointNav", "TwoLinkArm", "Fleet"),
        *("MotorSpeed", "PmsmCurrent", "Buck", "Ant", "motor.py"),
    ],
)
def test_the_catalogues_controllers_agree_with_python(name, caplog):
    target = find_target(f"{ROOT}/examples/{name}" if ".py" in name else f"simduct/{name}-v0")
    plain, scoring = target.scripted_policy(), target.scripted_policy_for(8)
    assert not caplog.messages
    assert isinstance(scoring, ScriptedPolicy) == (name in ("Ant", "Fleet"))
    with contextlib.closing(target.make(8)) as envs:
        seen, _ = envs.reset(seed=0)
        for _ in range(100):
            np.testing.assert_allclose(scoring(seen), actions := plain(seen), rtol=0, atol=2e-7)
            seen, _, terminated, truncated, _ = envs.step(actions)
            for policy in (plain, scoring):
                policy.forget(terminated | truncated)
