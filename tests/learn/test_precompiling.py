import os

import pytest
from plants import python

# It prints the number of child processes in and after each block. The first block ends at once.
STARTS = """
import psutil
from simduct.learn.training import precompiling

precompiling.usable_cores = lambda: 2
for finishes in (False, True, True):
    with precompiling.precompiling():
        started = psutil.Process().children()
        if finishes:
            assert all(each.wait() == 0 for each in started)
    print(len(started), len(psutil.Process().children()))
"""


@pytest.mark.slow
def test_a_second_process_fills_an_empty_cache_once_and_is_never_left_running(tmp_path):
    done = python("-c", STARTS, env=os.environ | {"SIMDUCT_CACHE_DIR": str(tmp_path)})
    assert done.stdout.splitlines() == ["1 0", "1 0", "0 0"], done.stderr
