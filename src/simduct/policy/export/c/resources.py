"""Estimates what a controller's C needs on a Cortex-M4F, built by GCC with -Os and newlib."""

from typing import TypedDict

from simduct.policy.export.c.body import Body
from simduct.policy.export.c.interface import Interface, layout_of
from simduct.policy.export.c.prelude import functions_in


class Resources(TypedDict):
    """The first three are bytes, and the others what one step takes. The self-test is left out."""

    flash: int
    state: int
    stack: int
    multiply_adds: int
    library_calls: int
    other_operations: int


def resources_of(step: Body, interface: Interface) -> Resources:
    tables = sum(table.values.nbytes for table in step.tables.values())
    return Resources(
        flash=tables + 10 * step.printed + 16 * step.loops,
        state=layout_of(interface.state).itemsize,
        stack=step.array_bytes + 48,
        multiply_adds=step.work["multiply_adds"],
        library_calls=step.work["library_calls"],
        other_operations=step.work["other_operations"],
    )
