"""What other systems do otherwise, as far as Linux can be made to do the same."""

import os
import textwrap
from types import SimpleNamespace

import pytest
from plants import ROOT, python
from troubled import Walk

from simduct.workers.process import cleanup

AS_ON_MACOS = """
    import os, psutil
    del os.memfd_create, os.sched_getaffinity, os.sched_setaffinity, psutil.Process.cpu_affinity
"""


@pytest.mark.slow
def test_a_crash_is_survived_without_the_calls_that_only_linux_has(tmp_path, fuse, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(AS_ON_MACOS))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """
        import os, pathlib, sys, simduct, troubled
        assert not hasattr(os, "memfd_create")
        fuse = pathlib.Path(sys.argv[1])
        envs = simduct.supervise(troubled.one_doomed(fuse, count=2), workers=1, replay=True)
        envs.reset()
        fuse.write_text("segfault")
        assert envs.step(envs.action_space.sample())[4]["fault"].tolist() == [None, "crash"]
    """
    done = python("-c", textwrap.dedent(script), fuse, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr


def test_a_worker_prints_any_character_whatever_its_pipes_encoding(supervise, monkeypatch, capsys):
    class Talks(Walk):
        def talk(self):
            print("Ω → ∞", end="\r\n")

    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    envs = supervise([Talks])
    envs.call("talk")
    envs.close()
    assert capsys.readouterr().out == "Ω → ∞\n"


def test_an_orphan_whose_parent_had_a_workers_id_is_not_its_child(monkeypatch):
    class Process(SimpleNamespace):
        __hash__ = object.__hash__

    def process(pid, parent, born, mark=""):
        told = {"ppid": lambda: parent, "create_time": lambda: born}
        return Process(pid=pid, environ=lambda: {cleanup.MARKS: mark}, **told)

    table = {2: process(2, 1, 50, " ours"), 3: process(3, 2, 60), 4: process(4, 2, 40)}
    monkeypatch.setattr(
        cleanup, "psutil", SimpleNamespace(pids=table.keys, Process=table.get, Error=LookupError)
    )
    monkeypatch.setattr(cleanup, "os", SimpleNamespace(getpgid=lambda pid: pid))
    monkeypatch.setattr(cleanup, "_is_alive", lambda _: True)
    assert [each.pid for each in cleanup._find_processes("ours", (), 0)] == [2, 3]


@pytest.mark.slow
def test_a_new_worker_runs_the_code_that_its_batch_began_with(supervise, tmp_path, monkeypatch):
    text = "import troubled\nclass Walk(troubled.Walk):\n    version = {!r}\n"
    (file := tmp_path / "edited_later.py").write_text(text.format("first"))
    monkeypatch.syspath_prepend(tmp_path)
    envs = supervise([__import__("edited_later").Walk], recycle_episodes=1)
    envs.reset()
    file.write_text(text.format("the second"))
    envs.reset()
    assert envs.get_attr("version") == ("first",)
