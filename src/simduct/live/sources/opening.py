"""Opens the readers of a source."""

from pathlib import Path

from simduct.core.errors import InputError, require_extra
from simduct.core.files import read_text
from simduct.live.definition.stream import Stream
from simduct.live.sources.delimited import read_delimited
from simduct.live.sources.events import Reader
from simduct.live.sources.fields import Fields, require_no_list
from simduct.live.sources.known import known_times
from simduct.live.sources.records import read_json_lines
from simduct.live.sources.rows import Rows, sift, times_of
from simduct.live.sources.source import Source, is_topic
from simduct.live.sources.table import TableReader, in_order, in_order_of_knowing

MOST_BYTES = 10**9

_PARQUET = (".parquet", ".parq", ".pq")
_JSON_LINES = (".jsonl", ".ndjson", ".json")


def open_readers(source: Source, stream: Stream) -> list[Reader]:
    """One for a file, or one for each partition of a topic. The caller closes them."""
    fields = Fields(source, stream)
    if not is_topic(source):
        return [_open_file(source, fields)]
    require_no_list(source)
    require_extra("confluent_kafka", "kafka", "Reading Kafka")
    from simduct.live.sources.kafka import open_topic

    return open_topic(source, fields)


def place_in(source: Source, place: int) -> str:
    """As a message names it."""
    parquet = Path(source.address).suffix.lower() in _PARQUET
    unit = "offset" if is_topic(source) else "row" if parquet else "line"
    return f"{unit} {place} of {source.address}"


def _open_file(source: Source, fields: Fields) -> TableReader:
    file = Path(source.address)
    if not file.is_file():
        raise InputError(f"{file} {'is not a file' if file.exists() else 'does not exist'}.")
    if is_parquet := file.suffix.lower() in _PARQUET:
        require_no_list(source)
        require_extra("pyarrow", "live", "Reading Parquet")
        from simduct.live.sources.parquet import read_parquet

        rows, open_line = read_parquet(file, fields), None
    else:
        rows, open_line = _read_lines(file, source, fields)
    times = times_of(rows, source, str(file))
    known = known_times(rows, times, fields.stream, source, str(file))
    events, malformed = sift(rows, times, fields.stream, known)
    if not malformed and not len(events):
        raise InputError(f"{file} holds no events.")
    if not len(events):
        place, reason, _ = malformed[0]
        raise InputError(
            f"{file} holds no sound event. In {'row' if is_parquet else 'line'} {place}, "
            f"{reason.rstrip('.')}."
        )
    unfinished = malformed.pop() if malformed and malformed[-1].place == open_line else None
    ordered = in_order_of_knowing(in_order(events, sort=source.sort), fields.stream)
    return TableReader("file", ordered, malformed, unfinished=unfinished, where=str(file))


def _read_lines(file: Path, source: Source, fields: Fields) -> tuple[Rows, int]:
    """With the number of the line that no line break has ended yet."""
    lines = read_text(file, MOST_BYTES).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = next(filter(None, map(str.strip, lines)), "")
    if not first:
        raise InputError(f"{file} is empty.")
    if file.suffix.lower() not in _JSON_LINES and not first.startswith('{"'):
        return read_delimited(lines, source, fields), len(lines)
    require_no_list(source)
    if first == "{" or first.startswith("["):
        raise InputError(f"{file} is not JSON Lines. Save it with one whole object on each line.")
    return read_json_lines(lines, str(file), fields), len(lines)
