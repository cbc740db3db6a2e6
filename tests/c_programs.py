"""Made-up controller programs and exports of them, for the tests of their C."""

from pathlib import Path

import numpy as np

from simduct.policy.controller.interface import (
    INPUTS,
    OUTPUTS,
    STATE,
    ControllerProgram,
    unbounded_port,
)
from simduct.policy.export.cases import Cases
from simduct.policy.export.printing import Export
from simduct.program.builder import Builder
from simduct.program.interpreter import run
from simduct.program.operators import ARITHMETIC, COMPARISONS, REDUCTIONS
from simduct.program.program import Kind

STRICT = [
    *("-Wall", "-Wextra", "-Werror", "-pedantic"),
    *("-Wdouble-promotion", "-Wshadow", "-Wconversion"),
]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]

_BINARY = (
    *("add", "subtract", "multiply", "divide", "power", "floor_divide", "remainder"),
    *("minimum", "maximum", "arctan2", *(each for each in COMPARISONS if each != "isfinite")),
)
_SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25, 1e30, -1e30, np.inf, -np.inf, np.nan]


def controller_of(code, outputs, state=None, whole=(), period=None):
    """`outputs` and `state` are values by name. The state starts at 1, 2, 3, and so on."""
    state = state or {}
    results = {OUTPUTS + n: v for n, v in outputs.items()}
    program = code.program(results | {STATE + n: v for n, v in state.items()})

    def ports(prefix, ends):
        found = []
        for key, (position, shape) in ends.items():
            if key.startswith(prefix):
                name, own = key.removeprefix(prefix), program.operations[position]
                first = np.arange(1.0, own.size + 1) if prefix == STATE else None
                kinds = {"is_flag": own.kind is Kind.BOOLEAN, "whole": name in whole}
                found.append(unbounded_port(name, shape, name, initial=first, **kinds))
        return found

    sides = (INPUTS, program.inputs), (OUTPUTS, program.outputs), (STATE, program.outputs)
    return ControllerProgram(program, *(ports(*side) for side in sides), period)


def export_of(controller, inputs, /, dtype="float32", file="made.c", **metadata):
    cases = Cases(controller, inputs, run(controller.program, inputs))
    verified = {"error": 0.0, "tolerance": 1e-4, "rows": cases.rows, "episodes": []}
    return Export(controller, Path(file), dtype, cases, {"verified": verified, **metadata})


def random_inputs(controller, rows=64, seed=0):
    """Numbers that float32 holds exactly."""
    random, program = np.random.default_rng(seed), controller.program
    return {
        name: random.normal(0, 1.5, (rows, program.operations[at].size)).astype("f").astype("d")
        for name, (at, _) in program.inputs.items()
    }


def every_operator():
    """Return a controller that applies each operator once, and all pairs of special numbers."""
    code = Builder()
    a, b = (code.input(INPUTS + name, ()) for name in "ab")
    row = code.join([a, b, a, 0.75, b, -1.0])
    outputs = {
        name: code.apply(name, *[a, b][: 1 + (name in _BINARY)])
        for name in (*ARITHMETIC, *COMPARISONS, "to_float32")
    }
    for name in REDUCTIONS:
        outputs |= {f"{name}_{n}": code.reduce(name, row.reshape(-1, n)) for n in (2, 6)}
    outputs |= {
        "logic": ((a < 1.0) & (b > 0.0)) | ~(a > b),
        "where": code.where(a, b, 2.0) + code.real(a > b),
        "bounds": code.join(
            [code.clip(a, -1.0, 2.0), code.clip(a, 2.0, -1.0), code.clip(1.0, a, b)]
        ),
        "bound_is_nan": code.apply("minimum", a, np.nan),
        "squares": code.join([a * a, code.apply("power", a + b, 2.0)]),
        "is_number": code.apply("equal", a, a),
        "signs": a - code.apply("negative", -b) + -0.5 - -(a - 1.0),
        "looked_up": code.lookup([3.0, 1.0, 4.0, 1.5, 9.0], row),
        "looked_up_flag": code.lookup([True, False, True, True], a),
        "looked_up_alone": code.lookup(b[None], code.apply("exp", row * 3.0)),
        "looked_up_int16": code.lookup(code.constant([-32768, 5, 32767], Kind.INT16), row),
        "searched": code.join([code.search([-1.0, 0.0, 0.0, 3.0], row), code.search([0.5], a)]),
        "taken": row[[4, 0, 0, 3, 1]],
        "product": row @ np.arange(1.0, 25).reshape(6, 4),
        "count": code.apply("floor", a),
    }
    outputs["from_int16"] = code.real(outputs["looked_up_int16"])
    pairs = np.array(np.meshgrid(_SPECIAL, _SPECIAL), "f").astype("d").reshape(2, -1, 1)
    inputs = {INPUTS + "a": pairs[0], INPUTS + "b": pairs[1]}
    return controller_of(code, outputs, whole=["count"]), inputs


def random_controller(seed, parts, length=14):
    """Return independent random programs as one. Its state is read and written in every order."""
    random, code, outputs, state = np.random.default_rng(seed), Builder(), {}, {}
    for part in range(parts):
        shape = [(), (2,), (5,), (2, 3), (3, 4), (4, 4), (2, 1, 3)][random.integers(7)]
        kept = [code.input(f"{STATE}s{part}_{n}", shape) for n in range(2)]
        pool = [code.input(f"{INPUTS}x{part}", shape), *kept]
        for _ in range(length):
            with code.section(f"Section {random.integers(8) // 7}"):
                value = _random_value(code, pool, shape, random)
            pool.append(
                value.named(random.choice(["sum", "i", "v"])) if random.random() < 0.2 else value
            )
        pool = [each for each in pool if each.constant is None]
        outputs |= {f"y{part}": pool[-1], f"z{part}": pool[random.integers(len(pool))]}
        outputs[f"flag{part}"] = pool[-2] > 0.3
        shifted = code.join([pool[-3].reshape(-1)[:1], kept[0]])[:-1].reshape(*shape)
        choices = [*kept, kept[0] + kept[1], shifted, _shuffled(kept[1], shape, random), pool[-4]]
        state |= {f"s{part}_{n}": choices[random.integers(len(choices))] for n in range(2)}
    return controller_of(code, outputs, state)


def _shuffled(value, shape, random):
    """Return elements of a value in a shape: in any order, reversed, or repeated."""
    size = int(np.prod(shape))
    orders = random.integers(value.size, size=size), -1 - np.arange(size), np.arange(size)
    return value.builder.take(value, (orders[random.integers(3)] % value.size).reshape(shape))


def _random_value(code, pool, shape, random):
    def operand():
        return pool[-1 - min(random.geometric(0.5) - 1, len(pool) - 1)]

    def other():
        options = operand(), operand().reshape(-1)[0], random.normal(size=shape), random.normal()
        return options[random.integers(4)]

    first, kind = operand(), random.integers(9)
    if kind < 2:
        return code.apply(random.choice(["add", "subtract", "multiply", "maximum"]), first, other())
    if kind == 2:
        return code.apply(random.choice(["negative", "absolute", "tanh", "sin"]), first)
    if kind == 3:
        condition = (first > other()) | ((first < -0.7) & code.apply("isfinite", first))
        return code.where(condition, other(), code.clip(operand(), -1.3, 0.9))
    if kind == 4:
        rows, terms, columns = random.choice([1, 2, 4], 3)
        left, right = (
            _shuffled(operand(), each, random) * 0.5 if is_read else random.normal(size=each)
            for each, is_read in zip(
                [(rows, terms), (terms, columns)],
                random.permutation([1, random.integers(2)]),
                strict=True,
            )
        )
        result = code.matmul(left, right)
    elif kind == 5:
        parts = _shuffled(first, (first.size, random.choice([2, 5])), random) * 0.4
        result = code.reduce(random.choice(["sum", "min", "max", "argmax"]), parts)
    elif kind == 6:
        result = code.join([code.join([first, other()]), operand() * 0.7])
    elif kind == 7:
        result = code.lookup(first, operand() * 2.1)
    else:
        result = code.search(np.sort(random.normal(size=4)), first) * 0.37 + first
    return _shuffled(result, shape, random)
