"""Finds the netlist's own values for its inputs, its parameters and its transient analysis."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from simduct.models.spice.ngspice.evaluation import Query, evaluate
from simduct.models.spice.reading import sources
from simduct.models.spice.reading.cards import Card
from simduct.models.spice.reading.netlist import Netlist, with_conditions

_FLAGS = ("uic", "startup", "steady", "nodiscard", "step")


@dataclass(frozen=True)
class Analysis:
    """The settings of the netlist's transient analysis.

    Attributes:
        step: The solver's longest step, if it is stated.
        print_step: The first argument of `.tran`, which is the default edge of a pulse.
        from_start: Whether it skips the operating point, and starts from initial conditions.
    """

    step: float | None = None
    print_step: str | None = None
    from_start: bool = False


@dataclass(frozen=True)
class Defaults:
    """The level of each source and the value of each parameter that has a fixed one."""

    levels: Mapping[str, float]
    parameters: Mapping[str, float]
    analysis: Analysis


def read_defaults(
    netlist: Netlist, driven: Collection[str], parameters: Collection[str]
) -> Defaults:
    """Return the netlist's own values for these sources and parameters, and its transient.

    A value that is random, or that follows from one of `parameters`, can differ in each episode,
    and so is left out.
    """
    queries: dict[tuple[str, str, int | None], Query] = {}
    varying = set()
    for place, (card, conditions) in enumerate(with_conditions(netlist.top)):
        if card.name in driven:
            level = sources.level(card)
            if level is None or netlist.varies([level, *conditions], parameters):
                varying.add(card.name)
            else:
                queries["source", card.name, place] = place, level
        elif card.name == ".tran":
            first, longest = _steps(card)
            queries["tran", "first", place] = place, first
            queries["tran", "longest", place] = place, longest
    for name in parameters:
        if not netlist.varies([netlist.parameters[name]], parameters):
            queries["parameter", name, None] = None, name
    answers = zip(queries, evaluate(netlist, list(queries.values())), strict=True)
    known = {key: value for key, value in answers if value is not None}
    levels = {n: v for (kind, n, _), v in known.items() if kind == "source" and n not in varying}
    for change in netlist.alterations:
        if change.name in driven and not change.of_model:
            levels[change.name] = change.values[0]
    values = {name: value for (kind, name, _), value in known.items() if kind == "parameter"}
    for place, card in enumerate(netlist.top):
        if (first_step := known.get(("tran", "first", place))) is not None:
            step = known["tran", "longest", place] or first_step or None
            from_start = bool({"uic", "startup"} & set(card.words))
            analysis = Analysis(step, _steps(card)[0] if first_step else None, from_start)
            return Defaults(levels, values, analysis)
    return Defaults(levels, values, Analysis())


def _steps(card: Card) -> tuple[str, str]:
    """Return a transient's print step and its longest step, with "0" for one that is left out."""
    times = [word for word in card.words[1:] if word not in _FLAGS and "=" not in word[:12]]
    first, longest = times[0] if len(times) > 1 else "0", times[3] if len(times) > 3 else "0"
    if "$" in first + longest:
        raise card.error(
            "simduct runs no commands, so it cannot work out this step. Write it as a number."
        )
    return "{" + first + "}" if re.match(r"[a-z_]", first) else first, longest
