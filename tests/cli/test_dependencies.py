"""What the commands load, and what they say if PyTorch is not installed."""

import json
import shutil
import sys

import pytest
from disks import PLANT
from plants import ROOT, python, simduct

# It runs several commands in one process, in which PyTorch cannot be imported.
WITHOUT_PYTORCH = """
import json, sys
sys.modules["torch"] = None
from simduct_command import app

for command in json.loads(sys.argv[1]):
    assert not app(command.split(), standalone_mode=False), command
    if command.startswith("train"):
        assert not {"matplotlib", "tensorboard.summary"} & set(sys.modules)
"""


@pytest.mark.slow
def test_ordinary_work_needs_no_pytorch(tmp_path):
    shutil.copytree(ROOT / "tests/formats/0.1.0/ppo", tmp_path / "old")
    steps = json.loads((tmp_path / "old/run.json").read_text())["steps"] + 64
    commands = [
        "train simduct/Pendulum-v0 --out run --steps 5000 --episodes 2",
        f"train --resume old --steps {steps} --no-report --no-videos",
        "eval run --episodes 2",
        "tune simduct/Pendulum-v0 --out search --trials 1 --steps 5000",
        "export run --out policy.onnx",
        "watch run --out film.gif --steps 2",
    ]
    done = python("-c", WITHOUT_PYTORCH, json.dumps(commands), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "old/run.json").read_text())["steps"] >= steps
    for name in ("run/report.html", "search/settings.json", "policy.onnx", "film.gif"):
        assert (tmp_path / name).stat().st_size


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("train --set attention=8", "torch"),
        ("train --device cuda", "torch"),
        ("train --algo sac", "sb3"),
        ("train --algo iql --dataset some-v0", "offline"),
        ("tune --set attention=8", "torch"),
        ("tune --vary attention=[0,8]", "torch"),
        ("fit", "torch"),
    ],
)
def test_what_needs_pytorch_names_its_extra_before_any_work(command, extra, tmp_path, monkeypatch):
    for module in ("torch", "stable_baselines3", "torchrl"):
        monkeypatch.setitem(sys.modules, module, None)
    (plant := tmp_path / "plant.py").write_text(PLANT)
    said = simduct(*command.split(), plant, "--out", tmp_path / "out", status=2)
    assert f'pip install "simduct[{extra}]"' in said
    assert not (tmp_path / "out").exists()
