"""The command `simduct bench`."""

import dataclasses
import sys
from typing import Annotated

import typer

from simduct.bench.listing import BENCHMARKS, SLOW
from simduct.bench.timing import Figure
from simduct.cli.options import option
from simduct.cli.output import FAILED, Json, answering, table
from simduct.core.errors import InputError, MissingExtraError, suggest
from simduct.core.version import versions

_NAMES = (
    f"The benchmarks to run: {', '.join(BENCHMARKS)}. The default is all but {', '.join(SLOW)}."
)


def command(
    names: Annotated[list[str] | None, typer.Argument(help=_NAMES, show_default=False)] = None,
    everything: Annotated[bool, option("Run the slow benchmarks too.", "--all")] = False,
    as_json: Json = False,
) -> None:
    """Measure simduct against its targets. Run it on an otherwise idle machine."""
    with answering(as_json) as answer:
        for name in names or ():
            if name not in BENCHMARKS:
                raise InputError(f'There is no benchmark "{name}". {suggest(name, BENCHMARKS)}')
        figures: list[tuple[str, Figure]] = []
        skipped = {}
        for name in names or [each for each in BENCHMARKS if everything or each not in SLOW]:
            print(f"Measuring {name}", file=sys.stderr)
            try:
                figures += [(name, figure) for figure in BENCHMARKS[name]()]
            except MissingExtraError as error:
                skipped[name] = str(error)
        answer.data = {
            "figures": [
                {"benchmark": n, **dataclasses.asdict(f), "met": f.met} for n, f in figures
            ],
            "skipped": skipped,
            "versions": versions(),
        }
        columns = {"Work": "left", "Measured": "right", "Target": "right", "Met": "left"}
        answer.shown = [
            table(columns | {"Detail": "left"}, (_row(figure) for _, figure in figures)),
            *(f"Skipped {name}: {reason}" for name, reason in skipped.items()),
        ]
        answer.status = 0 if figures and all(figure.met for _, figure in figures) else FAILED


def _row(figure: Figure) -> list[str]:
    unit = f" {figure.unit}" if figure.unit not in ("", "x", "%") else figure.unit
    target = f"{'<=' if figure.at_most else '>='} {figure.target:g}{unit}"
    met = "yes" if figure.met else "NO"
    digits = 0 if isinstance(figure.value, int) else 2 if abs(figure.value) < 3 else 1
    return [figure.work, f"{figure.value:,.{digits}f}{unit}", target, met, figure.detail]
