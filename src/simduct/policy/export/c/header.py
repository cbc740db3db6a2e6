"""Prints NAME.h: how to call a controller, and its structs with their units and ranges."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array
from simduct.core.version import VERSION
from simduct.policy.export.c.interface import PLACEHOLDER, Field, Interface
from simduct.policy.export.c.resources import Resources
from simduct.policy.export.c.syntax import INDENT, WIDTH, comment, subscripts, wrapped

_MOST_LISTED = 6  # Longer lists of limits are given by their span.

_STRUCTS = {
    "inputs": "What is measured, or commanded from outside.",
    "outputs": "The commands, and then the flags.",
    "state": "The controller's memory. Only its functions should change it.",
}


def origin(metadata: Mapping[str, Any]) -> str:
    """Return a sentence that says what was exported."""
    what = "The scripted controller" if metadata.get("policy") == "scripted" else "The controller"
    if target := metadata.get("target"):
        what += f" of {target}"
    if agent := metadata.get("agent"):
        what += f', for the agent "{agent}"'
    if hidden := metadata.get("hidden"):
        what += f", with a trained network of {' and '.join(map(str, hidden))} hidden units"
        what += " in 16-bit fixed point" * bool(metadata.get("fixed_point"))
    return f"{what}{' and a guard' * bool(metadata.get('guard'))}. Exported by simduct {VERSION}."


def write_header(
    interface: Interface,
    period: float | None,
    metadata: Mapping[str, Any],
    resources: Resources,
    *,
    has_self_test: bool,
) -> str:
    name, macro = interface.name, interface.macro
    lines = [
        *comment(*_introduction(interface, period, metadata, resources)),
        f"#ifndef {macro('INCLUDED')}",
        f"#define {macro('INCLUDED')}",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        "#ifdef __cplusplus",
        'extern "C" {',
        "#endif",
    ]
    if period:
        lines += ["", "/* The time from one step to the next, in seconds. */"]
        lines += [f"#define {macro('PERIOD')} {interface.real.literal(period)}"]
    for struct, fields in interface.structs.items():
        lines += ["", *comment(_STRUCTS[struct]), "typedef struct {"]
        lines += [*_members(fields), f"}} {name}_{struct};"]
    lines += [
        "",
        "/* Sets the state. Call it before the first step, and whenever control starts anew. */",
        f"void {name}_reset({name}_state *state);",
        "",
        "/* Computes the outputs of one period, and updates the state. */",
        f"{step_signature(name)};",
    ]
    if has_self_test:
        about = (
            "Runs recorded cases through the step. Returns 0 if all pass, and otherwise the number "
            "of the first that fails. Call it once on the chip, with your firmware's compiler "
            f"and options. To leave it and its data out, define {macro('NO_SELF_TEST')}."
        )
        lines += ["", f"#ifndef {macro('NO_SELF_TEST')}", *comment(about)]
        lines += [f"int {name}_self_test(void);", "#endif"]
    return "\n".join([*lines, "", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""])


def step_signature(name: str) -> str:
    parameters = f"{name}_state *state, const {name}_inputs *inputs, {name}_outputs *outputs"
    return "\n".join(wrapped(f"void {name}_step({parameters})", ""))


def _introduction(
    interface: Interface, period: float | None, metadata: Mapping[str, Any], needs: Resources
) -> Iterator[str]:
    name = interface.name
    yield origin(metadata)
    yield (
        f"    {name}_state state;\n"
        f"    {name}_reset(&state);\n"
        f"    {f'every {period:g} s' if period else 'for each decision'}:\n"
        f"        {name}_inputs inputs = ...;\n"
        f"        {name}_outputs outputs;\n"
        f"        {name}_step(&state, &inputs, &outputs);"
    )
    if metadata.get("safe_declared", True):
        yield (
            "A step is not valid if an input is NaN or infinite. Each command then goes to its "
            "safe value, as fast as its slew limit allows."
        )
    else:
        yield (
            "A step is not valid if an input is NaN or infinite. No safe command was declared, so "
            "the one closest to zero stands in, and may not be safe. Act only on valid outputs."
        )
    yield from metadata.get("notes", ())
    yield (
        f"It is C99, with reals of type {interface.real.name}. It needs math.h, and no heap. On a "
        f"Cortex-M4 it takes about {needs['flash']:,} bytes of flash and {needs['stack']:,} of "
        f"stack. The state takes {needs['state']:,} bytes."
    )
    if verified := metadata.get("verified"):
        played = sum(verified["episodes"])
        yield (
            f"This C was compiled and run on {verified['rows']:,} test steps"
            + f", of which {played:,} come from closed-loop episodes" * bool(played)
            + f". It differed from the expected outputs by at most {verified['error']:.1e} of "
            "their ranges, apart from rare ties between choices."
        )


def _members(fields: Sequence[Field]) -> Iterator[str]:
    if not fields:
        yield f"{INDENT}bool {PLACEHOLDER}; /* There are none, but C allows no empty struct. */"
    texts = [f"{INDENT}{f.type.name} {f.identifier}{subscripts(f.port.shape)};" for f in fields]
    column = max(map(len, texts), default=0)
    for field, text in zip(fields, texts, strict=True):
        if not (about := _description(field)):
            yield text
        elif len(beside := comment(about)) == 1 and column + len(beside[0]) < WIDTH:
            yield f"{text:{column}} {beside[0]}"
        else:
            yield from (*comment(about, indent=INDENT), text)


def _description(field: Field) -> str:
    port, facts = field.port, []
    if port.unit:
        facts.append(f"in {port.unit}")
    if not port.is_flag and (np.isfinite(port.low).any() or np.isfinite(port.high).any()):
        facts.append(f"from {_numbers(port.low)} to {_numbers(port.high)}")
    for key, words in ("levels", "one of {}"), ("safe", "safe at {}"), ("slew", "slew {} per s"):
        if port.about.get(key) is not None:
            facts.append(words.format(_numbers(np.array(port.about[key], np.float64))))
    sentence = ", ".join(facts)
    sentences = [f'"{port.name}".' * (port.name != field.identifier), port.meaning]
    return " ".join(
        filter(None, [*sentences, sentence and f"{sentence[0].upper()}{sentence[1:]}."])
    )


def _numbers(values: Array) -> str:
    numbers = np.nan_to_num(np.ravel(values), nan=np.inf, posinf=np.inf, neginf=-np.inf) + 0.0
    if (numbers == numbers[0]).all():
        return f"{numbers[0]:g}"
    if len(numbers) > _MOST_LISTED:
        return f"({numbers.min():g} ... {numbers.max():g})"
    return f"({', '.join(f'{each:g}' for each in numbers)})"
