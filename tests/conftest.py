import os
import shutil
import tempfile

from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Compile into an empty cache, which parallel workers and subprocesses inherit."""
    if not hasattr(config, "workerinput"):
        folder = os.environ["SIMDUCT_CACHE_DIR"] = tempfile.mkdtemp(prefix="simduct-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
