"""What Ray adds to a step, on two nodes of this machine."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from simduct.bench.isolation import is_isolated, measured_in_isolation
from simduct.bench.timing import Figure, race, rate, stepping_batch
from simduct.bench.workers import WORKERS, Slow
from simduct.core.errors import require_extra
from simduct.envs.make import supervise

NODE = {"num_cpus": 1, "object_store_memory": 10**8}


@contextlib.contextmanager
def two_nodes(**settings: Any) -> Iterator[Any]:
    """Ray's `Cluster`, with a CPU on its head and on one other node. It changes `HOME` for good.

    `settings` are Ray's own. Ray asks for cloud metadata and tries other connections,
    so it must find no network.
    """
    if not is_isolated():
        sys.exit("This runs only in a network namespace. Use: simduct bench ray")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(HOME=home, RAY_TMPDIR=home, RAY_USAGE_STATS_ENABLED="0")
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray
        from ray.cluster_utils import Cluster

        head = {**NODE, "include_dashboard": False, "_system_config": settings}
        cluster = Cluster(True, head_node_args=head)
        try:
            cluster.add_node(**NODE)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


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
