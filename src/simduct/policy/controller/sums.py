"""Makes running sums, such as integrals and filters, keep what rounding takes from each step.

In float32, a change of less than 6e-8 of a sum is lost. An integral would then ignore a small
error, and a slow filter would stop short of its source. Compensated (Kahan) summation carries that
remainder into the next step instead.
"""

import dataclasses
from collections.abc import Iterator

from simduct.program.builder import Builder
from simduct.program.program import Program, Terminal

REMAINDER = "remainder of "
"""With the name of a sum, an input and an output of a program. No name in Python has a space."""

_SUMS = "add", "subtract"
# For each operator that returns one of its operands unchanged, the first of those that it may.
_CHOICES = {"minimum": 0, "maximum": 0, "where": 1}


def compensated(program: Program, earlier: str, name: str) -> Program:
    """Return a program that also takes and gives the remainder of the output `name`.

    That output must be the input `earlier` plus a change, which may then be clipped or set aside.
    Otherwise the program is returned as it is.
    """
    if earlier not in program.inputs or not (found := _running_sum(program, earlier, name)):
        return program
    (position, terms), code, operations = found, Builder(), program.operations
    given = {n: code.input(n, s, operations[at].kind) for n, (at, s) in program.inputs.items()}
    before, shape = given[earlier].reshape(-1), program.outputs[name].shape

    wanted = {str(at): Terminal(at, (operations[at].size,)) for at, _ in terms}
    values = code.inline(dataclasses.replace(program, outputs=wanted), given)
    change = code.input(REMAINDER + name, shape).reshape(-1)
    for at, sign in terms:
        change = change + values[str(at)] if sign > 0 else change - values[str(at)]
    total = before + change

    # The rest of the program reads the new total as an input, in place of its own sum.
    inputs = {**program.inputs, REMAINDER: Terminal(position, total.shape)}
    results = code.inline(dataclasses.replace(program, inputs=inputs), given | {REMAINDER: total})
    is_kept = code.apply("equal", results[name].reshape(-1), total)
    remainder = code.where(is_kept, change - (total - before), 0.0)
    return code.program(results | {REMAINDER + name: remainder.reshape(*shape)})


def _running_sum(
    program: Program, earlier: str, name: str
) -> tuple[int, list[tuple[int, int]]] | None:
    """Return the position of the sum, and the positions and signs of its other terms."""
    operations, own = program.operations, (program.inputs[earlier].position, 1)
    candidates, size = [program.outputs[name].position], operations[own[0]].size
    for position in candidates:
        operation = operations[position]
        if operation.operator in _CHOICES:
            chosen = operation.operands[_CHOICES[operation.operator] :]
            candidates += (each for each in chosen if each not in candidates)
        elif operation.operator in _SUMS and operation.size == size:
            terms = list(_terms(program, position, 1, depth=4))
            if terms.count(own) == 1:
                return position, [each for each in terms if each != own]
    return None


def _terms(program: Program, position: int, sign: int, depth: int) -> Iterator[tuple[int, int]]:
    operation = program.operations[position]
    if depth and operation.operator in _SUMS:
        left, right = operation.operands
        yield from _terms(program, left, sign, depth - 1)
        yield from _terms(program, right, sign if operation.operator == "add" else -sign, depth - 1)
    else:
        yield position, sign
