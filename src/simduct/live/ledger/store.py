"""Opens, reads and writes the SQLite file in which a loop keeps its history and its state."""

import json
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simduct.core.errors import FaultError, InputError
from simduct.core.values import Array, Floats
from simduct.io import formats
from simduct.io.files import prepare_folder, require_suffix, writing_database
from simduct.io.ownership import SQLITE_MARK, is_vacant, require_replaceable
from simduct.live.deciding.logic import TaskLogic
from simduct.live.definition.layout import layout_of
from simduct.live.sources.events import Malformed
from simduct.live.sources.intake.reader_queue import CAUSES, MALFORMED
from simduct.policy.seen import SEEN_UNTIL, new_from

PENDING, SENT, UNKNOWN = "pending", "sent", "unknown"
SAFE = "safe"  # The version that the safe policy's decisions are recorded under.
FALLBACK, RECOVERY = "fallback", "recovery"

Row = Sequence[Any]

_LOCK_TIMEOUT = 60  # s, to wait for another process's write lock.
_SUFFIXES = ".db", ".db3", ".sqlite", ".sqlite3", ".ledger", ""
# SQLite deletes files with these endings beside a database. Those that it wrote begin like this.
_SIDE_FILES = {"-journal": (b"\xd9\xd5\x05\xf9", bytes(4)), "-wal": (b"\x37\x7f\x06",)}
NOT_SENT = f"SELECT decision FROM orders WHERE status NOT IN ('{PENDING}', '{SENT}')"
USABLE = f"NOT EXISTS ({NOT_SENT} AND orders.decision = id)"  # True unless its order failed.


class Progress(NamedTuple):
    """The counts and the clock after the last recorded batch. They are in the note "books"."""

    decisions: int = 0
    outcomes: int = 0
    clock: float = -math.inf
    first_waiting: int = 1  # The id of the oldest decision that has not settled.


def prepare_ledger(file: Path) -> None:
    """Raise unless SQLite can open or create `file` without harm to a user's files."""
    if is_vacant(real := file.resolve()):
        require_suffix(file, "an SQLite database", _SUFFIXES)
    beginnings = {"": (SQLITE_MARK,), **_SIDE_FILES}  # SQLite takes a one-byte file for empty.
    for ending, expected in beginnings.items():
        if not is_vacant(path := Path(f"{real}{ending}")) and not _begins_with(path, expected):
            require_replaceable(path, None, "choose another --ledger")
    prepare_folder(file.parent)


def _begins_with(file: Path, beginnings: tuple[bytes, ...]) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(len(SQLITE_MARK)).startswith(beginnings)
    return False


class Ledger:
    """A connection to the SQLite file that holds a loop's decisions, outcomes and state.

    If `logic` is given, the file must be of a task with the same fields, features and limits.
    With `create`, a new ledger is made if the file is missing or empty.
    """

    def __init__(
        self, path: str | os.PathLike[str], logic: TaskLogic | None = None, *, create: bool = False
    ) -> None:
        file = Path(path).expanduser()
        if not (create or file.is_file()):
            raise InputError(f"There is no ledger {file}.")
        self.file, self._logic = file, logic
        try:
            self._db = sqlite3.connect(file, timeout=_LOCK_TIMEOUT, isolation_level=None)
        except sqlite3.Error as error:
            raise InputError(f"{file} cannot be opened as a ledger: {error}.") from None
        try:
            self._open_or_create(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all that is written inside the block at its end, or none of it."""
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.OperationalError as error:
            raise FaultError(
                f"{self.file} cannot be written: {error}. All that was committed is safe, and the "
                "same command goes on from there."
            ) from None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Read one consistent state inside the block, while a loop may go on writing."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def select(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._db.execute(query, values)

    def add_to_journal(self, event: str, policy: str, reason: str) -> None:
        """Add an entry with the clock and the next decision's id of the last recorded batch."""
        progress = self.progress()
        now = progress.clock if math.isfinite(progress.clock) else None
        self.add("journal", [(now, progress.decisions + 1, event, policy, reason)])

    def add(self, table: str, rows: Sequence[Row]) -> None:
        """Insert rows, each of which has all of the table's columns except `position`."""
        if rows:
            columns = written_columns(self._db, table)
            marks = ", ".join("?" * len(columns))
            self._db.executemany(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows
            )

    def keep_keys(self, rows: Sequence[tuple[str, bytes]], forgotten: Iterable[str] = ()) -> None:
        """Store the keys' state, and delete that of the forgotten keys."""
        statement = (
            "INSERT INTO keys VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET state = excluded.state"
        )
        self._db.executemany(statement, rows)
        self._db.executemany("DELETE FROM keys WHERE key = ?", zip(forgotten))

    def keep_ids(self, rows: Sequence[tuple[str, float, str]], now: float) -> None:
        """Store the ids by which duplicates are recognised, and delete the expired ones."""
        self.add("ids", rows)
        self._db.execute("DELETE FROM ids WHERE until < ?", [now])

    def set_status(self, rows: Iterable[tuple[str, str | None, int]]) -> None:
        self._db.executemany("UPDATE orders SET status = ?, error = ? WHERE decision = ?", rows)

    def last_position(self, table: str) -> int:
        return int(self.select(f"SELECT coalesce(max(position), 0) FROM {table}").fetchone()[0])

    def note(self, name: str, value: object) -> None:
        """Store a value as JSON in the table `notes`."""
        self._db.execute("REPLACE INTO notes VALUES (?, ?)", [name, _json(value)])

    def raise_version(self) -> None:
        """Mark the file with the present format version, so that earlier releases refuse it."""
        self.note("about", self.noted("about") | formats.LEDGER.stamp)

    def noted(self, name: str) -> Any:
        """Return the value that `note` stored under this name, or None."""
        row = self._db.execute("SELECT json FROM notes WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def progress(self) -> Progress:
        return Progress(**self.noted("books") or {})

    def kind_of_events(self) -> str:
        """Return the `opening.kind_of_events` of the last loop, or "" if none has run."""
        return str((self.noted("mode") or {}).get("events", ""))

    def keys(self) -> Iterable[tuple[str, bytes]]:
        return self._db.execute("SELECT key, state FROM keys")

    def ids(self) -> Iterator[tuple[str, Any]]:
        for stream, batch in self._db.execute("SELECT stream, batch FROM ids ORDER BY rowid"):
            yield stream, tuple(json.loads(batch))

    def malformed(self, stream: str, reader: str) -> Iterator[Malformed]:
        """Yield the rows of one reader that were set aside as malformed, oldest first."""
        query = "SELECT place, reason, content FROM aside WHERE (stream, reader, cause) = (?, ?, ?)"
        rows = self.select(f"{query} ORDER BY rowid", stream, reader, MALFORMED)
        yield from map(Malformed._make, rows)

    def last_settled(self, count: int, policy: str) -> list[tuple[int, float]]:
        """Return the ids and rewards of this policy's executed decisions among the last settled."""
        return self._db.execute(
            "SELECT id, reward FROM settled CROSS JOIN decisions ON id = decision "
            "WHERE settled.position > (SELECT max(position) FROM settled) - ? AND policy = ? "
            f"AND {USABLE} ORDER BY settled.position",
            [count, policy],
        ).fetchall()

    def pending_orders(self, first: int) -> list[Row]:
        return self._db.execute(
            "SELECT id, idempotency_key, key, time, action, previous FROM orders JOIN decisions "
            "ON id = decision WHERE decision >= ? AND status = ? ORDER BY decision",
            [first, PENDING],
        ).fetchall()

    def rewarded(self) -> Iterable[Row]:
        """Return every decision with its reward, key by key."""
        return self._db.execute(
            "SELECT key, id, time, observation, action, proposed, penalty, reward "
            "FROM decisions JOIN rewards ON decision = id ORDER BY key, id"
        )

    def totals(self) -> dict[str, Any]:
        """Return the counts and sums that `simduct live` reports."""

        def one(query: str) -> Any:
            return self._db.execute(f"SELECT {query}").fetchone()

        def counts(column: str, table: str) -> dict[str, int]:
            query = f"SELECT {column}, count(*) FROM {table} WHERE {column} NOT NULL GROUP BY 1"
            return dict(self._db.execute(query))

        decisions, penalties, safe = one(
            f"count(*), total(penalty), total(policy = '{SAFE}') FROM decisions"
        )
        unclaimed, lost = one(
            "count(*), total(reward) FROM outcomes "
            "WHERE id NOT IN (SELECT outcome FROM credits WHERE outcome NOT NULL)"
        )
        return {
            "decisions": decisions,
            "outcomes": one("count(*) FROM outcomes")[0],
            "total_reward": one("total(reward) FROM credits")[0] - penalties,
            "waiting": decisions - one("count(*) FROM settled")[0],
            "unclaimed_outcomes": unclaimed,
            "unclaimed_reward": lost,
            "refusals": counts("refusal", "decisions"),
            "aside": dict.fromkeys(CAUSES, 0) | counts("cause", "aside"),
            "orders": counts("status", "orders"),
            "safe_decisions": int(safe),
            "fallbacks": one(f"count(*) FROM journal WHERE event = '{FALLBACK}'")[0],
        }

    def trained_on(self) -> tuple[int, float]:
        """Return the count and total reward of the decisions in their policy's training time."""
        events, ends = self.kind_of_events(), {}
        for version, record in self._db.execute("SELECT version, record FROM policies"):
            if math.isfinite(until := new_from(json.loads(record).get(SEEN_UNTIL, {}), events)):
                ends[version] = until
        if not ends:
            return 0, 0.0
        count, reward = self._db.execute(  # The LIMIT makes SQLite parse the JSON only once.
            "WITH ends(version, until) AS (SELECT key, value FROM json_each(?) LIMIT -1) "
            "SELECT count(*), total(reward) FROM decisions JOIN rewards ON decision = id "
            "JOIN ends ON version = policy WHERE time < until",
            [json.dumps(ends)],
        ).fetchone()
        return count, reward

    def stored(self, commands: Floats) -> list[Any]:
        """Encode commands over (action, row) for a column: as a number, or as JSON for several."""
        return list(
            commands[0].tolist() if len(commands) == 1 else map(json.dumps, commands.T.tolist())
        )

    def commands(self, stored: Iterable[Any]) -> Floats:
        """Decode a column of commands into an array over (action, row). NULL becomes NaN."""
        count = len(self.layout["actions"])
        rows = [json.loads(each) if isinstance(each, str) else [each] * count for each in stored]
        return np.array(rows, np.float64).reshape(-1, count).T

    def observations(self, stored: Iterable[bytes]) -> Array:
        """Decode a column of observations. It needs the ledger to be opened with a task."""
        assert self._logic
        return np.frombuffer(b"".join(stored), "<f4").reshape(-1, *self._logic.observer.shape)

    def close(self) -> None:
        self._db.close()

    def _open_or_create(self, create: bool) -> None:
        layout = layout_of(self._logic.task) if self._logic else {}
        about = formats.LEDGER.stamp | {"layout": layout}
        with (
            formats.reading(self.file, "Choose another --ledger.", sqlite3.Error),
            writing_database(self.file),
        ):
            if create and not self._db.execute("SELECT 1 FROM sqlite_schema").fetchone():
                self._db.execute("PRAGMA journal_mode = WAL")
                schema = resources.files(__package__).joinpath("schema.sql").read_text()
                self._db.executescript(f"BEGIN; {schema}")
                self.note("about", about)
                self._db.execute("COMMIT")
            self._db.execute("PRAGMA synchronous = FULL")
            formats.LEDGER.require(self.file, stored := self.noted("about"))
            self.layout: dict[str, Any] = stored["layout"]
        for part, value in json.loads(_json(layout)).items():
            if stored["layout"][part] != value:
                raise InputError(
                    f"{self.file} belongs to a task with other {part}: {stored['layout'][part]}. "
                    "Undo the change, or choose another --ledger."
                )


def _json(value: object) -> str:
    return json.dumps(value, default=lambda number: number.item())  # A task may hold NumPy's.


def written_columns(db: sqlite3.Connection, table: str) -> list[str]:
    """Return the columns that an insert must give: all but `position`, which SQLite fills in."""
    return [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})") if name != "position"]
