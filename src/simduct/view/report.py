"""Writes a report as one self-contained HTML page, without scripts or anything to fetch."""

import base64
import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from simduct.core.version import VERSION
from simduct.io.files import write_atomically
from simduct.view.charts import Chart


@dataclass(frozen=True)
class Table:
    """A table of text. `columns` maps each heading to its alignment, "left" or "right".

    `verdicts` says of the cells with certain texts whether they have passed, which colours them.
    """

    columns: Mapping[str, str]
    rows: Sequence[Sequence[str]]
    verdicts: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Animation:
    gif: bytes
    description: str


@dataclass(frozen=True)
class Note:
    """A highlighted box in a report. Its `tone` is "error" or "warning"."""

    tone: str
    title: str
    parts: Mapping[str, str] = field(default_factory=dict)


Part: TypeAlias = str | Table | Chart | Animation | Note
Sections: TypeAlias = Mapping[str, Iterable[Part]]


def settings_table(settings: Mapping[str, Any]) -> Table:
    """Return a table of settings, with nested mappings flattened and None left out."""
    rows: list[Sequence[str]] = []
    for name, value in settings.items():
        if isinstance(value, Mapping):
            rows += settings_table(value).rows
        elif value is not None:
            rows.append([name, str(value)])
    return Table({"Setting": "left", "Value": "left"}, rows)


def first_gif(parts: Iterable[Part]) -> bytes | None:
    """Return the GIF of the first animation among `parts`, if there is one."""
    return next((part.gif for part in parts if isinstance(part, Animation)), None)


def write_report(file: Path, title: str, subject: str, sections: Sections) -> None:
    """Write the page, with a heading for each section that has any parts."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["kind"] = lambda part: type(part).__name__
    template = (resources.files(__package__) / "report.html").read_text("utf-8")
    filled = {
        heading: [part for part in parts if part != ""] for heading, parts in sections.items()
    }
    page = environment.from_string(template).render(
        title=title,
        subject=subject,
        sections={heading: parts for heading, parts in filled.items() if parts},
        stamp=f"simduct {VERSION}, {datetime.datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, page.encode(errors="replace"))
