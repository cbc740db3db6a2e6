"""What `simduct tune --policy scripted` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from simduct.cli.output import FAILED, Answer, table
from simduct.cli.verdicts import with_margin
from simduct.learn.tuning.compliance import Compliance
from simduct.learn.tuning.constants import Number, as_arguments
from simduct.learn.tuning.controller import Performance, Tuning

_MOST_LISTED = 4  # Limits in one list.


def add_tuning(answer: Answer, tuning: Tuning) -> None:
    """Fill in the answer, which is a failure if no constants completed a fresh episode."""
    pairs = zip(tuning.numbers, tuning.values, strict=True)
    numbers = {number.name: _described(tuning, number, value) for number, value in pairs}
    answer.data |= {
        "better": tuning.is_better,
        "arguments": as_arguments(tuning.constants),
        "constants": numbers,
        "held": tuning.held,
        "scores": {"given": asdict(tuning.given), "found": asdict(tuning.found)},
        "difference": {"mean": tuning.difference, "interval": tuning.interval},
        "new_failures": tuning.new_failures,
        "requirements": _requirements(compliance) if (compliance := tuning.compliance) else None,
        "trials": tuning.trials,
        "episodes": tuning.episodes,
        "compiled": tuning.compiled,
    }
    rows = [[name, f"{n['given']:.10g}", f"{n['found']:.10g}"] for name, n in numbers.items()]
    given, found = _cells(tuning.given), _cells(tuning.found)
    shown = (name for name in given if {given[name], found[name]} - {"0", "0.0%"})
    rows += [[name, given[name], found[name]] for name in shown]
    if compliance:
        verdicts = compliance.given, compliance.found
        rows.append(["Limits met", *(f"{v.total - v.failed} of {v.total}" for v in verdicts)])
    answer.shown += [table({"": "left", "Given": "right", "Found": "right"}, rows), ""]
    answer.shown += [
        f"The best of {tuning.trials:,} candidates played {tuning.episodes:,} fresh episodes. "
        "± is the 95% interval.",
        *_notes(tuning, numbers),
        *(_on_requirements(compliance) if compliance else ()),
        *_verdict(tuning),
    ]
    answer.status = (
        FAILED if tuning.found.failures == tuning.given.failures == tuning.episodes else 0
    )


def _described(tuning: Tuning, number: Number, value: float) -> dict[str, Any]:
    has_effect = number.name not in tuning.without_effect
    return {
        "given": number.given,
        "found": value,
        "range": [number.low, number.high],
        "at_bound": has_effect and value in (number.low, number.high),
        "has_effect": has_effect,
    }


def _cells(performance: Performance) -> dict[str, str]:
    return {
        "Mean return": with_margin(performance.mean_return, performance.interval),
        "Terminated": f"{performance.terminated:.1%}",
        "Outside the model's region": f"{performance.outside:.1%}",
        "Failed episodes": f"{performance.failures:,}",
    }


def _notes(tuning: Tuning, numbers: dict[str, dict[str, Any]]) -> list[str]:
    notes = [f"{name} has no effect on the return." for name in tuning.without_effect]
    notes += [
        f"{name} ended at a bound of its range, {n['range'][0]:g}..{n['range'][1]:g}. "
        f"To search beyond it, give --vary {name}=LOW..HIGH."
        for name, n in numbers.items()
        if n["at_bound"]
    ]
    return notes + [f"Not varied: {', '.join(tuning.held)}."] * bool(tuning.held)


def _requirements(compliance: Compliance) -> dict[str, Any]:
    return {
        "limits": compliance.given.total,
        "exceeded": {"given": compliance.given.exceeded, "found": compliance.found.exceeded},
        "avoided": compliance.avoided,
    }


def _on_requirements(compliance: Compliance) -> list[str]:
    lines = ["The limits were tried at the corners. `simduct verify` also searches between them."]
    if compliance.avoided:
        lines.append(
            "The constants with the highest return were moved toward the given ones, as they "
            f"broke or worsened:{_listed(compliance.avoided)}"
        )
    if both := [each for each in compliance.found.exceeded if each not in compliance.broken]:
        lines.append(f"Neither the given nor the found constants meet:{_listed(both)}")
    return lines


def _listed(limits: Sequence[str]) -> str:
    more = len(limits) - _MOST_LISTED
    return "".join(f"\n    {each}" for each in limits[:_MOST_LISTED]) + f"\n    and {more} more" * (
        more > 0
    )


def _verdict(tuning: Tuning) -> list[str]:
    if tuning.is_better:
        reason = "they fail in fewer episodes" if tuning.fails_less else _difference(tuning)
        return [
            f"The found constants are better: {reason}.",
            f"Paste them into the signature of the {tuning.formula.label}, or into its partial:",
            f"\n    {as_arguments(tuning.constants)}",
        ]
    if tuning.found.failures == tuning.given.failures == tuning.episodes:
        return ["Every episode failed. `simduct check` looks for the cause."]
    if tuning.compliance and (broken := tuning.compliance.broken):
        return [f"Keep the given constants: the found ones break or worsen:{_listed(broken)}"]
    if tuning.new_failures:
        where = f"{tuning.new_failures:,} of the episodes that they complete"
        return [f"Keep the given constants: the found ones fail in {where}."]
    if list(tuning.values) == [each.given for each in tuning.numbers]:
        return ["Keep the given constants: the search found none that are better."]
    return [
        "Keep the given constants: they are as good as any that were found. "
        f"The found ones differ by {_difference(tuning)}."
    ]


def _difference(tuning: Tuning) -> str:
    return f"{with_margin(tuning.difference, tuning.interval, '+')} on the same episodes"
