"""Prints `NAME_self_test` and its recorded cases."""

from collections.abc import Mapping, Sequence

import numpy as np

from simduct.core.values import Array
from simduct.policy.export.c.body import Body
from simduct.policy.export.c.interface import Field, Interface
from simduct.policy.export.c.recorded import Recorded
from simduct.policy.export.c.syntax import INDENT, filled

_TEMPLATE = """\
#ifndef {leave_out}

#ifdef __AVR__
#define LOAD(to, from) memcpy_P(&(to), &(from), sizeof(to))
#else
#define LOAD(to, from) ((to) = (from))
#endif

typedef struct {{
    {name}_outputs outputs;
    {name}_state state;
}} {name}_results;

typedef struct {{
    {name}_state state;
    {name}_inputs inputs;
    {name}_results expected;
}} {name}_case;

/* Each case is one step: {{state, inputs, {{outputs, next state}}}}. The first follows a reset. */
static const {name}_case {name}_cases[{rows}] IN_FLASH = {{
{cases}
}};

/* How far each real may be from what is expected. Flags and integers must be equal. */
static const {name}_results {name}_tolerances IN_FLASH =
{tolerances};

/* NaN is close to nothing. */
#define IS_CLOSE(field) (fabs{f}(found->field - expected->field) <= allowed.field)
#define IS_EQUAL(field) (found->field == expected->field)

static bool {name}_agrees(const {name}_results *found, const {name}_results *expected)
{{
    {name}_results allowed;
    bool agrees = true;
    LOAD(allowed, {name}_tolerances);
{comparisons}
    return agrees;
}}

int {name}_self_test(void)
{{
    for (int number = 1; number <= {rows}; ++number) {{
        {name}_case recorded;
        {name}_results found;
        LOAD(recorded, {name}_cases[number - 1]);
        if (number == 1) {{
            {name}_reset(&found.state);
        }} else {{
            found.state = recorded.state;
        }}
        {name}_step(&found.state, &recorded.inputs, &found.outputs);
        if (!{name}_agrees(&found, &recorded.expected)) {{
            return number;
        }}
    }}
    return 0;
}}

#endif"""


def write_self_test(interface: Interface, recorded: Recorded) -> str:
    cases = []
    for row in range(recorded.rows):
        given = {name: values[row] for name, values in recorded.inputs.items()}
        expected = _results(interface, {name: each[row] for name, each in recorded.outputs.items()})
        text = f"{_struct(interface.state, given)}, {_struct(interface.inputs, given)}, {expected}"
        cases += [f"{INDENT}/* {row + 1} */", *filled(f"{{{text}}},", INDENT)]
    tolerances = {
        field.key: np.array([float(f"{each:.2g}") for each in recorded.tolerances[field.key]])
        * field.type.is_real
        for field in (*interface.outputs, *interface.state)
    }
    return _TEMPLATE.format(
        name=interface.name,
        f=interface.real.suffix,
        leave_out=interface.macro("NO_SELF_TEST"),
        rows=recorded.rows,
        cases="\n".join(cases),
        tolerances="\n".join(filled(_results(interface, tolerances), INDENT)),
        comparisons="\n".join(_comparisons(interface)),
    )


def _struct(fields: Sequence[Field], values: Mapping[str, Array]) -> str:
    members = [each.type.initialiser(values[each.key], each.port.shape) for each in fields]
    return "{" + ", ".join(members or ["false"]) + "}"


def _results(interface: Interface, values: Mapping[str, Array]) -> str:
    return f"{{{_struct(interface.outputs, values)}, {_struct(interface.state, values)}}}"


def _comparisons(interface: Interface) -> list[str]:
    body = Body(interface.name, interface.real)
    if not any(field.type.is_real for field in (*interface.outputs, *interface.state)):
        body.line("(void)allowed;")
    for struct in "outputs", "state":
        for field in interface.structs[struct]:
            with body.loop(field.port.size) as index:
                test = "IS_CLOSE" if field.type.is_real else "IS_EQUAL"
                body.line(f"agrees = agrees && {test}({field.element(f'{struct}.', index)});")
    return body.lines
