"""Runs a benchmark in a new process, or in a loopback-only network namespace."""

import dataclasses
import json
import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from simduct.bench.timing import Figure
from simduct.core.errors import MissingExtraError, SimductError
from simduct.testing.isolation import can_isolate, is_isolated, isolated


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of a call in a new interpreter, whose memory holds nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measured_in_isolation(benchmark: Callable[[], Iterator[Figure]]) -> Iterator[Figure]:
    """Run a benchmark that looks for network peers where it can find none; yield its figures.

    `benchmark` must be a function at the top level of a module.
    """
    if not can_isolate():
        raise MissingExtraError("It needs a network namespace: Linux, with unshare and ip.")
    script = (
        f"from {__name__} import _measure; from {benchmark.__module__} import "
        f"{benchmark.__name__} as benchmark; _measure(benchmark)"
    )
    command = isolated(sys.executable, "-c", script)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SimductError("It could not be measured. The lines above say why.")
    yield from (Figure(**fields) for fields in json.loads(done.stdout.splitlines()[-1]))


def _measure(benchmark: Callable[[], Iterator[Figure]]) -> None:
    if not is_isolated():
        sys.exit("This runs only in a network namespace. Use: simduct bench")
    print(json.dumps([dataclasses.asdict(figure) for figure in benchmark()]))
