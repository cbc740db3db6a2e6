"""Runs a benchmark in a loopback-only network namespace, and returns its figures."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable, Iterator

from simduct.bench.timing import Figure
from simduct.core.errors import MissingExtraError, SimductError
from simduct.testing.isolation import can_isolate, is_isolated, isolated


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
