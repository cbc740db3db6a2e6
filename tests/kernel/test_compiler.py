import dataclasses
import linecache
import math
import os
import random
import sys
import textwrap
import types
from pathlib import Path

import numba
import numpy as np
import pytest
from plants import EVERYTHING, SLIDER, SWING, python, slider_task, trajectory

import simduct as sd
from simduct.kernel.cpu import compiler, formulas, intrinsics
from simduct.kernel.cpu.freezer import Freezer


def test_the_compiled_loop_equals_plain_python():
    compiled, plain = (sd.make_vec(EVERYTHING, SWING, 70, compile=each) for each in (True, False))
    for fast, slow in zip(trajectory(compiled, 30), trajectory(plain, 30), strict=True):
        np.testing.assert_allclose(fast, slow, rtol=1e-11, atol=1e-11)


@dataclasses.dataclass
class Limits:
    top: float = 3.0


TABLE, GAINS, LIMITS = np.array([0.0, 1.0, 4.0]), {"near": 2.0, "far": 5}, Limits()
WEIGHTS = [1, 0.5]


def clamp(value, low=0.0, *, high=1.0):
    return min(max(value, low), high)


def ordinary(position, *, bonus=0.25):
    total = bonus + np.interp(position, TABLE, TABLE**2) + np.clip(position, 0, LIMITS.top)
    for k, weight in enumerate(WEIGHTS):
        total += weight * math.tanh(position + k)
    if position > 1 and not position > 2:
        return total * GAINS["near"] + clamp(position, high=1.5)
    return total - GAINS["far"] * math.atan2(position, 2) + clamp(position)


@pytest.mark.slow
def test_ordinary_python_compiles():
    env = sd.make(slider_task(rewards=[ordinary]), SLIDER)
    env.reset()
    rewards = [env.step([0.5])[1] for _ in range(8)]
    assert rewards == pytest.approx([ordinary(0.5 * n) for n in range(1, 9)], rel=1e-14)


def test_the_sine_is_as_good_as_libms():
    angles = np.random.default_rng(0).uniform(-1, 1, 4000) * np.logspace(-8, 6, 4000)
    kernel = numba.njit(lambda angle, quarters: sine(angle, quarters))
    for quarters, exact in ((0, np.sin), (1, np.cos)):
        found = [kernel(angle, quarters) for angle in angles]
        np.testing.assert_allclose(found, exact(angles), rtol=5e-16, atol=1e-20)
    assert np.isnan([kernel(bad, 0) for bad in (np.inf, np.nan)]).all()


sine = intrinsics.shifted_sine


def helper_with_a_file(position):
    return float(open(position).read())  # noqa: PTH123


def calls_a_bad_helper(position):
    return 1 + helper_with_a_file(position)


def forgets_to_return(position):
    if position < 1:
        return 1.0
    return None


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (
            calls_a_bad_helper,
            r"(?s)\"calls_a_bad_helper\" cannot be compiled.*line \d+\n +return float",
        ),
        (forgets_to_return, "can reach its end without returning a value"),
        (lambda position: random.random(), "draws random numbers of its own"),
        (lambda position: np.random.default_rng().normal(), "draws random numbers of its own"),
        (lambda position: position * sped, 'uses "sped", which is not defined'),  # noqa: F821
    ],
)
def test_what_cannot_be_compiled_gets_a_short_error(reward, message):
    with pytest.raises(sd.InputError, match=message) as caught:
        sd.make(slider_task(rewards=[reward]), SLIDER)
    assert __file__ in str(caught.value)
    assert len(str(caught.value)) < 600


SOURCE = """
import math
SCALE, TABLE, GAINS = 2.0, np.array([1.0, 2.0]), {"p": 3.0}
class Motor:
    flux = 0.5
def helper(value, power=2):
    return value**power + 7
def enclosing(shift):
    def reward(position, *, bonus=0.25):
        inner = [library.factor * k for k in (1.0, 4.0)]
        return SCALE * helper(position) + TABLE[1] + GAINS["p"] + Motor.flux + shift + bonus + math.exp(inner[0])
    return reward
library.factor = 6.0
reward = enclosing(9.0)
"""  # noqa: E501


def fingerprint(source):
    names = {"np": np, "library": types.ModuleType("library"), "__name__": "user"}
    exec(source, names)
    walk = Freezer()
    walk.freeze(names["reward"])
    assert walk.cacheable
    return walk.finish()


@pytest.mark.parametrize(
    "edit",
    [
        ("= 2.0,", "= 2.5,"),
        ("[1.0, 2.0]", "[1.0, 2.1]"),
        ('"p": 3.0', '"p": 3.1'),
        ("flux = 0.5", "flux = 0.6"),
        ("power=2", "power=3"),
        ("+ 7", "- 7"),
        ("bonus=0.25", "bonus=0.5"),
        ("(1.0, 4.0)", "(1.5, 4.0)"),
        ("math.exp", "math.log"),
        ("factor = 6.0", "factor = 6.5"),
        ("enclosing(9.0)", "enclosing(8.0)"),
    ],
)
def test_every_edit_that_matters_changes_the_fingerprint(edit):
    assert fingerprint(SOURCE.replace(*edit)) != fingerprint(SOURCE)


def test_comments_and_unused_names_do_not():
    assert fingerprint(f"# A comment.\nUNUSED = 1\n{SOURCE}") == fingerprint(SOURCE)


@pytest.mark.slow
def test_the_cache_serves_a_new_process_until_a_helper_in_another_file_changes(tmp_path):
    script = """
        import helpers, sys, simduct as sd
        from plants import SLIDER, slider_task
        env = sd.make(slider_task(rewards=[lambda position: helpers.scale(position)]), SLIDER)
        env.reset()
        print(env.step([1])[1], "numba.np.arraymath" in sys.modules)
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(script))
    variables = {"SIMDUCT_CACHE_DIR": str(tmp_path / "cache")}
    variables["PYTHONPATH"] = os.pathsep.join(
        str(Path(f).parents[1]) for f in (__file__, sd.__file__)
    )

    def run(gain):
        (tmp_path / "helpers.py").write_text(f"GAIN = {gain}\ndef scale(x):\n    return GAIN * x")
        done = python("-B", tmp_path / "main.py", env=os.environ | variables)
        reward, compiled = done.stdout.split()  # Numba imports that module before it compiles.
        return reward, compiled == "False"

    assert [run(2), run(2), run(3)] == [("2.0", False), ("2.0", True), ("3.0", False)]


def test_the_cache_is_not_shared_with_a_process_that_compiles_differently(monkeypatch):
    toolchain = compiler.toolchain.__wrapped__
    monkeypatch.setitem(sys.modules, "scipy", None)
    found = {toolchain()}
    monkeypatch.setattr(numba.config, "LOOP_VECTORIZE", not numba.config.LOOP_VECTORIZE)
    found.add(toolchain())
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "scipy")
    assert len(found | {toolchain()}) == 3


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Step a task as a new process would. Return its reward, and how many parts were compiled."""
    monkeypatch.setenv("SIMDUCT_CACHE_DIR", str(tmp_path))
    compile_, link, parts = formulas.FrozenFormula.compile, compiler.link, []
    monkeypatch.setattr(formulas.FrozenFormula, "compile", lambda f: parts.append(f) or compile_(f))
    monkeypatch.setattr(compiler, "link", lambda *given: parts.append(given) or link(*given))

    def start(reward):
        monkeypatch.setattr(compiler, "_loaded", {})
        parts.clear()
        env = sd.make(slider_task(rewards=[reward]), SLIDER)
        env.reset()
        return env.step([1])[1], len(parts)

    return start


def test_only_the_parts_that_were_edited_or_damaged_are_compiled_again(started, tmp_path):
    reward, everything = started(lambda position: 2 * position)
    assert (reward, started(lambda position: 2 * position)) == (2, (2, 0))
    assert started(lambda position: 3 * position) == (3, 2)  # The function, and its stage.
    for file in tmp_path.glob("kernels/*/code"):
        file.write_bytes(file.read_bytes()[:-9])
    assert started(lambda position: 2 * position) == (2, everything)


@pytest.mark.parametrize(("setting", "value"), [("BOUNDSCHECK", 0), ("DISABLE_JIT", 1)])
def test_a_bad_index_is_a_fault_whatever_numba_is_told(started, monkeypatch, setting, value):
    monkeypatch.setattr(numba.config, setting, value)
    monkeypatch.setattr(compiler, "_loaded", {})
    task = slider_task(rewards=[lambda position: TABLE[int(position) + 1]])
    env = sd.make(task, SLIDER, incidents=None)
    env.reset()
    assert [env.step([1])[4] for _ in range(2)] == [{}, {"fault": "error"}]
    assert getattr(numba.config, setting) == value


def is_even(count):
    if count == 0:
        return 1.0
    return is_odd(count - 1)


def is_odd(count):
    if count == 0:
        return 0.0
    return is_even(count - 1)


def talks_and_recurses(position):
    print("at", TABLE * position)
    return is_odd(int(position) + 2)


@pytest.mark.slow
def test_a_cached_function_can_print_and_recurse(started, capsys):
    assert started(talks_and_recurses)[0] == 1
    assert started(talks_and_recurses) == (1, 0)
    assert capsys.readouterr().out.count("at [0. 1. 4.]") == 2


@pytest.mark.slow
def test_an_array_that_is_read_by_its_address_is_not_cached(started):
    large = np.arange(200_000.0)
    assert started(lambda position: large[int(position) + 6])[0] == 7
    assert started(lambda position: large[int(position) + 6]) == (7, 2)


def test_a_solver_step_compiles_without_its_source(monkeypatch):
    model = dataclasses.replace(SLIDER, step=0.125)
    stepper = model.stepper(0.5)
    del linecache.cache[stepper.substep.function.__code__.co_filename]
    monkeypatch.setattr(sd.Equations, "stepper", lambda *_: stepper)
    env = sd.make(slider_task(), model)
    env.reset()
    assert env.step([1])[1] == 1


@pytest.mark.parametrize("size", [3, pytest.param(300, marks=pytest.mark.slow)])
def test_a_solver_step_on_arrays_is_exactly_that_of_plain_python(size):
    model = sd.Equations(
        lambda position, heat, speed: (speed + heat[1, 0], heat[::-1]),
        states={"position": "m", "heat": sd.Signal(shape=(2, size))},
        inputs={"speed": "m/s"},
    )
    task = slider_task(start={"heat": sd.Uniform(np.zeros((2, size)), 1)})
    compiled, plain = (sd.make_vec(task, model, 2, compile=each) for each in (True, False))
    for fast, slow in zip(trajectory(compiled, 3), trajectory(plain, 3), strict=True):
        np.testing.assert_array_equal(fast, slow)
