"""The options that give a live task its data."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from simduct.core.errors import InputError
from simduct.live.sources.source import Source
from simduct.targets.target import Target


def _option(*flags: str, **more: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Data, for a live task", **more)


@dataclasses.dataclass(frozen=True)
class Data:
    data: Annotated[
        list[str] | None,
        _option(
            metavar="[STREAM=]SOURCE",
            help="A CSV, Parquet or JSON Lines file, or kafka://HOST:PORT/TOPIC.",
        ),
    ] = None
    columns: Annotated[
        list[str] | None,
        _option(
            metavar="[STREAM:]NAMES",
            help="time,open,... for a file without a header; or FIELD=HEADING,... for other names.",
        ),
    ] = None
    day_first: Annotated[
        bool | None, _option("--day-first/--month-first", help="How to read 01/02/2024.")
    ] = None
    zone: Annotated[
        list[str] | None,
        _option(
            metavar="[STREAM:]ZONE",
            help="The zone of times that state none, such as Europe/Berlin, UTC or +10:00.",
        ),
    ] = None
    sort: Annotated[bool, _option("--sort", help="Put the files in time order.")] = False
    no_follow: Annotated[bool, _option("--no-follow", help="End at what a topic holds now.")] = (
        False
    )

    def sources(self) -> dict[str, dict[str, Any]]:
        """The fields of each stream's `Source`. A source that names no stream is under ""."""
        addresses = _by_stream("--data", self.data, "=")
        headings = _by_stream("--columns", self.columns, ":")
        zones = _by_stream("--zone", self.zone, ":")
        if not addresses and (
            headings or zones or self.day_first is not None or self.sort or self.no_follow
        ):
            raise InputError("The options that say how to read data go with --data.")
        if len(addresses) == 1 and "" in headings:
            headings[next(iter(addresses))] = headings.pop("")
        for name in headings.keys() - addresses.keys():
            raise InputError(
                f"--columns must name a stream of --data, as in STREAM:{headings[name]}."
            )
        for name in zones.keys() - {"", *addresses}:
            raise InputError(f'--zone names the stream "{name}", which --data does not.')
        common: dict[str, Any] = {
            "day_first": self.day_first,
            "sort": self.sort,
            "follow": not self.no_follow,
        }
        return {
            name: dataclasses.asdict(
                Source(
                    address,
                    columns=headings.get(name),
                    zone=zones.get(name, zones.get("")),
                    **common,
                )
            )
            for name, address in addresses.items()
        }


@dataclasses.dataclass(frozen=True)
class History(Data):
    """For the commands that replay it."""

    split: Annotated[
        str | None,
        _option(
            help="Where the held-out period begins: a share of the events, or a time.",
            show_default="0.8",
        ),
    ] = None

    def given_to(self, target: Target) -> Target:
        return target.with_data(self.sources(), self.split)


def _by_stream(option: str, texts: list[str] | None, mark: str) -> dict[str, str]:
    named = {}
    for text in texts or ():
        match = re.fullmatch(rf"(\w+){mark}(.+)", text)
        name, value = match.groups() if match and not Path(text[:250]).exists() else ("", text)
        if name in named:
            raise InputError(f"{option} is given twice for one stream. Write STREAM{mark}... each.")
        named[name] = value
    return named
