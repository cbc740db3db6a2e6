"""What needs no Ray, and one test that runs the rest where it can reach no network."""

import functools
import os
import pickle
import sys
from pathlib import Path

import gymnasium
import needs
import pytest
from gymnasium.envs.registration import EnvSpec
from plants import pytest_in_isolation, simduct

import simduct as sd
import simduct_command
from simduct.workers.parent_context import ParentContext
from simduct.workers.ray import shipping


@pytest.mark.slow
@needs.namespace
def test_on_two_real_nodes():
    done = pytest_in_isolation(Path(__file__).with_name("ray_cases.py"), "RAY_", 900)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-8000:]


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "env.py": 'import helper\nopen("data/a table.csv"); Path(__file__).with_suffix(".v")',
        "helper.py": 'import fast; load(".env", ".keys/a.txt", Path("assets") / "deep" / "t.bin")',
        "env.v": '`include "../common/defs.vh"',
        "../common/defs.vh": "$readmemh(rom.hex)",
        "../common/rom.hex": "00",
        "data/a table.csv": "1",
        "mesh.stl": "\0",
        ".env": "",
        ".keys/a.txt": "",
        "assets/deep/t.bin": "",
        "assets/other.bin": "",
        "fast.cpython-311.so": "",
        "registered.dat": "",
        "unrelated.csv": "",
    }
    for name, text in files.items():
        (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def shipment(project):
    modules = {"env": str(project / "env.py"), "simduct": sd.__file__}
    return shipping.Shipment(ParentContext(1, {}, False, False, modules=modules))


def test_what_is_named_is_shipped_and_paths_lead_to_the_copies(project, tmp_path, monkeypatch):
    spec = EnvSpec("Mine-v0", "env:Mine", kwargs={"file": str(project / "registered.dat")})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    own, mesh = shipment(project), project / "mesh.stl"
    value = functools.partial(list, [project, f'<mesh filename="{mesh}"/>', "/", sys.executable])
    packed, bundle = own.pack(value), own.bundle()
    assert {Path(name).name for name in bundle.files} == {
        *("env.py", "helper.py", "env.v", "defs.vh", "rom.hex", "a table.csv", "mesh.stl"),
        *("t.bin", "fast.cpython-311.so", "registered.dat"),
    }
    monkeypatch.setenv("SIMDUCT_SHIPPED", "")
    monkeypatch.setattr(sys, "path", [*sys.path])
    context = bundle.unpack(tmp_path / "node")
    there = tmp_path / "node" / project.relative_to("/")
    assert (Path.cwd(), context.modules) == (there, {"env": str(there / "env.py")})
    loaded = pickle.loads(packed)
    assert loaded() == [there, f'<mesh filename="{there}/mesh.stl"/>', "/", sys.executable]
    assert pickle.loads(context.registry[-1]).kwargs == {"file": str(there / "registered.dat")}
    assert Path("../common/rom.hex").read_text() == "00"


def test_no_part_of_simduct_is_shipped(project):
    (project / "env.py").write_text(f'open("{os.path.relpath(sd.__file__)}")')
    modules = {"env": str(project / "env.py"), "simduct_command": simduct_command.__file__}
    bundle = shipping.Shipment(ParentContext(1, {}, False, False, modules=modules)).bundle()
    assert [Path(name).name for name in bundle.files] == ["env.py"]


def test_too_much_is_refused(project, monkeypatch):
    monkeypatch.setattr(shipping, "MOST_BYTES", 100)
    with pytest.raises(sd.InputError, match=r"the largest is .*\.py"):
        shipment(project)


def test_what_cannot_go_on_a_cluster_says_so(tmp_path):
    with pytest.raises(sd.InputError, match="Leave out cluster"):
        sd.make_vec("simduct/CartPole-v0", cluster="auto")
    with pytest.raises(sd.InputError, match="cluster must be"):
        sd.supervise([object], cluster=True)
    asked = "tune", "simduct/CartPole-v0", "--out", tmp_path, "--parallel", 2
    assert "goes with --cluster" in simduct(*asked, status=2)
