"""Control flow, helpers, objects and shared memory, against plain Python."""

import dataclasses
import functools
import importlib
import itertools
import linecache
import runpy
import subprocess
import sys

import numpy as np
import pytest
from plants import ROOT
from translated import assert_agrees, assert_function_agrees, defined, program_of, samples

import simduct as sd
from simduct.core.formula import Formula
from simduct.kernel.binding import Binding
from simduct.policy.scripted import ScriptedPolicy
from simduct.program.translation.function import UntranslatableError

FUNCTIONS = {
    "a while loop of a constant length": """
        def f(x):
            n = 0
            while n < 4:
                x, n = x * 0.5 + n, n + 1
            return x
    """,
    "a while loop that a signal can end early": """
        def f(x):
            root, n = 1.0, 0
            while abs(root * root - x) > 1e-3 and n < 6:
                root, n = (root + x / root) / 2, n + 1
            else:
                root += 10
            return root + n
    """,
    "functions that copy an array, and those that do not": """
        def f(a):
            u, v, w = a * 2, a * 3, a * 4
            np.conj(u)[0] = np.diff(v, 0)[0] = np.float64(w)[0] = 9
            return np.array([u[0], v[0], w[0]])
    """,
    "a list to which an array is added, and one that it extends": """
        def f(x, a):
            added = kept = [x, 1, 2]
            added += a
            kept.extend(a)
            return np.append(added, kept)
    """,
    "a dict in reverse": """
        def f(x):
            return [key * x for key in reversed({0: 5, 1: 7})]
    """,
    "a search that starts from None": """
        def f(a, x):
            best = None
            for k, value in enumerate(a):
                if value > x and (best is None or value < best[1]):
                    best = k, value
            return -1 if best is None else best[0] + best[1]
    """,
    "a missing return": """
        def f(x):
            if x > 0:
                return 1
    """,
    "None in arithmetic": """
        def f(x):
            gain = None if x > 1 else 2
            return gain * x
    """,
    "views": """
        def f(m, x):
            out = m.copy()
            row, flat, copied = out[0], out.reshape(-1), out[[0]]
            row += 1
            if x > 0:
                flat[1::2] *= x
                out.T[2] = 7
            out[1, 1:] = out[1, :-1]
            for each in out:
                each[0] -= 1
            return out + copied
    """,
    "writes at computed indices and through masks": """
        def f(m, x, y):
            out = m * 1
            out[int(x)] += 2
            out[:, int(y)] = [x, y]
            out[out < 0] = 0
            return out
    """,
    "an array of integers truncates": """
        def f(x):
            out = np.array([1, 2, 3])
            out[0] = x
            out[1] = 2.9
            if x > 2:
                out += 0.5
            return out
    """,
    "an array of no dimensions is shared": """
        def f(x):
            first = second = np.where(x > 0, x, 0.0)
            first += 1
            return second
    """,
    "a change of an array that a branch chose": """
        def f(a, b, x):
            chosen = a * 2 if x > 0 else b.copy()
            chosen[0] = 5
            return chosen
    """,
    "lists and dicts": """
        def f(a, x):
            items, state = [], {"total": 0.0}
            same = items
            for value in a:
                if value > x:
                    items.append(value)
                    state["total"] += value
                else:
                    items += [0]
            items.insert(0, items.pop())
            items[int(x)] = 9
            first, *rest = same
            rest.sort()
            return [first, *rest, state["total"]]
    """,
    "closures and arguments": """
        def scaled(value, /, gain=2.0, *more, offset=1.0, **named):
            return gain * value + offset + sum(more) + named.get("extra", 0)

        def counter():
            count = 0
            def add(step):
                nonlocal count
                count += step
                return count
            return add

        def f(x, y, *, limit=2.0):
            import math as maths
            add, late = counter(), [lambda: k for k in range(2)]
            if x > limit:
                add(y)
            with np.errstate(all="ignore"):
                total = scaled(x, 3, y, extra=1) + scaled(y, **{"offset": x}) + maths.pi
            return total + add(1) + late[0]()
    """,
    "recursion of a constant depth": """
        def power(x, n):
            return 1 if n == 0 else x * power(x, n - 1)

        def f(x):
            return power(x, 8)
    """,
    "objects": """
        import dataclasses, enum, functools, typing

        class Mode(enum.Enum):
            SLOW = 1
            FAST = 2

        class Point(typing.NamedTuple):
            u: float
            v: float = 2.0

        @dataclasses.dataclass(frozen=True)
        class Motor:
            resistance: float

            @property
            def conductance(self):
                return 1 / self.resistance

            @staticmethod
            def twice(value):
                return 2 * value

            def __call__(self, voltage):
                return self.twice(voltage) * self.conductance

        MOTOR, HALF = Motor(4.0), functools.partial(Motor.twice, 0.25)

        def f(x, y):
            mode = Mode.FAST if x > 0 else Mode.SLOW
            point = Point(x) if mode is Mode.FAST else Point(1, v=y)
            return MOTOR(point.u) + Motor(y)(point.v) + mode.value + HALF()
    """,
    "a decorator": """
        import functools

        def clipped(function):
            @functools.wraps(function)
            def wrapper(*given):
                return min(function(*given), 1.0)
            return wrapper

        @clipped
        def f(x, y):
            return x * y
    """,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_agree_with_python(name):
    assert_function_agrees(defined(FUNCTIONS[name]))


def test_a_helper_that_numba_compiles_is_inlined():
    numba = pytest.importorskip("numba")
    helper = numba.njit(defined("def f(x):\n    return 3 * x"))
    program = program_of(defined("f = lambda x: helper(x)", helper=helper))
    assert "multiply" in [each.operator for each in program.operations]
    assert not helper.signatures


def test_signals_may_have_other_names_than_the_parameters():
    formula = Formula.of("f", defined("f = lambda x, y: (x - y, [x, y])"), {"u": (), "v": (2,)})
    program = assert_agrees(dataclasses.replace(formula, reads=("y", "z")), {"y": (), "z": ()})
    assert list(program.inputs) == ["y", "z"]


def test_values_have_the_names_of_variables_and_constants():
    text = """
        GAIN, TABLE = 2.5, np.array([1.0, 2.0, 4.0])
        def f(x, a, *, limit):
            error = GAIN * x
            weighted = TABLE * a
            return min(error + weighted.sum() * 2.5, limit)
    """
    program = program_of(functools.partial(defined(text), limit=7.0))
    names = {each.name: each.operator for each in program.operations if each.name}
    constants = dict.fromkeys(["GAIN", "TABLE", "limit"], "constant")
    assert names == constants | {"error": "multiply", "weighted": "multiply"}
    assert sum(each.data is not None and each.data[0] == 2.5 for each in program.operations) == 2


def test_lambdas_on_one_line_are_told_apart():
    line = "lambda x: x + 1, lambda x: x + 2, lambda x: 3, (lambda k: lambda x: k * x)(4)"
    for function in defined(f"f = [{line}, lambda x: (lambda x: -x)(x) * 5, lambda x: x]"):
        assert_function_agrees(function)


def test_a_notebook_compiles_each_statement_alone():
    lines, names = ["import math\n", "def f(x): return math.sin(x)\n"], {}
    linecache.cache["<cell>"] = 0, None, lines, "<cell>"
    for number, line in enumerate(lines):
        exec(compile("\n" * number + line, "<cell>", "exec"), names)
    assert_function_agrees(names["f"])


def test_a_file_that_was_edited_after_its_import_is_refused(tmp_path):
    file = tmp_path / "task.py"
    file.write_text("def f(x):\n    return 2 * x\n")
    old = runpy.run_path(str(file))["f"]
    file.write_text("# A comment moves it.\ndef f(x):\n    return 2 * x\n")
    assert_function_agrees(old)
    file.write_text("def f(x):\n    return 2.0 * x\n")
    assert_function_agrees(runpy.run_path(str(file))["f"])
    with pytest.raises(
        UntranslatableError, match=r"changed since it was imported \(task.py, line 1"
    ):
        program_of(old)


@pytest.mark.parametrize(
    "options", [{}, {"beyond": "hold", "derivative": "gap"}, {"beyond": "extend"}]
)
def test_a_table_from_a_file(tmp_path, options):
    rows = [
        f"{g},{i},{np.tanh(i) / (4 + g)}" for g, i in itertools.product([-2, 0, 1, 2], [-3, 0, 2])
    ]
    (tmp_path / "t.csv").write_text("\n".join(["Gap [m],Current [A],Flux [Wb]", *rows]))
    flux = sd.read_table(
        tmp_path / "t.csv", "flux", "Wb", over={"gap": "m", "current": "A"}, **options
    )
    assert_function_agrees(defined("f = lambda x, y: flux(x, y)", flux=flux))


def formulas_of(problem):
    """Yield each formula of a problem on its first model, with the shapes of its arguments."""
    model = next(iter(problem.model.values())) if isinstance(problem.model, dict) else problem.model
    model = model if hasattr(model, "interface") else model()
    binding = Binding(problem.task, model)
    shapes = {name: slot.shape for name, slot in binding.slots.items()} | {"time": ()}
    equations = binding.stepper.formulas if isinstance(model, sd.Equations) else ()
    yield from ((formula, shapes) for formula in (*binding.formulas, *equations))
    scripted = ScriptedPolicy(problem.task, problem.scripted)
    seen = {name: signal.shape for name, signal in problem.task.observations.items()}
    yield scripted.formula, seen | dict.fromkeys(scripted.memory_names, ())


@pytest.mark.parametrize(
    "name",
    [
        *("cartpole", "cartpole_continuous", "pendulum", "two_link_arm", "motor_speed"),
        *("pmsm_current", "buck", "examples/motor.py", "examples/solenoid/solenoid.py"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("point_nav", "fleet", "ant")),
    ],
)
def test_every_function_of_the_catalogue_and_the_examples(name):
    if name == "ant":
        pytest.importorskip("mujoco")
    is_file = name.endswith(".py")
    names = (
        runpy.run_path(ROOT / name)
        if is_file
        else vars(importlib.import_module(f"simduct.tasks.{name}"))
    )
    for formula, shapes in formulas_of(names["problem"]):
        inputs = samples({name: shapes[name] for name in formula.reads}, 12)
        if "solenoid" in name:  # Its tables cover only a few millimetres.
            inputs = {n: abs(each) * (1e-3 if n == "gap" else 0.5) for n, each in inputs.items()}
        assert_agrees(formula, shapes, {name: each[1::2] for name, each in inputs.items()})


@pytest.mark.slow
def test_translating_imports_no_numba():
    script = (
        "import sys; from translated import *; program_of(of_expression('np.sin(x)'));"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT / "tests")
