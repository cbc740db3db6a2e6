"""What all commands share: the `--json` contract, exit statuses and tables."""

import errno
import json
import os
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from types import TracebackType
from typing import Annotated, Any, cast

import rich.table
import typer
from rich import box, progress
from rich.console import Console
from rich.text import Text

from simduct.cli.options import option
from simduct.core.errors import DISK_FULL, FaultError, SimductError, WriteError
from simduct.view.report import Note, Part, Table
from simduct.workers.parent_context import user_modules

Json = Annotated[bool, option("Print one JSON object, and nothing else.", "--json")]

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

_VERDICT_STYLES = {True: "green", False: "bold red", None: ""}


@dataclass
class Answer:
    """A command's result: `data` for --json, `shown` for people, and the exit status.

    `print_so_far` prints what is in `shown` at once, unless the answer is to be JSON.
    """

    data: dict[str, Any] = field(default_factory=dict)
    shown: list[Part] = field(default_factory=list)
    status: int = 0
    print_so_far: Callable[[], None] = lambda: None


@contextmanager
def answering(as_json: bool) -> Iterator[Answer]:
    """Run a command's body, print the answer that it fills in, and exit with the right status."""
    answer, printed = Answer(), 0

    def print_so_far() -> None:
        nonlocal printed
        if not as_json:
            redirection.close()
            for part in answer.shown[printed:]:
                _print(part)
            printed = len(answer.shown)
            redirection.enter_context(_stdout_to_stderr())

    answer.print_so_far = print_so_far
    try:
        with ExitStack() as redirection, _explaining_full_disk():
            redirection.enter_context(_stdout_to_stderr())
            yield answer
    except SimductError as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        print(f"Error: {message}", file=sys.stderr)
        status = FAILED if isinstance(error, FaultError | WriteError) else BAD_INPUT
        answer = Answer({"error": message}, status=status)
    except Exception as error:
        if as_json:
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}))
        if not (frames := _from_users_code(error.__traceback__)):
            raise  # It is a bug in simduct, so the whole traceback is shown.
        traceback.print_exception(type(error), error, frames)
        raise typer.Exit(FAILED) from None
    if as_json:
        print(json.dumps(answer.data, allow_nan=False))
    else:
        for part in answer.shown[printed:]:
            _print(part)
    raise typer.Exit(answer.status)


@contextmanager
def _explaining_full_disk() -> Iterator[None]:
    """Raise `WriteError` if a library's cache or temporary file meets a full disk."""
    try:
        yield
    except OSError as error:
        if "No usable temporary directory" in str(error):  # tempfile could write to none of them.
            raise WriteError(errno.ENOSPC, error.strerror, "A temporary file") from None
        if isinstance(error, WriteError) or error.errno not in DISK_FULL:
            raise
        raise WriteError(error.errno, error.strerror, error.filename) from None


def _from_users_code(frames: TracebackType | None) -> TracebackType | None:
    """Return the traceback from its first frame in a user's file on; None if it has none."""
    theirs = {file for name, file in user_modules().items() if not name.startswith("simduct.")}
    while frames and frames.tb_frame.f_code.co_filename not in theirs:
        frames = frames.tb_next
    return frames


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what users' code prints, from Python or from C, out of the answer."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that shows progress, given the amount done and a text.

    A terminal gets a bar. A log gets the text once for each tenth of `total`. A further stage
    starts again from nothing.
    """
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
    )
    live = console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=not live) as bar:
        task, tenths = bar.add_task("starting", total=total), 0

        def show(done: int, text: str) -> None:
            nonlocal tenths
            bar.update(task, completed=done, description=text)
            before, tenths = tenths, done * 10 // total
            if not live and tenths > before:
                console.print(text, highlight=False)

        yield show


def table(columns: Mapping[str, str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a table whose `columns` map each heading to its alignment, "left" or "right"."""
    return Table(columns, list(rows))


def _print(part: Part) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if isinstance(part, Table):
        drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for number, (heading, side) in enumerate(part.columns.items()):
            # A first column of names is never wrapped, so that they can be copied.
            whole = not number and all(" " not in row[0] for row in part.rows)
            drawn.add_column(Text(heading), justify=cast(Any, side), overflow="fold", no_wrap=whole)
        for row in part.rows:
            drawn.add_row(*(Text(cell, _VERDICT_STYLES[part.verdicts.get(cell)]) for cell in row))
        console.print(drawn)
    elif isinstance(part, Note):
        console.print(part.title, style="bold red" if part.tone == "error" else "bold yellow")
        for name, text in part.parts.items():
            console.print(textwrap.indent(f"{name}: {text}", "  "), soft_wrap=True)
        console.print()
    else:
        console.print(part, soft_wrap=True)
