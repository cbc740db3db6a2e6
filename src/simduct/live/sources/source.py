"""The description of where a stream's events come from, and of how to read them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from simduct.core.errors import InputError
from simduct.io.tables.headings import pairs_in
from simduct.io.times.zones import zone_named

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")
_BROKER = r"(?:[\w.-]+|\[[\dA-Fa-f:.]+\]):\d{1,5}"
_KAFKA = re.compile(rf"kafka://{_BROKER}(?:,{_BROKER})*/[\w.-]{{1,249}}", re.ASCII)


@dataclass(frozen=True)
class Source:
    """A file or a Kafka topic of events, with the options that are needed to read it.

    Give it as `data` to `live.run` or `live.make`. A plain path or address is enough if no
    option is needed. An invalid address or option raises `InputError`.

    Args:
        address: The path of a CSV, Parquet or JSON Lines file, or
            `kafka://host:port[,host:port]/topic`.
        columns: The names of all columns of a CSV file without a header, as a list or as
            "time,open,close". Or the heading of each field, and of "time", that goes by another
            name, as a mapping or as "time=InvoiceDate,user=CustomerID".
        day_first: Whether 01/02/2024 is in February, where the source cannot tell.
        zone: The zone of times that state none: a name such as "Europe/Berlin", "UTC", or a
            fixed offset such as "+10:00".
        sort: Whether to put a whole file in time order, so that none of its events is late.
        follow: Whether to wait for a topic's new messages, or end at what it holds when opened.
    """

    address: str | os.PathLike[str]
    _: KW_ONLY
    columns: str | Sequence[str] | Mapping[str, str] | None = None
    day_first: bool | None = None
    zone: str | None = None
    sort: bool = False
    follow: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", _address(self.address))
        if self.columns is not None:
            object.__setattr__(self, "columns", _columns(self.columns))
        for name in ("sort", "follow", *["day_first"] * (self.day_first is not None)):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        if self.zone is not None:
            zone_named(self.zone)
        if is_topic(self) and self.sort:
            raise InputError("Only a file can be sorted. For a topic, give the stream a lateness.")


def is_topic(source: Source) -> bool:
    return str(source.address).startswith("kafka://")


def _address(address: object) -> str:
    if not isinstance(address, str | os.PathLike) or not (text := os.fsdecode(address)):
        raise InputError(f"A source is a file's path or a kafka:// address, not {address!r:.80}.")
    if not _SCHEME.match(text):
        return str(Path(text).expanduser().absolute())
    if "@" in text or "?" in text:  # It may hold a password, so the error does not quote it.
        raise InputError(
            "An address holds no credentials or settings. Put Kafka's in a properties file, "
            "and its path in SIMDUCT_KAFKA_CONFIG."
        )
    if not _KAFKA.fullmatch(text):
        raise InputError(f'"{text}" is neither a path nor kafka://host:port[,host:port]/topic.')
    return text


def _columns(columns: object) -> list[str] | dict[str, str]:
    given = columns
    if isinstance(columns, str):
        if "=" not in columns:
            columns = [name.strip() for name in columns.split(",")]
        else:
            columns = dict(pairs_in(columns))
    if isinstance(columns, Mapping):
        if all(isinstance(word, str) and word for pair in columns.items() for word in pair):
            return dict(columns)
    elif isinstance(columns, list | tuple) and {isinstance(n, str) for n in columns} == {True}:
        return list(columns)
    raise InputError(
        'columns either lists the names of all columns, as in "time,open,close", or gives the '
        f'headings of some fields, as in "time=Date,close=Last", not {given!r:.200}.'
    )
