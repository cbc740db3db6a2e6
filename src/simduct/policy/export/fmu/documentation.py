"""Prints documentation/index.html, for someone who is given the FMU alone."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from simduct.policy.export.c.header import origin
from simduct.policy.export.fmu.description import STEPS_PER_PERIOD
from simduct.policy.export.fmu.sources import FmuSources
from simduct.policy.export.fmu.variables import Variable, printable

_STYLE = (
    "body { font: 16px/1.5 sans-serif; max-width: 50em; margin: 2em auto; padding: 0 1em } "
    "th, td { text-align: left; vertical-align: top; padding: 0.2em 1.5em 0.2em 0 }"
)
_TABLES = {
    "inputs": ("Inputs", "Give them in these units, and connect them all."),
    "outputs": ("Outputs", "Until the first step, each command is at its safe value."),
    "state": ("Memory", "It can be read at any time, and set until initialization ends."),
}


def write_documentation(
    sources: FmuSources, period: float | None, metadata: Mapping[str, Any]
) -> bytes:
    name, verified = sources.identifier, metadata["verified"]
    invalid = (
        "each command goes to its safe value, as fast as its slew limit allows"
        if metadata.get("safe_declared", True)
        else "each command is the one closest to zero, which may not be safe"
    )
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        f"<title>{name}</title>\n<style>{_STYLE}</style>\n<h1>{name}</h1>",
        *_paragraphs(
            origin(metadata),
            f"If an input is NaN or infinite, the sample is not valid, and {invalid}.",
            *metadata.get("notes", ()),
        ),
        "<h2>Timing</h2>",
        *_paragraphs(*_timing(period)),
        *_tables(sources.variables),
        "<h2>Binaries</h2>",
        *_paragraphs(
            f"The binary for {metadata['platform']} was run on {verified['rows']:,} test steps. It "
            f"differed from the expected outputs by at most {verified['error']:.1e} of their "
            "ranges, apart from rare ties between choices.",
            "For another platform, compile the C99 files in the folder sources with the three "
            "headers of FMI 2.0, and without options such as -ffast-math, which would remove the "
            "checks for NaN. For example:",
        ),
        "<pre>cc -O2 -shared -DFMI2_OVERRIDE_FUNCTION_PREFIX -I HEADERS sources/*.c "
        f"-o binaries/win64/{name}.dll</pre>\n</html>\n",
    ]
    return "\n".join(lines).encode()


def _timing(period: float | None) -> Iterator[str]:
    if not period:
        yield "The controller has no period of its own. Each communication step is one decision."
        return
    yield (
        f"The controller samples its inputs at the start time, and then every {period:g} s. It "
        "holds its outputs in between. It was made for commands that act from the time of their "
        "sample on."
    )
    yield (
        "Most importers pass an output on one communication step late, which can make a fast loop "
        f"oscillate. Use a step of {period / STEPS_PER_PERIOD:g} s, or a shorter one that divides "
        "the period. A master that steps this FMU first, and then gives its new outputs to the "
        "plant for the same interval, adds no delay, and can step by the period."
    )


def _tables(variables: Sequence[Variable]) -> Iterator[str]:
    for struct, (heading, advice) in _TABLES.items():
        if own := [each for each in variables if each.struct == struct]:
            yield from (f"<h2>{heading}</h2>", *_paragraphs(advice), "<table>")
            yield "<tr><th>Name</th><th>Type</th><th>Unit</th><th>Description</th></tr>"
            for each in own:
                *_, last = each.element_names()
                cells = last.replace("[", "[1:").replace(",", ",1:"), each.type, each.port.unit
                texts = (escape(text or "") for text in (*cells, each.description()))
                yield f"<tr><td>{'</td><td>'.join(texts)}</td></tr>"
            yield "</table>"


def _paragraphs(*texts: str) -> Iterator[str]:
    return (f"<p>{escape(printable(text))}</p>" for text in texts)
