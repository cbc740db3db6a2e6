import contextlib
import gc
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import settings

import simduct
from simduct.testing.isolation import is_isolated

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
gc.set_threshold(100_000)  # With every library loaded, collecting takes a tenth of the time.


def pytest_configure(config):
    """Keep kernels and incidents in an empty folder, which all child processes inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="simduct-tests-")
        os.environ["SIMDUCT_CACHE_DIR"] = os.environ.get("SIMDUCT_TEST_CACHE") or folder
        os.environ["SIMDUCT_INCIDENT_DIR"] = f"{folder}/incidents"
        os.environ["SIMDUCT_REPORT_DIR"] = f"{folder}/reports"
        os.environ["MINARI_DATASETS_PATH"] = f"{folder}/datasets"
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    # Gazebo looks for peers by multicast, so only a test in a network namespace may find it.
    if "SIMDUCT_GAZEBO_PYTHON" in os.environ and not is_isolated():
        os.environ["SIMDUCT_WITHHELD_GAZEBO"] = os.environ.pop("SIMDUCT_GAZEBO_PYTHON")


@pytest.fixture
def supervise():
    """`simduct.supervise` with two workers, closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda factories, **options: stack.enter_context(
            contextlib.closing(simduct.supervise(factories, **{"workers": 2, **options}))
        )


@pytest.fixture
def fuse(tmp_path):
    return tmp_path / "fuse"
