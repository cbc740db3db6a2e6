"""Writes a run's curves and films for TensorBoard."""

import functools
import struct
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from simduct.io.files import writing

_CRC_POLYNOMIAL, _CRC_MASK = 0x82F63B78, 0xA282EAD8


class Curves:
    """A TensorBoard event file. Each point is the mean of the values noted since the last one.

    `steps` is where the run resumes. TensorBoard then hides what a killed run wrote beyond that.
    TensorBoard's own writer is not used: a full disk ends its thread with a traceback, and it is
    slow to import.
    """

    def __init__(self, folder: Path, steps: int) -> None:
        seconds, rest = divmod(time.time_ns(), 10**9)  # Files are read in the order of their names.
        self._file = folder / f"events.out.tfevents.{seconds}.{rest:09}.{uuid.uuid4().hex[:8]}"
        with writing(self._file):
            folder.mkdir(parents=True, exist_ok=True)
        self._pending: defaultdict[str, list[float]] = defaultdict(list)
        self._add(0, file_version="brain.Event:2")
        self._add(steps + 1, session_log=SessionLog(status=SessionLog.START))

    def note(self, measures: Mapping[str, float | None]) -> None:
        for tag, value in measures.items():
            if value is not None:
                self._pending[tag].append(value)

    def write(self, steps: int) -> None:
        values = [Summary.Value(tag=t, simple_value=fmean(v)) for t, v in self._pending.items()]
        self._pending.clear()
        self._add(steps, summary=Summary(value=values))

    def film(self, steps: int, gif: bytes) -> None:
        """Add a GIF of an episode, which TensorBoard plays among its images."""
        value = Summary.Value(tag="episode", image=Summary.Image(encoded_image_string=gif))
        self._add(steps, summary=Summary(value=[value]))

    def _add(self, steps: int, **content: object) -> None:
        event = Event(wall_time=time.time(), step=steps, **content)
        encoded = event.SerializeToString()
        record = _with_checksum(struct.pack("<Q", len(encoded))) + _with_checksum(encoded)
        with writing(self._file), self._file.open("ab") as stream:
            stream.write(record)


def _with_checksum(content: bytes) -> bytes:
    """Return `content` followed by its CRC-32C, masked as the TFRecord format requires."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in content:
        crc = table[crc & 255 ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return content + struct.pack("<I", (crc >> 15 | crc << 17) + _CRC_MASK & 0xFFFFFFFF)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ _CRC_POLYNOMIAL * (crc & 1) for crc in table]
    return table
