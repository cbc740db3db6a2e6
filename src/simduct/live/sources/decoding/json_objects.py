"""Reads JSON objects, from the lines of a file or from messages, as cells of a stream's fields."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import TIME
from simduct.io.tables.headings import Column
from simduct.io.tables.records import MOST_LINE
from simduct.live.definition.stream import all_fields
from simduct.live.sources.decoding.fields import DATE, TIME_PARTS, Fields
from simduct.live.sources.decoding.rows import Rows, flagged_rows, malformed
from simduct.live.sources.events import KNOWN

MOST_DEPTH = 50

_SHAPES = 1000  # How many sets of names have their matches cached.
_WORDS = {None: "", True: "true", False: "false"}
# Numbers stay text, as in a CSV file, so that a long id loses no digit.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)

JsonRecord = tuple[int, str, Mapping[str, str]]
"""A line number or offset, the JSON text there, and default cells for fields that it lacks."""


class JsonDecoder:
    """Turns JSON objects into `Rows`. Each object's fields are found among its own names.

    Attributes:
        columns: The first heading that was found for each field.
        names: The names in the first object.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._names = [*dict.fromkeys([TIME, DATE, KNOWN, *TIME_PARTS, *all_fields(fields.stream)])]
        self._headings = functools.lru_cache(_SHAPES)(self._match)
        self.columns: dict[str, Column] = {}
        self.names: list[str] = []
        self._qualities: dict[str, str] = {}  # For each heading of a quality, its cell's name.

    def rows(self, records: Iterable[JsonRecord]) -> Rows:
        """Decode the records. One that is not a usable JSON object becomes a broken row."""
        table, places, texts, keyless, broken = [], [], [], [], []
        stream = self._fields.stream
        for place, text, defaults in records:
            try:
                own = {**defaults, **self._cells(text)}
            except InputError as error:
                broken.append(malformed(place, str(error), text))
            else:
                table.append(own)
                keyless.append(stream.key_optional and stream.key not in own)
                places.append(place)
                texts.append(text)
        absent = {DATE, KNOWN, *TIME_PARTS} - {*self.columns, *self._fields.needed}
        cells = {n: [row.get(n, "") for row in table] for n in self._names if n not in absent}
        numbered, excused = np.array(places, np.int64), np.array(keyless, bool)
        rows = Rows(cells, numbered, texts.__getitem__, broken, self.columns, keyless=excused)
        qualities = {h: [row.get(n, "") for row in table] for h, n in self._qualities.items()}
        # Numeric codes of quality are ignored, as only a whole column shows what they mean.
        return dataclasses.replace(rows, flagged=flagged_rows(qualities, codes=False))

    def _cells(self, text: str) -> dict[str, str]:
        record = _decoded(text)
        if dict in map(type, record.values()):
            record = dict(_flattened(record, "", MOST_DEPTH))
        headings = self._headings(tuple(record))
        return {name: _cell(name, record[heading]) for name, heading in headings.items()}

    def _match(self, names: tuple[str, ...]) -> dict[str, str]:
        self.names = self.names or list(names)
        found = self._fields.find(list(names), "it")
        self.columns = found | self.columns
        qualities = self._fields.qualities(list(names), found)
        self._qualities |= {heading: f"@quality {heading}" for heading in qualities}
        headings = {name: column.heading for name, column in found.items()}
        return headings | {self._qualities[heading]: heading for heading in qualities}


def read_json_lines(lines: list[str], fields: Fields) -> Rows:
    records = JsonDecoder(fields)
    rows = records.rows((k, line, {}) for k, line in enumerate(lines, 1) if line.strip())
    if len(rows.places):
        fields.require(records.columns, records.names)
    keyed = fields.stream.key in records.columns
    return dataclasses.replace(rows, keyless=False) if keyed else rows


def _decoded(text: str) -> dict[str, Any]:
    if len(text) > MOST_LINE:
        raise InputError(f"it is longer than the limit of {MOST_LINE:,} characters")
    try:
        record = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not JSON: {error.msg}: character {error.pos + 1}") from None
    except RecursionError:
        raise InputError(f"it is nested deeper than the limit of {MOST_DEPTH}") from None
    if not isinstance(record, dict):
        raise InputError("it is not a JSON object")
    return record


def _flattened(record: dict[str, Any], owner: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the values of nested objects under dotted names, such as "bar.close"."""
    if not depth:
        raise InputError(f"it is nested deeper than the limit of {MOST_DEPTH}")
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{owner}{name[:200]}.", depth - 1)
        else:
            yield owner + name, value


def _cell(name: str, value: object) -> str:
    if name[0] == "@":  # A column that was guessed to be a time or a quality spoils no row.
        return value.strip() if isinstance(value, str) else ""
    if isinstance(value, str):
        if not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
            raise InputError(f'"{name}" is not valid Unicode')
        return value.strip()
    if value is None or isinstance(value, bool):
        return _WORDS[value]
    raise InputError(f'"{name}" is a list, not one value')
