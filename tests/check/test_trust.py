"""An incident runs only registered IDs and files under the working folder, unless it is trusted."""

import dataclasses
import json
import sys
from pathlib import Path

import gymnasium
import pytest
from plants import ROOT, simduct

from simduct.check.replay import replay
from simduct.check.trust import (
    require_trusted_episode,
    require_trusted_spec,
    require_trusted_target,
)
from simduct.core.errors import InputError
from simduct.faults.incidents import load_incident

SAMPLE = ROOT / "tests/formats/0.1.0/foreign-incident.json"
PENDULUM = json.loads(json.loads(SAMPLE.read_text())["spec"])
MODULE = """
from os import system
from pathlib import Path
import gymnasium
from gymnasium.envs.classic_control import PendulumEnv
Path(__file__).with_suffix(".ran").touch()
class Own(PendulumEnv): ...
class Wrap(gymnasium.Wrapper): ...
"""


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The working folder, and another on Python's path. Importing a module leaves a .ran file."""
    project, outside = tmp_path / "project", tmp_path / "project-2"
    library = project / ".venv/site-packages"
    files = outside / "alien.py", outside / "aliens/__init__.py", library / "installed.py"
    for file in (*files, project / "mine.py", project / "parts/inner.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(MODULE)
    (project / "link.py").symlink_to(outside / "alien.py")
    (project / "parts/linked").symlink_to(outside / "aliens")
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", [*sys.path, str(outside), str(library)])
    yield project, outside
    for name in ("mine", "alien", "parts", "parts.inner"):
        sys.modules.pop(name, None)


def incident_with(**changes):
    file = Path("incident.json")
    file.write_text(json.dumps(json.loads(SAMPLE.read_text()) | changes))
    return file


def spec_with(**changes):
    return {"spec": json.dumps(PENDULUM | changes)}


def wrapped_in(entry, **arguments):
    return spec_with(additional_wrappers=[{"name": "", "entry_point": entry, "kwargs": arguments}])


@pytest.mark.parametrize(
    "changes",
    [
        {"target": "../project-2/alien.py"},
        {"target": "../project-2/alien.py:Own"},
        {"target": "link.py:Own"},
        {"target": ".venv/site-packages/installed.py:Own"},
        {"target": "alien:Pendulum-v1"},
        {"target": "aliens.inner:Pendulum-v1"},
        {"target": "installed:Pendulum-v1"},
        {"target": "parts.linked:Pendulum-v1"},
        {"target": "ws://127.0.0.1:1"},
        spec_with(entry_point="alien:Own"),
        spec_with(entry_point="os:system", kwargs={"command": "touch shell.ran"}),
        spec_with(entry_point="mine:system", kwargs={"command": "touch shell.ran"}),
        spec_with(entry_point="gymnasium:make", kwargs={"id": "alien:Pendulum-v1"}),
        spec_with(entry_point="link:Own"),
        spec_with(kwargs={"env_id": "alien:Pendulum-v1"}),
        spec_with(kwargs={"plugins": [{"name": "alien"}]}),
        spec_with(kwargs={"file": "../project-2/alien.py"}),
        spec_with(kwargs={"model": "../project-2"}),
        spec_with(kwargs={"cluster": "auto"}),
        wrapped_in("alien:Wrap"),
        wrapped_in("gymnasium.wrappers.rendering:os"),
        wrapped_in("gymnasium.wrappers.rendering:RecordVideo", video_folder="films"),
        wrapped_in("mine:Wrap", helper="alien.Own"),
        {"options": {"load": "alien:Own"}},
        {"attributes": {"entry": ["alien:Own", 0]}},
        {"events": [[0, "call", ["load", ["../project-2/alien.py"], {}]]]},
        {"events": [[0, "call", ["__init__", [], {}]]]},
    ],
    ids=lambda changes: json.dumps(changes)[-60:],
)
def test_other_code_is_refused_and_never_imported(folders, changes, tmp_path):
    assert "--trust" in simduct("replay", incident_with(**changes), "--json", status=2)["error"]
    assert {file.name for file in tmp_path.rglob("*.ran")} <= {"mine.ran"}


def test_watch_refuses_it_too(folders):
    file = incident_with(target="alien:Pendulum-v1")
    assert "--trust" in simduct("watch", file, "--out", "film.gif", "--json", status=2)["error"]
    assert not list(folders[1].rglob("*.ran"))


def test_registered_and_local_code_is_allowed(folders):
    local = "mine.py", f"{folders[0]}/mine.py:Own", "mine:Own-v0", "parts.inner:Own-v0"
    for target in ("Pendulum-v1", "simduct/Buck-v0", "simduct:simduct/Buck-v0", *local):
        require_trusted_target(target)
    for changes in (
        spec_with(entry_point="parts.inner:Own", kwargs={"map": "mine.py", "mode": "random"}),
        spec_with(kwargs={"model": "mujoco", "render_mode": "rgb_array", "size": "8x8"}),
        wrapped_in("gymnasium.wrappers.common:TimeLimit", max_episode_steps=5),
        wrapped_in("mine:Wrap"),
    ):
        require_trusted_spec(gymnasium.envs.registration.EnvSpec.from_json(changes["spec"]))
    for spec in gymnasium.registry.values():
        require_trusted_spec(spec)
    options = {"speed": "1.5 m/s", "key": "BRK.B", "time": "2024-01-02T03:04", "period": "test"}
    require_trusted_episode(load_incident(incident_with(options=options)))


@pytest.mark.slow
def test_the_user_can_name_or_trust_other_code(folders):
    file = incident_with(target="../project-2/alien.py:Own")
    assert simduct("replay", file, "--target", "Pendulum-v1", "--json")["reproduced"]
    assert not (folders[1] / "alien.ran").exists()
    assert simduct("replay", file, "--trust", "--json")["reproduced"]
    assert (folders[1] / "alien.ran").exists()


@pytest.mark.parametrize(
    "changes",
    [{"spec": "[]"}, spec_with(kwargs=3), spec_with(id="?"), {"events": [1]}, {"target": "\0.py"}],
)
def test_a_damaged_part_is_named(folders, changes):
    assert "damaged" in simduct("replay", incident_with(**changes), status=2)


@pytest.mark.slow
def test_the_state_of_a_generator_calls_no_other_function_of_numpy():
    rng = {"seed": 0, "np_random": {"bit_generator": "seed"}}
    incident = dataclasses.replace(load_incident(SAMPLE), seed=None, rng=rng)
    assert 'no bit generator "seed"' in replay(incident).fault.cause


def test_a_missing_local_file_is_reported_as_missing(folders):
    with pytest.raises(InputError, match="There is no file"):
        replay(load_incident(incident_with(target="gone.py:Own")))
