"""Assembles the sources of an FMU: the controller's C, and the FMI functions around it."""

import dataclasses
import hashlib
import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from simduct.policy.export.c.interface import Interface
from simduct.policy.export.c.names import cleaned
from simduct.policy.export.c.resources import Resources
from simduct.policy.export.c.sources import write_sources
from simduct.policy.export.c.syntax import INDENT, REALS
from simduct.policy.export.fmu.variables import Variable, first_reference, variables_of
from simduct.policy.export.printing import Export

_FMI = """\
/* The functions of FMI 2.0 for co-simulation, around the controller in {name}.c.
 *
 * Compile it with the importer's fmi2Functions.h. For a shared library, whose functions have no
 * prefix, define FMI2_OVERRIDE_FUNCTION_PREFIX.
 */
#if !defined(FMI2_OVERRIDE_FUNCTION_PREFIX) && !defined(FMI2_FUNCTION_PREFIX)
#define FMI2_FUNCTION_PREFIX {name}_
#endif
#include "fmi2Functions.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODEL_GUID "{guid}"
#define SAMPLE {name}_sample

void SAMPLE(double *values);

static const double period = {period}; /* s. If it is 0, each step of the master is a sample. */

enum {{ FIRST_OUTPUT = {outputs}, FIRST_MEMORY = {state}, VARIABLES = {count} }};

/* By value reference. The type is the first letter of Real, Integer or Boolean. */
static const struct {{
    char type;
    double start;
}} variables[VARIABLES] = {{
{table}
}};

"""

# It has a file of its own, so that no macro of FMI or the C library can replace a signal's name.
_SAMPLE = """\
/* Steps the controller on the values of the FMU's variables, which are in one array. */
#include "{name}.h"

void {name}_sample(double *values);

void {name}_sample(double *values)
{{
    {name}_inputs inputs = {{0}};
    {name}_outputs outputs;
    {name}_state state = {{0}};
{before}
    {name}_step(&state, &inputs, &outputs);
{after}
}}
"""


@dataclass(frozen=True)
class FmuSources:
    """The folder "sources" of an FMU.

    Attributes:
        files: The text of each file, by its name.
        guid: A digest of them, and so of the weights, the variables and their units.
    """

    identifier: str
    guid: str
    variables: Sequence[Variable]
    files: Mapping[str, str]
    resources: Resources

    @property
    def compiled(self) -> list[str]:
        return [name for name in self.files if name.endswith(".c")]


def identifier_of(file: Path) -> str:
    """Return the model identifier of an FMU, which also names its sources and its binary."""
    return cleaned(file.stem, "controller").rstrip("_")


def write_fmu_sources(export: Export) -> FmuSources:
    # The result of the verification is left out, so that the sources are those that it has run.
    metadata = {key: value for key, value in export.metadata.items() if key != "verified"}
    name = identifier_of(export.file)
    controller = write_sources(dataclasses.replace(export, metadata=metadata), name)
    variables = variables_of(controller.interface)
    files = {
        f"{name}.h": controller.header,
        f"{name}.c": controller.source,
        f"{name}_sample.c": _write_sample(controller.interface, variables),
    }
    period = export.controller.period
    texts = [*files.values(), _write_fmi(name, variables, period, guid="")]
    guid = f"{{{uuid.UUID(bytes=hashlib.sha256(''.join(texts).encode()).digest()[:16])}}}"
    files[f"{name}_fmi.c"] = _write_fmi(name, variables, period, guid)
    return FmuSources(name, guid, variables, files, controller.resources)


def packaged_text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _write_fmi(name: str, variables: Sequence[Variable], period: float | None, guid: str) -> str:
    table = (
        f"{INDENT}{{'{each.type[0]}', {start}}}, /* {element} */"
        for each in variables
        for element, start in zip(
            each.element_names(), REALS["float64"].literals(each.starts), strict=True
        )
    )
    head = _FMI.format(
        name=name,
        guid=guid,
        period=repr(float(period or 0)),
        outputs=first_reference(variables, "outputs"),
        state=first_reference(variables, "state"),
        count=variables[-1].references.stop,
        table="\n".join(table),
    )
    return head + packaged_text("instance.c") + "\n" + packaged_text("stepping.c")


def _write_sample(interface: Interface, variables: Sequence[Variable]) -> str:
    def copies(statement: str, *structs: str) -> Iterator[str]:
        for each in (each for each in variables if each.struct in structs):
            shape, field = each.port.shape, f"{each.struct}.{each.field.identifier}"
            loop = f"for (long i = 0; i < {each.port.size}; i++) " if shape else ""
            field += "".join(f"[{_along(shape, axis)}]" for axis in range(len(shape)))
            value = f"values[{each.reference}{' + i' * bool(shape)}]"
            yield INDENT + loop + statement.format(field, value, each.field.type.name)

    return _SAMPLE.format(
        name=interface.name,
        before="\n".join(copies("{0} = ({2}){1};", "inputs", "state")),
        after="\n".join(copies("{1} = (double){0};", "outputs", "state")),
    )


def _along(shape: Sequence[int], axis: int) -> str:
    """Return the index along one axis of the element with the flat index `i`."""
    stride = math.prod(shape[axis + 1 :])
    return "i" + f" / {stride}" * (stride > 1) + f" % {shape[axis]}" * (axis > 0)
