import dataclasses
import os
import shutil

import gymnasium
import pytest
from plants import ROOT, python

import simduct as sd
from simduct.io.fingerprint import changed_parts, fingerprint, incomparable_parts
from simduct.targets.finding import find_target

FILE = '''
import functools, math, pathlib
import gymnasium, numpy as np, simduct as sd

GAIN, UNUSED, SIDES = 2.0, 1, {"left", "right", "up", "down"}
TABLE = np.array([1.0, 2.0])

@functools.cache
def helper(x, scale=3):
    """Doubles it."""
    return GAIN * scale * math.sin(x) * TABLE[0] * len(SIDES)

def closure(offset):
    return lambda position: position + offset

def reward(position: float, *, weight=0.5):
    return weight * helper(position)  # The more the better.

def potential(position, *, weight):
    return weight * position

class Simulator:
    DRAG = 0.25
    def advance(self, inputs):
        return {"position": inputs["speed"] - self.DRAG}

class Model:
    interface = sd.Interface(inputs={"speed": "m/s"}, outputs={"position": "m"})
    def __init__(self):
        self.file = pathlib.Path(__file__).with_name("plant.txt")
    def open(self, period):
        return Simulator()

class Foreign(gymnasium.Env):
    def step(self, action):
        return helper(action)

task = sd.Task(
    period=0.5,
    horizon=10,
    actions={"speed": sd.Signal("m/s", -2, 2)},
    observations={"position": sd.Signal("m")},
    start={"position": sd.Uniform(0, 1, "m")},
    rewards=[reward, closure(4), sd.Shaping(functools.partial(potential, weight=6))],
    ends=[lambda position: position > 8, lambda position: (lambda: position < -9)()],
)
problem = sd.Problem(task, Model())
'''


def prints(folder, old="", new="", plant="steel"):
    assert old in FILE
    folder.mkdir()
    (folder / "plant.txt").write_text(plant)
    (file := folder / f"{folder.name}.py").write_text(FILE.replace(old, new))
    found = [find_target(f"{file}:{name}").fingerprints() for name in ("problem", "Foreign")]
    return found[0] | found[1]


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("\nGAIN", "\n# A remark.\n\nGAIN", ""),
        ("Doubles it.", "Does more\n    than that.", ""),
        ("position: float", "position", ""),
        ("weight * helper(position)", "(\n        weight * helper( position )\n    )", ""),
        ("2.0, 1,", "2.0, 7,", ""),
        ("-2, 2", "-2.0, 2.0", ""),
        ("horizon=10,", "horizon=10, scene=sd.Scene(lambda: [], x=(0, 1), y=(0, 1)),", ""),
        ("2.0, 1,", "2.000001, 1,", "task environment"),
        ("math.sin", "math.cos", "task environment"),
        ("scale=3", "scale=4", "task environment"),
        ("[1.0, 2.0]", "[1.5, 2.0]", "task environment"),
        ('"up", ', "", "task environment"),
        ("weight=0.5", "weight=0.6", "task"),
        ("weight=6", "weight=7", "task"),
        ("closure(4)", "closure(5)", "task"),
        ("> 8", ">= 8", "task"),
        ("< -9", "< -10", "task"),
        ("-2, 2", "-2, 3", "task"),
        ("Uniform(0, 1", "Normal(0, 1", "task"),
        ("horizon=10", "horizon=11", "task"),
        ("DRAG = 0.25", "DRAG = 0.5", "model"),
        ("- self.DRAG", "+ self.DRAG", "model"),
        ("helper(action)", "-helper(action)", "environment"),
    ],
)
def test_just_what_changes_behaviour_changes_it(tmp_path, old, new, parts):
    before, after = prints(tmp_path / "here"), prints(tmp_path / "there", old, new)
    assert [part for part in before if before[part] != after[part]] == parts.split()


def test_a_file_that_a_model_holds_counts_by_its_content(tmp_path):
    assert prints(tmp_path / "one")["model"] != prints(tmp_path / "two", plant="brass")["model"]


def test_a_function_without_source_counts_by_its_bytecode():
    one, same, other = (eval(f"lambda x: x in {{'a', 'b', {n}}}") for n in (1, 1, 2))
    assert fingerprint(one) == fingerprint(same) != fingerprint(other)


def test_values_may_hold_themselves_or_be_very_deep():
    ring, chain = [1], []
    ring.append(ring)
    for _ in range(5000):
        chain = [chain]
    assert fingerprint(ring) != fingerprint(chain)


@pytest.mark.slow
def test_a_networks_weights_count():
    import torch

    before = fingerprint(network := torch.nn.Linear(2, 2))
    assert fingerprint(network) == before
    torch.nn.init.zeros_(network.bias)
    assert fingerprint(network) != before


def test_using_a_model_does_not_change_it():
    model = sd.Equations(lambda x: -x, states={"x": sd.Signal()})
    before = fingerprint(model)
    model.open(0.1)
    assert fingerprint(model) == before


EVERY = """
import sys, simduct
from simduct.targets.finding import find_target
for name in [*simduct.tasks.PROBLEMS, "Pendulum-v1", sys.argv[1]]:
    print(*find_target(name).fingerprints().values())
"""


@pytest.mark.slow
def test_it_is_the_same_in_another_process(tmp_path):
    prints(tmp_path / "own")
    one, other = (
        python("-c", EVERY, f"{tmp_path}/own/own.py", env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert (one.returncode, one.stdout) == (0, other.stdout), one.stderr
    assert len(set(one.stdout.splitlines())) == len(sd.tasks.PROBLEMS) + 2


def spice(file):
    return sd.Spice(file, inputs={"load": "Iload"}, outputs={"voltage": "v(out)"})


def gazebo(file):
    return sd.Gazebo(file, python=shutil.which("sh"))  # It is never started.


XML = "</link>", "</link>\n  <!-- A remark. -->\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "name", "remark", "change"),
    [
        (spice, "buck.cir", ("\n", "\n* A remark.\n"), ("\n", "\nR9 out 0 1k\n")),
        (sd.Mujoco, "cartpole.urdf", XML, ('<mass value="', '<mass value="1')),
        (sd.Bullet, "cartpole.urdf", XML, ('<mass value="', '<mass value="1')),
        (gazebo, "cartpole.sdf", XML, ("<mass>", "<mass>1")),
    ],
)
def test_a_simulators_file_counts_without_its_place_and_comments(
    tmp_path, make, name, remark, change
):
    original = ROOT / "src/simduct/tasks" / name
    found = []
    for old, new in (remark, change):
        assert old in original.read_text()
        (tmp_path / name).write_text(original.read_text().replace(old, new, 1))
        found.append(fingerprint(make(tmp_path / name)))
    assert fingerprint(make(original)) == found[0] != found[1]


def test_an_id_that_a_file_registers_counts_by_its_code(tmp_path):
    text = """import gymnasium
class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def step(self, action):
        return 0, {}, True, False, {{}}
gymnasium.register("Fingerprinted-v0", Mine)
"""
    found = []
    for number, reward in enumerate([1, 1, -5]):
        (file := tmp_path / f"registers{number}.py").write_text(text.format(reward))
        found.append(find_target(f"{file}:Fingerprinted-v0").fingerprints())
        del gymnasium.registry["Fingerprinted-v0"]
    assert found[0] == found[1] != found[2]


def test_it_does_not_matter_which_lazy_names_have_been_used():
    script = """import simduct
from simduct import live, tasks
from simduct.io.fingerprint import fingerprint
def factory():
    return live.make(tasks.trading.build())
before = fingerprint(factory)
assert live.make and simduct.tasks.trading.build
print(before == fingerprint(factory))"""
    done = python("-c", script)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.parametrize("usual", [dict, list, sd.live.Sandbox])
def test_an_option_that_a_later_release_adds_changes_nothing(usual):
    old, new = (
        dataclasses.make_dataclass("Part", ["size", *added])
        for added in ([], [("extra", object, dataclasses.field(default_factory=usual))])
    )
    old.__module__ = new.__module__ = "simduct"
    assert fingerprint(old(2)) == fingerprint(new(2)) != fingerprint(new(2, [1]))


def rig(identity, gain=2, host="a", law="self.gain * x"):
    """An object of a user's class that states `identity`."""
    scope = {"__name__": "plant", "identity": identity}
    exec(f"class Rig:\n __identity__ = identity\n def advance(self, x): return {law}", scope)
    made = scope["Rig"]()
    made.gain, made.host = gain, host
    return made


@pytest.mark.parametrize(
    "identity",
    [
        sd.Identity(ignore=["host"]),
        sd.Identity(ignore=["host"], name=""),
        sd.Identity(summary=lambda own: own.gain),
    ],
)
def test_a_class_chooses_the_attributes_that_count_but_its_code_always_does(identity):
    usual = fingerprint(rig(identity))
    assert fingerprint(rig(identity, host="b")) == usual
    assert fingerprint(rig(identity, gain=3)) != usual
    assert fingerprint(rig(identity, law="self.gain + x")) != usual


def test_a_subclass_inherits_only_the_revision():
    class Child(type(rig(sd.Identity(ignore=["host"], revision=3)))):
        def __init__(self, host):
            self.host = host

    assert fingerprint(Child("a")) != fingerprint(Child("b"))
    assert fingerprint(Child("a")).endswith("-3")


def test_a_raised_revision_is_incomparable_and_no_change():
    then, now = ({"model": fingerprint(rig(sd.Identity(revision=k), gain=k))} for k in (0, 1))
    assert (changed_parts(then, now), incomparable_parts(then, now)) == ([], ["model"])


@pytest.mark.parametrize(
    "given",
    [{"ignore": "host"}, {"revision": -1}, {"summary": 1}, {"summary": id, "ignore": ["a"]}],
)
def test_a_malformed_identity_is_refused(given):
    with pytest.raises(sd.InputError, match=next(iter(given))):
        sd.Identity(**given)
