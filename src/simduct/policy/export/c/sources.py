"""Assembles the header and the source file of a controller."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.policy.export.c import prelude
from simduct.policy.export.c.body import Body
from simduct.policy.export.c.header import origin, step_signature, write_header
from simduct.policy.export.c.interface import PLACEHOLDER, Interface, interface_of
from simduct.policy.export.c.recorded import choose_cases
from simduct.policy.export.c.resources import Resources, resources_of
from simduct.policy.export.c.self_test import write_self_test
from simduct.policy.export.c.step.statements import write_step
from simduct.policy.export.c.syntax import INDENT, comment
from simduct.policy.export.printing import Export
from simduct.program.program import Program

MOST_OPERATIONS = 20_000
MOST_CONSTANTS = 1_000_000
MOST_VALUES = 65_536  # In the ports together, and in any one result.
MOST_STACK = 512 * 1024  # Bytes. A program on Windows has twice that.

# A header of one of these names would replace the C library's, in a build that searches its folder.
_STANDARD_HEADER = re.compile(
    r"assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|setjmp|signal"
    r"|std(arg|bool|def|int|io|lib)|strings?|time|wchar",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sources:
    """The text of STEM.h and STEM.c."""

    stem: str
    interface: Interface
    header: str
    source: str
    resources: Resources


def require_usable_stem(stem: str) -> None:
    """Raise `InputError` unless C can include a header with that stem."""
    if re.search(r"""["'\\/]|\?\?""", stem) or not stem.isprintable():
        raise InputError(
            f"C cannot include a header named {stem + '.h'!r}. Give --out a name without quotes, "
            'backslashes, control characters or "??".'
        )
    if _STANDARD_HEADER.fullmatch(stem):
        raise InputError(f"{stem}.h is a header of the C library. Give --out another name.")


def write_sources(export: Export, stem: str, *, self_test: bool = False) -> Sources:
    """Return the C of an export. The names in it begin with `stem`, made into an identifier."""
    require_usable_stem(stem)
    controller = export.controller
    _require_small(controller.program)
    interface = interface_of(controller, stem, export.dtype)
    step = write_step(controller.program, interface)
    resources = resources_of(step, interface)
    _require_at_most("bytes of stack", resources["stack"], MOST_STACK)
    code = "\n".join(_definitions(step, interface))
    if self_test:
        code += "\n\n" + write_self_test(interface, choose_cases(export.cases, interface))
    lines = [
        *comment(origin(export.metadata), f"{stem}.h says how to call it."),
        f'#include "{stem}.h"',
        "",
        *prelude.prelude(code, interface.real),
        "",
        code,
        "",
    ]
    header = write_header(
        interface, controller.period, export.metadata, resources, has_self_test=self_test
    )
    return Sources(stem, interface, header, "\n".join(lines), resources)


def _definitions(step: Body, interface: Interface) -> Iterator[str]:
    name, reset = interface.name, _reset(interface)
    for table in step.tables.values():
        yield from (*table.definition(), "")
    for helper in step.helpers.values():
        yield from (helper.definition(interface.real), "")
    yield from (f"void {name}_reset({name}_state *state)", "{", *reset.lines, "}", "")
    yield from (step_signature(name), "{")
    statements = re.sub(r"/\*.*?\*/", "", "\n".join(step.lines), flags=re.DOTALL)
    yield from (
        f"{INDENT}(void){each};" for each in interface.structs if f"{each}->" not in statements
    )
    yield from (*step.lines, "}")


def _reset(interface: Interface) -> Body:
    body = Body(interface.name, interface.real, interface.reserved)
    if not interface.state:
        body.line(f"state->{PLACEHOLDER} = false;")
    for field in interface.state:
        texts, start = field.type.literals(np.asarray(field.port.initial)), 0
        for text, run in itertools.groupby(texts):
            with body.loop(size := len([*run])) as index:
                body.line(f"{field.element('state->', index + start)} = {text};")
            start += size
    return body


def _require_small(program: Program) -> None:
    constants = [each.size for each in program.operations if each.operator == "constant"]
    results = [each.size for each in program.operations if each.operator != "constant"]
    ends = [*program.inputs.values(), *program.outputs.values()]
    _require_at_most("operations", len(results), MOST_OPERATIONS)
    _require_at_most("constants", sum(constants), MOST_CONSTANTS)
    _require_at_most("numbers in one array", max(results, default=0), MOST_VALUES)
    ports = sum(program.operations[position].size for position, _ in ends)
    _require_at_most("numbers in its inputs, outputs and state", ports, MOST_VALUES)


def _require_at_most(what: str, found: int, limit: int) -> None:
    if found > limit:
        raise InputError(
            f"The controller has {found:,} {what}, and one in C may have at most {limit:,}. Make "
            "it smaller with --hidden or --exclude, or export it as NAME.onnx."
        )
