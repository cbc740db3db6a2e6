"""The options that give a live task its data."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Annotated, Any

from simduct.cli.options import option
from simduct.core.errors import InputError
from simduct.live.sources.source import Source
from simduct.targets.target import Target

_option = functools.partial(option, panel="Data, for a live task")


@dataclasses.dataclass(frozen=True)
class DataOptions:
    """The options that name a live task's sources, and say how to read them."""

    data: Annotated[
        list[str] | None,
        _option(
            "A stream's events: a CSV, Parquet or JSON Lines file, or "
            "kafka://HOST:PORT/TOPIC. Repeat it for each stream.",
            metavar="[STREAM=]SOURCE",
        ),
    ] = None
    columns: Annotated[
        list[str] | None,
        _option(
            "The columns of a file without a header, as in time,open,close; or the headings "
            "of fields that the file names otherwise, as in FIELD=HEADING,...",
            metavar="[STREAM:]NAMES",
        ),
    ] = None
    day_first: Annotated[
        bool | None,
        _option(
            "Whether a date such as 01/02/2024 begins with the day or the month.",
            "--day-first/--month-first",
        ),
    ] = None
    zone: Annotated[
        list[str] | None,
        _option(
            "The time zone of times that state none, such as Europe/Berlin, UTC or +10:00.",
            metavar="[STREAM:]ZONE",
        ),
    ] = None
    sort: Annotated[bool, _option("Sort the files' events by time.", "--sort")] = False
    no_follow: Annotated[
        bool,
        _option("Read only what a topic holds now, and wait for no new events.", "--no-follow"),
    ] = False

    def sources(self) -> dict[str, dict[str, Any]]:
        """Return the fields of each stream's `Source`. One that names no stream is under ""."""
        addresses = _by_stream("--data", self.data, "=")
        headings = _by_stream("--columns", self.columns, ":")
        zones = _by_stream("--zone", self.zone, ":")
        reading = headings or zones or self.day_first is not None or self.sort or self.no_follow
        if reading and not addresses:
            raise InputError("The options that say how to read data go with --data.")
        if len(addresses) == 1 and "" in headings:
            headings[next(iter(addresses))] = headings.pop("")
        for name in headings.keys() - addresses.keys():
            raise InputError(
                f"--columns must name a stream of --data, as in STREAM:{headings[name]}."
            )
        for name in zones.keys() - {"", *addresses}:
            raise InputError(f'--zone names the stream "{name}", which --data does not.')
        source = functools.partial(
            Source, day_first=self.day_first, sort=self.sort, follow=not self.no_follow
        )
        return {
            name: dataclasses.asdict(
                source(address, columns=headings.get(name), zone=zones.get(name, zones.get("")))
            )
            for name, address in addresses.items()
        }


@dataclasses.dataclass(frozen=True)
class HistoryOptions(DataOptions):
    """The data options and `--split`, for the commands that replay a live task's history."""

    split: Annotated[
        str | None,
        _option(
            "Where the held-out period begins: a share of the events, or a time.",
            show_default="0.8",
        ),
    ] = None

    def apply_to(self, target: Target) -> Target:
        return target.with_data(self.sources(), self.split)


def _by_stream(option: str, texts: list[str] | None, mark: str) -> dict[str, str]:
    """Return an option's values by the stream named before `mark`, or under "" if none is."""
    named = {}
    for text in texts or ():
        match = re.fullmatch(rf"(\w+){mark}(.+)", text)
        name, value = match.groups() if match and not Path(text[:250]).exists() else ("", text)
        if name in named:
            raise InputError(f"{option} is given twice for one stream. Write STREAM{mark}... each.")
        named[name] = value
    return named
