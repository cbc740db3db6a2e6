"""What Ray adds to a step, on two nodes of this machine."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from simduct.bench.isolation import measured_in_isolation
from simduct.bench.timing import Figure, race, rate, stepping_batch
from simduct.bench.workers import WORKERS, Slow
from simduct.core.errors import require_extra
from simduct.envs.make import supervise
from simduct.testing.servers import two_nodes


def ray_workers() -> Iterator[Figure]:
    require_extra("ray", "ray", "This benchmark")
    yield from measured_in_isolation(_figures)


def _figures() -> Iterator[Figure]:
    with two_nodes() as cluster:
        for seconds in (5e-3, 0):
            factories = [functools.partial(Slow, seconds)] * 16
            with (
                closing(supervise(factories, workers=WORKERS, cluster=cluster.address)) as remote,
                closing(supervise(factories, workers=WORKERS)) as local,
            ):
                ours, theirs = stepping_batch(remote), stepping_batch(local)
                if seconds:
                    work = "Steps of 5 ms, 16 on Ray, against as many supervised here"
                    figure = race(work, ours, theirs, 80)
                else:
                    call = 16e3 * (1 / rate(ours, 2) - 1 / rate(theirs, 2))
    detail = f"{figure.detail}; Ray adds {call:.1f} ms to a batch's step"
    yield replace(figure, value=100 * figure.value, unit="%", detail=detail)
