"""Writes the part of a task's code that evaluates its end conditions and its rewards."""

from simduct.core.values import PREVIOUS
from simduct.kernel import rows
from simduct.kernel.binding import Binding, RewardTerm
from simduct.kernel.codegen.writer import Writer


def write_scores(code: Writer, binding: Binding) -> None:
    """Write the lines that set the ENDS row, each reward term's row, and the REWARD row."""
    (_for_agents if binding.agents else _for_one)(code, binding)
    for index, term in enumerate(binding.terms.values()):
        code.line(f"{code.cell(rows.REWARD)} {'+=' if index else '='} {code.cell(term.row)}")


def _for_one(code: Writer, binding: Binding) -> None:
    _add_ends(code, [code.call(formula)[0] for formula in binding.ends.values()])
    code.line(f"{code.cell(rows.ENDS)} = ends")
    for term in binding.terms.values():
        code.line(f"{code.cell(term.row)} = {_reward(term, _evaluate(code, term))}")


def _for_agents(code: Writer, binding: Binding) -> None:
    """Write each agent's end conditions and rewards.

    An agent that has finished keeps its ends and earns nothing. The episode ends with the last.
    """
    holds = [code.call(formula)[0] for formula in binding.ends.values()]
    values = [_evaluate(code, term) for term in binding.terms.values()]
    code.line("everyone, met = True, 0")
    for term in binding.terms.values():
        code.line(f"{code.cell(term.row)} = 0.0")
    with code.elements(binding.agents):
        own, finished = f"[{code.element}]", code.at(binding.finished_row)
        _add_ends(code, [each + own for each in holds])
        for term, value in zip(binding.terms.values(), values, strict=True):
            reward = _reward(term, [each + own for each in value])
            code.line(f"{code.at(term.row + 1)} = part = {reward} if {finished} == 0.0 else 0.0")
            code.line(f"{code.cell(term.row)} += part")
        code.line(f"{finished} = ends = ends if {finished} == 0.0 else {finished}")
        code.line("everyone, met = everyone and ends != 0.0, met | int(ends)")
    code.line(f"{code.cell(rows.ENDS)} = met if everyone else 0")


def _add_ends(code: Writer, conditions: list[str]) -> None:
    code.line("ends = 0.0")
    for bit, holds in enumerate(conditions):
        code.line(f"ends += {float(1 << bit)} if {holds} else 0.0")


def _evaluate(code: Writer, term: RewardTerm) -> list[str]:
    """Write a term's call. Return its value, and for a potential also that before the step."""
    now = code.call(term.formula)
    if term.discount is None:
        return now
    return now + code.call(term.formula, [code.argument(PREVIOUS + n) for n in term.formula.reads])


def _reward(term: RewardTerm, values: list[str]) -> str:
    if term.discount is None:
        return values[0]
    return f"({float(term.discount)!r} * {values[0]} if ends == 0.0 else 0.0) - {values[1]}"
