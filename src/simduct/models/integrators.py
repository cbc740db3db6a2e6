"""Writes one solver step for a given set of states, as a plain function that can be compiled."""

from collections.abc import Collection, Mapping

import numpy as np

from simduct.core.formula import Formula
from simduct.core.source_writer import SourceWriter
from simduct.core.values import TIME

METHODS = ("euler", "semi_implicit_euler", "rk4", "discrete")


class SolverStep(Formula):
    """A formula that only calls another, and adds and scales its results.

    The kernel can therefore compile it as part of its loop, more quickly than Numba would.
    """


def solver_step(function: Formula, method: str, step: float, positions: Collection[str]) -> Formula:
    """Return the formula that gives the states one solver `step` later.

    `function` returns the states' derivatives or, for the method "discrete", their next values.
    """
    if method == "discrete":
        return function
    states = list(function.returns)
    reads = tuple(dict.fromkeys([*states, *function.reads]))
    source = SourceWriter(asarray=np.asarray, float64=np.float64)
    now = {name: f"s{index}" for index, name in enumerate(reads)}

    def slopes(stage: str, at: Mapping[str, str], elapsed: float) -> dict[str, str]:
        """Write a call of the derivative, and return the variable that holds each slope."""
        values = {**now, **at}
        if TIME in values:
            values[TIME] += f" + {elapsed!r}"
        slope = {name: f"{stage}_{index}" for index, name in enumerate(states)}
        # The product copies an array, which the function may change in place.
        arguments = ", ".join(f"1.0 * ({values[name]})" for name in function.reads)
        source.line(f"{', '.join(slope.values())} = {source.refer('f', function)}({arguments})")
        for name, variable in slope.items():
            if function.returns[name]:
                source.line(f"{variable}_array = asarray({variable}, float64)")
                slope[name] += "_array"
        return slope

    def moved(slope: Mapping[str, str], duration: float) -> dict[str, str]:
        return {name: f"{now[name]} + {duration!r} * {slope[name]}" for name in slope}

    with source.block(f"def substep({', '.join(now.values())}):"):
        k1 = slopes("k1", {}, 0.0)
        after = moved(k1, step)
        if method == "semi_implicit_euler":
            k2 = slopes("k2", {n: after[n] for n in states if n not in positions}, 0.0)
            after |= moved({name: k2[name] for name in positions}, step)
        elif method == "rk4":
            k2 = slopes("k2", moved(k1, step / 2), step / 2)
            k3 = slopes("k3", moved(k2, step / 2), step / 2)
            k4 = slopes("k4", moved(k3, step), step)
            total = {n: f"({k1[n]} + 2.0 * ({k2[n]} + {k3[n]}) + {k4[n]})" for n in states}
            after = moved(total, step / 6)
        source.line(f"return {', '.join(after.values())}")
    return SolverStep(function.label, source.run()["substep"], reads, {}, function.returns)
