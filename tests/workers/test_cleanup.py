"""Nothing outlives a batch, however it ends."""

import gc
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium.error import ResetNeeded
from plants import ROOT, python
from troubled import Brood, Doomed, Tidy, Walk, survivors

import simduct as sd


def holdings():
    gc.collect()
    me, shared = psutil.Process(), Path("/dev/shm")
    mapped = [each.path for each in me.memory_maps() if "simduct (deleted)" in each.path]
    own = [each for each in shared.glob("*") if "simduct" in each.name or "psm_" in each.name]
    return me.children(recursive=True), me.num_fds(), threading.active_count(), mapped, own


def test_close_closes_every_instance_and_leaves_nothing(tmp_path):
    before = holdings()
    envs = sd.supervise([partial(Tidy, tmp_path)] * 3 + [Brood], workers=2)
    envs.reset()
    envs.close()
    envs.close()
    assert len(list(tmp_path.iterdir())) == 3
    assert holdings() == before


@pytest.mark.slow
def test_so_does_dropping_the_batch_or_failing_to_start(fuse):
    before = holdings()
    family = sd.supervise([Brood]).get_attr("family")[0]
    gc.collect()
    assert not survivors(family)
    fuse.write_text("exception")
    with pytest.raises(sd.FaultError):
        sd.supervise([Brood, partial(Doomed, fuse, "open")], workers=1)
    assert holdings() == before


@pytest.mark.parametrize("mishap", ["hang in C", "segfault"])
def test_a_close_that_hangs_or_crashes_is_cut_short(fuse, mishap):
    envs = sd.supervise([partial(Doomed, fuse, "close", make=Brood)], close_timeout=0.3)
    (family,) = envs.get_attr("family")
    fuse.write_text(mishap)
    envs.close()
    assert not fuse.exists()
    assert not survivors(family)


def test_a_dead_workers_descendants_go_with_it(supervise, fuse):
    envs = supervise([partial(Doomed, fuse, make=Brood)])
    envs.reset()
    (family,) = envs.get_attr("family")
    fuse.write_text("segfault")
    envs.step(np.zeros((1, 1)))
    assert not survivors(family)


def test_ctrl_c_stops_the_workers_and_a_reset_starts_them_again(supervise, fuse):
    envs = supervise([Walk, partial(Doomed, fuse)], close_timeout=0.3)
    first, _ = envs.reset(seed=0)
    pids = envs.get_attr("pid")
    fuse.write_text("hang")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        envs.step(np.zeros((2, 1)))
    signal.signal(signal.SIGALRM, previous)
    assert not survivors(pids)
    with pytest.raises(ResetNeeded):
        envs.step(np.zeros((2, 1)))
    assert np.array_equal(envs.reset(seed=0)[0], first)
    assert "fault" not in envs.step(np.zeros((2, 1)))[4]


PARENT = """
    import json, signal, sys, psutil, simduct
    from functools import partial
    from troubled import Brood, Doomed, Tidy
    signal.signal(signal.SIGINT, signal.default_int_handler)
    folder = sys.argv[1]
    factories = [partial(Tidy, folder), Brood, partial(Doomed, folder + "/fuse", make=Brood)]
    envs = simduct.supervise(factories, workers=2, close_timeout=1)
    envs.reset()
    families = envs.call_some([1, 2], "family", (), {})
    children = [child.pid for child in psutil.Process().children()]
    print(json.dumps(sum(families, children)), flush=True)
    envs.step(envs.action_space.sample())
"""


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_outlives_the_parent_even_if_a_worker_hangs(tmp_path, fuse, blow):
    fuse.write_text("hang in C")
    command = [sys.executable, "-u", "-c", textwrap.dedent(PARENT), tmp_path]
    options = {"stdout": subprocess.PIPE, "cwd": ROOT / "tests", "start_new_session": True}
    with subprocess.Popen(command, **options) as parent:
        pids = json.loads(parent.stdout.readline())
        assert b"residual" in parent.stdout.readline()
        os.killpg(parent.pid, blow)
        parent.wait()
    assert not survivors(pids, patience=20)
    assert list(tmp_path.glob("closed*"))


@pytest.mark.slow
def test_a_module_that_starts_workers_when_imported_does_not_do_so_for_ever(tmp_path):
    (tmp_path / "eager.py").write_text("import simduct\ndef make(): ...\nsimduct.supervise([make])")
    assert "Workers are starting workers" in python("-c", "import eager", cwd=tmp_path).stderr
