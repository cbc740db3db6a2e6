"""Opens the `data` that a live task is given, as readers and as an intake."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

from simduct.core.errors import InputError, require_count, require_extra, suggest
from simduct.live.definition.stream import Stream
from simduct.live.definition.task import Task, deciding_stream
from simduct.live.sources.decoding.fields import Fields, require_no_list
from simduct.live.sources.decoding.rows import events_of
from simduct.live.sources.files.growing import LastLine
from simduct.live.sources.files.reading import PARQUET_SUFFIXES, open_file
from simduct.live.sources.intake.merging import IDLE, Intake
from simduct.live.sources.readers import EventReader
from simduct.live.sources.source import Source, is_topic
from simduct.live.sources.table_reader import TableReader

RECORDED = "recorded"

Address: TypeAlias = Source | str | os.PathLike[str]
Data: TypeAlias = Address | Mapping[str, Address] | None


def sources_of(task: Task, data: Data) -> dict[str, Source]:
    """Return the source of each stream, or an empty dict if the task generates its events."""
    if data is None or (isinstance(data, Mapping) and not data):
        if not task.generate:
            raise InputError("This task needs data: a file, or kafka://HOST:PORT/TOPIC.")
        return {}
    named = dict(data) if isinstance(data, Mapping) else {deciding_stream(task): data}
    for name in named.keys() - task.streams.keys():
        raise InputError(f'The task has no stream "{name}". {suggest(name, task.streams)}')
    for name in (name for name in task.streams if name not in named):
        raise InputError(
            f'The stream "{name}" has no data. Name each source, as in --data {name}=FILE, or '
            f'data={{"{name}": FILE, ...}}.'
        )
    return {n: each if isinstance(each, Source) else Source(each) for n, each in named.items()}


def zone_of(task: Task, data: Data) -> str | None:
    """Return the zone that was given for the stream that is decided on."""
    source = sources_of(task, data).get(deciding_stream(task))
    return source.zone if source else None


def kind_of_events(generated: bool, seed: int) -> str:
    """Return a label for a run's events. A policy trained on one kind has seen no other kind."""
    return f"generated from seed {seed}" if generated else RECORDED


def open_intake(
    task: Task,
    data: Data,
    seed: int = 0,
    idle: float = IDLE,
    *,
    growing: bool = False,
    execute: bool = False,
) -> Intake:
    """Open the task's sources, or generate its events from `seed`. `Intake` lists the options."""
    if not (sources := sources_of(task, data)):
        return Intake(task, _generated(task, seed), idle, growing=growing)
    last_line = LastLine.GROWING if growing else LastLine.IF_WRITTEN
    last_line |= LastLine.EXECUTED if execute else LastLine.USED
    readers, began = {}, time.time()
    with ExitStack() as opened:
        for name, source in sources.items():
            readers[name] = open_readers(source, task.streams[name], last_line)
            for reader in readers[name]:
                opened.callback(reader.close)
        intake = Intake(task, readers, idle, growing=growing, execute=execute, opened=began)
        opened.pop_all()
    return intake


def open_readers(
    source: Source, stream: Stream, last_line: LastLine = LastLine.IF_WRITTEN
) -> list[EventReader]:
    """Return a reader for a file, or for each partition of a topic. The caller closes them."""
    fields = Fields(source, stream)
    if not is_topic(source):
        return [open_file(fields, last_line)]
    require_no_list(source)
    require_extra("confluent_kafka", "kafka", "Reading Kafka")
    from simduct.live.sources.kafka.topic import open_topic

    return open_topic(fields)


def place_in(source: Source, place: int) -> str:
    """Describe a place for a message, as in "line 12 of bars.csv"."""
    parquet = Path(source.address).suffix.lower() in PARQUET_SUFFIXES
    unit = "offset" if is_topic(source) else "row" if parquet else "line"
    return f"{unit} {place} of {source.address}"


def _generated(task: Task, seed: int) -> dict[str, list[EventReader]]:
    assert task.generate
    made = task.generate(require_count("The seed", seed, 2**64 - 1, least=0))
    if not isinstance(made, Mapping) or made.keys() != task.streams.keys():
        raise InputError(f"generate must give a dict of columns for each of {[*task.streams]}.")
    return {
        name: [TableReader("generated", *events_of(made[name], stream))]
        for name, stream in task.streams.items()
    }
