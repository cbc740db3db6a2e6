"""The options that give a live task its data."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.core.errors import InputError
from simduct.live.sources.source import Source

_PANEL = "Data, for a live task"

Data = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[STREAM=]SOURCE",
        help="A CSV, Parquet or JSON Lines file, or kafka://HOST:PORT/TOPIC.",
        rich_help_panel=_PANEL,
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[STREAM:]NAMES",
        help="time,open,... for a file without a header; or FIELD=HEADING,... for other names.",
        rich_help_panel=_PANEL,
    ),
]
DayFirst = Annotated[
    bool | None,
    typer.Option(
        "--day-first/--month-first", help="How to read 01/02/2024.", rich_help_panel=_PANEL
    ),
]
Sort = Annotated[
    bool, typer.Option("--sort", help="Put the files in time order.", rich_help_panel=_PANEL)
]
Split = Annotated[
    str | None,
    typer.Option(
        help="Where the held-out period begins: a share of the events, or a time.",
        show_default="0.8",
        rich_help_panel=_PANEL,
    ),
]
NoFollow = Annotated[
    bool,
    typer.Option("--no-follow", help="End at what a topic holds now.", rich_help_panel=_PANEL),
]


def sources(
    data: list[str] | None,
    columns: list[str] | None,
    day_first: bool | None,
    sort: bool,
    no_follow: bool,
) -> dict[str, dict[str, Any]]:
    """The fields of each stream's `Source`. A source that names no stream is under ""."""
    addresses, headings = _by_stream("--data", data, "="), _by_stream("--columns", columns, ":")
    if not addresses and (columns or day_first is not None or sort or no_follow):
        raise InputError("The options that say how to read data go with --data.")
    if len(addresses) == 1 and "" in headings:
        headings[next(iter(addresses))] = headings.pop("")
    for name in headings.keys() - addresses.keys():
        raise InputError(f"--columns must name a stream of --data, as in STREAM:{headings[name]}.")
    common: dict[str, Any] = {"day_first": day_first, "sort": sort, "follow": not no_follow}
    return {
        name: dataclasses.asdict(Source(address, columns=headings.get(name), **common))
        for name, address in addresses.items()
    }


def _by_stream(option: str, texts: list[str] | None, mark: str) -> dict[str, str]:
    named = {}
    for text in texts or ():
        match = re.fullmatch(rf"(\w+){mark}(.+)", text)
        name, value = match.groups() if match and not Path(text[:250]).exists() else ("", text)
        if name in named:
            raise InputError(f"{option} is given twice for one stream. Write STREAM{mark}... each.")
        named[name] = value
    return named
