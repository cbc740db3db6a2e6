"""Finds the netlist's own values for its inputs, its parameters and its transient analysis."""

import re
from collections.abc import Mapping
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


def read_defaults(
    netlist: Netlist, inputs: Mapping[str, str], parameters: Mapping[str, str]
) -> tuple[dict[str, float], Analysis]:
    """Return the netlist's own values for a model's inputs and parameters, and its transient.

    `inputs` has the source that each input sets, and `parameters` the `.param` of each parameter.
    A value that is random, or that follows from one of those parameters, can differ in each
    episode, and so is left out.
    """
    driven, keys = inputs.values(), parameters.values()
    queries: list[Query] = []
    varying = set()
    for place, (card, conditions) in enumerate(with_conditions(netlist.top)):
        if card.name in driven:
            level = sources.level(card)
            if level is None or netlist.varies([level, *conditions], keys):
                varying.add(card.name)
            else:
                queries.append((place, level))
        elif card.name == ".tran":
            queries += [(place, step) for step in _steps(card)]
    queries += [(None, key) for key in keys if not netlist.varies([netlist.parameters[key]], keys)]
    known = evaluate(netlist, queries)
    placed = ((netlist.top[k].name, value) for (k, _), value in known.items() if k is not None)
    levels = {name: value for name, value in placed if name not in varying}
    levels |= {each.name: each.values[0] for each in netlist.alterations if not each.of_model}
    defaults = {name: levels[source] for name, source in inputs.items() if source in levels}
    defaults |= {name: known[None, key] for name, key in parameters.items() if (None, key) in known}
    return defaults, _analysis(netlist, known)


def _analysis(netlist: Netlist, known: Mapping[Query, float]) -> Analysis:
    """Return the settings of the first `.tran` that no `.if` leaves out."""
    for place, card in enumerate(netlist.top):
        if card.name == ".tran" and (place, (steps := _steps(card))[0]) in known:
            first, longest = (known[place, step] for step in steps)
            from_start = bool({"uic", "startup"} & set(card.words))
            return Analysis(longest or first or None, steps[0] if first else None, from_start)
    return Analysis()


def _steps(card: Card) -> tuple[str, str]:
    """Return a transient's print step and its longest step, with "0" for one that is left out."""
    times = [word for word in card.words[1:] if word not in _FLAGS and "=" not in word[:12]]
    first, longest = times[0] if len(times) > 1 else "0", times[3] if len(times) > 3 else "0"
    if "$" in first + longest:
        raise card.error(
            "simduct runs no commands, so it cannot work out this step. Write it as a number."
        )
    return "{" + first + "}" if re.match(r"[a-z_]", first) else first, longest
