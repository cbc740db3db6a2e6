"""OpenModelica's FMU of examples/fmu, which takes so long to build that all tests share one."""

import fcntl
import os
import shutil
import subprocess

from plants import ROOT


def built_example(tmp_path_factory):
    """Return a copy of examples/fmu that holds Motor.fmu. Tests must not change it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = shared / "modelica/fmu"
    with (shared / "modelica.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "Motor.fmu").exists():
            ignored = shutil.ignore_patterns("*.fmu")
            shutil.copytree(ROOT / "examples", folder.parent, ignore=ignored, dirs_exist_ok=True)
            subprocess.run(["omc", "export.mos"], cwd=folder, check=True, capture_output=True)
    return folder
