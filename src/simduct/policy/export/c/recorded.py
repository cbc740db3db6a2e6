"""Chooses the cases of a self-test, and how far a chip's results may differ from them.

A chip rounds differently from this machine: it has another math library, and may fuse a product
with a sum. The program is therefore run several times with random rounding errors, and a case is
kept only if they hardly move its results. Among those, cases are preferred whose results show a
change of one of the program's constants, such as a limit or the weights of a layer.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.policy.export.c.interface import Interface, layout_of
from simduct.policy.export.cases import Cases
from simduct.program.interpreter import evaluate, run
from simduct.program.operators import ARITHMETIC
from simduct.program.program import Kind, Program

MOST_CASES, FEWEST_CASES = 32, 4
MOST_BYTES = 16_384  # For all cases together, unless the fewest take more.

_CANDIDATES = 512
_NUMBERS = 4_000_000  # In the results of all operations for all candidates.
_EVALUATIONS = 100_000  # Of operations, for all changes of constants together.
_FIRST_STEPS = 4
_TRIALS = 8
_ROUNDING = 2  # The largest random error of a result, in units of its type's epsilon.
_MARGIN = 4  # The tolerance is this many times what rounding did to any case that is kept.
_CHANGE = 1.02  # The factor by which a constant is changed.

# The least tolerance, as a share of a range. In fixed point, rounding can tip a whole step.
_LEAST, _LEAST_IN_FIXED_POINT = 1e-5, 5e-4

_EXACT = "minimum", "maximum", "negative", "absolute", "floor", "ceil", "rint"
_SUMS = "sum", "matmul"


@dataclass(frozen=True)
class Recorded:
    """The cases of a self-test, as in `Cases`. The first has the state that a reset gives.

    Attributes:
        tolerances: For each element of each output.
    """

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    tolerances: Mapping[str, Floats]
    rows: int


def choose_cases(cases: Cases, interface: Interface) -> Recorded:
    program = cases.controller.program
    inputs, expected = _candidates(cases, interface)
    widths = {name: np.nan_to_num(w, nan=1, posinf=1) for name, w in cases.widths().items()}

    def gaps(results: Mapping[str, Array]) -> Floats:
        with np.errstate(all="ignore"):
            each = [np.abs(results[n] - expected[n].astype(float)) / widths[n] for n in expected]
        return np.asarray(np.nan_to_num(np.hstack(each), nan=np.inf, posinf=np.inf).max(axis=1))

    random = np.random.default_rng(0)
    noise = np.max(
        [gaps(_run_noisily(program, inputs, interface, random)) for _ in range(_TRIALS)], 0
    )
    is_fixed_point = any(each.kind is Kind.INT16 for each in program.operations)
    usual = float(np.quantile(noise[noise < 0.01], 0.9)) if (noise < 0.01).any() else 0.0
    share = max(_MARGIN * usual, _LEAST_IN_FIXED_POINT if is_fixed_point else _LEAST)
    is_steady = noise <= share / _MARGIN

    structs = interface.state, interface.inputs, interface.state, interface.outputs
    size = sum(layout_of(fields).itemsize for fields in structs)
    wanted = int(np.clip(MOST_BYTES // size, FEWEST_CASES, MOST_CASES))
    is_reset = _all(
        len(noise), [inputs[n] == v for n, v in cases.controller.initial_state().items()]
    )
    is_finite = _all(len(noise), [~np.isnan(each) for each in inputs.values()])
    rows = [int(np.argmin(np.where(is_reset, np.maximum(noise, share / _MARGIN), np.inf)))]
    rows += [*np.flatnonzero(is_steady & ~is_finite)[:1]]
    rows += [*np.flatnonzero(is_steady[: min(_FIRST_STEPS, wanted // 4)])]
    telling = [is_steady & (gaps(run(each, inputs)) > 2 * share) for each in _changed(program)]
    rows = _covering([*dict.fromkeys(rows)], telling, is_steady, wanted)
    rows = [rows[0], *sorted(rows[1:])]
    return Recorded(
        {name: each[rows] for name, each in inputs.items()},
        {name: each[rows] for name, each in expected.items()},
        {name: share * width for name, width in widths.items()},
        len(rows),
    )


def _candidates(cases: Cases, interface: Interface) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the inputs and outputs of some cases, and of a few more after a reset or with NaN."""
    controller = cases.controller
    numbers = sum(
        each.size for each in controller.program.operations if each.operator != "constant"
    )
    most = int(np.clip(_NUMBERS // max(numbers, 1), 2 * FEWEST_CASES, _CANDIDATES))
    spread = np.linspace(0, cases.rows - 1, most).astype(np.intp)
    rows = np.union1d(np.arange(min(_FIRST_STEPS, cases.rows)), spread)
    some = spread[:: max(most // 8, 1)]
    made = {name: np.array(each[some], np.float64) for name, each in cases.inputs.items()}
    made |= controller.initial_state(len(some))
    if reals := [field.key for field in interface.inputs if field.type.is_real]:
        made[reals[0]][-2:, 0] = np.nan
    results = run(controller.program, made)

    def joined(own: Array, more: Array) -> Array:
        return np.vstack([own[rows], np.broadcast_to(more, (len(some), own.shape[1]))])

    return (
        {name: joined(each, made[name]) for name, each in cases.inputs.items()},
        {name: joined(cases.outputs[name], results[name]) for name in cases.ports},
    )


def _run_noisily(
    program: Program, inputs: Mapping[str, Array], interface: Interface, random: np.random.Generator
) -> dict[str, Array]:
    """Run a program in the export's precision, with a random error in each inexact result."""
    given = {position: inputs[name] for name, (position, _) in program.inputs.items()}
    real, values = interface.real, list[Array]()
    error = _ROUNDING * float(np.finfo(real.dtype).eps)
    with np.errstate(all="ignore"):
        for position, own in enumerate(program.operations):
            operands = [values[each] for each in own.operands]
            is_given = position in given
            value = np.asarray(given[position], own.kind) if is_given else evaluate(own, operands)
            if own.operator in (*ARITHMETIC, *_SUMS) and own.operator not in _EXACT:
                scale = evaluate(own, [*map(np.abs, operands)]) if own.operator in _SUMS else value
                moved = value + scale * random.uniform(-error, error, value.shape)
                value = np.where(value == np.rint(value), value, moved)  # Counts stay exact.
            is_real = own.kind is Kind.REAL
            values.append(real.converted(value).astype(np.float64) if is_real else value)
    return {name: values[position] for name, (position, _) in program.outputs.items()}


def _changed(program: Program) -> list[Program]:
    """Return copies of a program that each have another constant changed, the largest first."""
    operations = program.operations
    constants = [
        position
        for position, each in enumerate(operations)
        if each.operator == "constant" and each.kind is not Kind.BOOLEAN
    ]
    constants.sort(key=lambda position: -operations[position].size)
    copies = []
    for at in constants[: min(_EVALUATIONS // len(operations), 2 * MOST_CASES)]:
        data = np.asarray(operations[at].data)
        data = data * _CHANGE if operations[at].kind is Kind.REAL else data // _CHANGE
        changed = (
            *operations[:at],
            dataclasses.replace(operations[at], data=data),
            *operations[at + 1 :],
        )
        copies.append(dataclasses.replace(program, operations=changed))
    return copies


def _covering(rows: list[int], telling: list[Flags], is_steady: Flags, wanted: int) -> list[int]:
    """Add rows that show the changes which the rows so far show least often."""
    shows = np.array([*telling, is_steady])
    # Among equally telling rows, the next is far from the last, so that all kinds of steps appear.
    order = (np.arange(len(is_steady)) * (5**0.5 - 1) / 2) % 1
    while len(rows) < wanted:
        worth = (4.0 ** -shows[:, rows].sum(axis=1)) @ shows
        worth[rows] = 0
        if not worth.any():
            break
        rows.append(int(np.lexsort((order, -worth))[0]))
    return rows


def _all(rows: int, conditions: list[Flags]) -> Flags:
    return np.asarray(np.hstack([np.ones((rows, 1), np.bool_), *conditions]).all(axis=1))
