"""Starts a simduct service or a Ray cluster on this machine, and stops it afterwards."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from simduct.core.errors import SimductError, require_extra
from simduct.testing.isolation import is_isolated

NODE = {"num_cpus": 1, "object_store_memory": 10**8}


class Served(NamedTuple):
    """The address and the process of a running `simduct serve`."""

    url: str
    process: "subprocess.Popen[str]"


@contextlib.contextmanager
def serving(*arguments: object, **options: Any) -> Iterator[Served]:
    """Run `simduct serve` with these arguments in another process, by default on a free port.

    `options` are passed to `Popen`.
    """
    require_extra("websockets", "serve", "This benchmark")
    command = [sys.executable, "-m", "simduct", "serve", "--port=0", *map(str, arguments)]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            assert process.stderr
            said = ""
            while not (line := process.stderr.readline()).startswith("Serving"):
                if not line:
                    raise SimductError(f"The server did not start:\n{said}")
                said += line
            yield Served(line.split()[-1], process)
        finally:
            process.terminate()
            process.communicate()


@contextlib.contextmanager
def two_nodes(**settings: Any) -> Iterator[Any]:
    """Run a Ray cluster of two nodes with one CPU each. This changes `HOME` for good.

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
