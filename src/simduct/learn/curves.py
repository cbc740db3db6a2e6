"""Writes a run's curves and films for TensorBoard."""

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

_FLUSH = 5  # s


class Curves:
    """Averages what it is told until the next point is written.

    `steps` is where the run goes on. TensorBoard then hides what a killed run wrote beyond that.
    """

    def __init__(self, folder: Path, steps: int) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=_FLUSH)
        self._waiting: defaultdict[str, list[float]] = defaultdict(list)
        self._add(steps + 1, session_log=SessionLog(status=SessionLog.START))

    def note(self, measures: Mapping[str, float | None]) -> None:
        for tag, value in measures.items():
            if value is not None:
                self._waiting[tag].append(value)

    def write(self, steps: int) -> None:
        values = [Summary.Value(tag=t, simple_value=fmean(v)) for t, v in self._waiting.items()]
        self._waiting.clear()
        self._add(steps, summary=Summary(value=values))

    def film(self, steps: int, gif: bytes) -> None:
        """TensorBoard plays a GIF among its images."""
        value = Summary.Value(tag="episode", image=Summary.Image(encoded_image_string=gif))
        self._add(steps, summary=Summary(value=[value]))

    def close(self) -> None:
        self._writer.close()

    def _add(self, steps: int, **content: object) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=steps, **content))
