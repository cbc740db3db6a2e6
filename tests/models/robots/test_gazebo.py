"""What needs no Gazebo, and one test that runs the rest where it can reach no network."""

import math
import pickle
import sys
from pathlib import Path

import needs
import pytest
from mechanics import TASKS
from plants import pytest_in_isolation

import simduct as sd
from simduct.bench.listing import BENCHMARKS
from simduct.models.robots.gazebo.sdf import read_sdf, write

HERE = Path(__file__).parent
SDF = TASKS / "cartpole.sdf"


@pytest.mark.slow
@needs.gazebo
def test_against_the_real_gazebo(tmp_path):
    own = {"HOME": str(tmp_path), "SIMDUCT_GAZEBO_PYTHON": needs.GAZEBO}
    done = pytest_in_isolation(HERE / "gazebo_cases.py", "GZ_", 600, **own)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-8000:]


def described(file, **options):
    """With a Python that lacks Gazebo, so that none can start."""
    return sd.Gazebo(file, python=sys.executable, **options)


@pytest.fixture
def world(tmp_path):
    def make(body, **options):
        text = f'<sdf version="1.9"><world name="w">{body}</world></sdf>'
        (tmp_path / "world.sdf").write_text(text)
        return described(tmp_path / "world.sdf", **options)

    return make


def test_the_interface_comes_from_the_files():
    interface = pickle.loads(pickle.dumps(described(HERE / "yard/yard.sdf"))).interface
    assert interface.step == 0.002
    assert list(interface.inputs) == ["pivot_force"]
    assert {name: interface.defaults[name].tolist() for name in interface.parameters} == {
        "pivot_damping": 0.1,
        "red_body_mass": 2,
        "red_body_friction": 1,
        "grey_body_mass": 2,
        "grey_body_friction": 1,
        "plane_friction": 1,
        "case_mass": 1,
        "bob_mass": 2,
        "gravity": [0, 0, -10],
    }
    assert {"red_body_spin", "pivot_position"} <= set(interface.states)
    assert {"bob_spin", "imu_spin", "gauge_torque"} <= interface.outputs.keys() - interface.states
    assert not [name for name in interface.outputs if name.startswith(("eye", "mat", "plane"))]


def test_a_model_is_found_on_the_resource_path_and_may_be_merged(world, monkeypatch):
    monkeypatch.setenv("GZ_SIM_RESOURCE_PATH", str(HERE / "yard"))
    body = '<model name="m"><include merge="true"><uri>model://brick</uri></include></model>'
    assert world(body, signals={"m": "body.m::body.mass"}).interface.defaults["m"] == 2


def test_models_that_the_world_joins_offer_nothing_that_would_part_them(world):
    models = "".join(f'<model name="{name}"><link name="{name}"/></model>' for name in "ab")
    joint = '<joint name="j" type="fixed"><parent>a::a</parent><child>b::b</child></joint>'
    interface = world(models + joint).interface
    assert (list(interface.parameters), interface.states) == (["gravity"], ())


def test_a_world_whose_order_of_contacts_is_gazebos_own_does_not_claim_to_replay(world):
    link = '<link name="l"><collision name="c"/></link>'
    models = "".join(f'<model name="{name}">{link}</model>' for name in "ab")
    joint = '<joint name="j" type="fixed"><parent>a::l</parent><child>b::l</child></joint>'
    assert world(models).interface.replays
    assert world(f'<model name="m">{models}{joint}</model>').interface.replays
    assert not world(models + joint).interface.replays
    assert not world(f'<model name="m">{models}</model>').interface.replays


def test_what_gazebos_own_parser_lets_pass_reaches_it_unchanged(tmp_path):
    (tmp_path / "lax.sdf").write_text(
        """<!-- gz sim --verbose --><sdf version="1.9" xmlns:a="b">
        <model name="m" gz:kind="x"><a:note/></model></sdf>"""
    )
    text = write(read_sdf(tmp_path / "lax.sdf"), tmp_path).read_text()
    assert '<model name="m" gz:kind="x"><a:note />' in text


def inside(link):
    return f'<model name="m"><link name="l">{link}</link></model>'


MESH = '<visual name="v"><geometry><mesh><uri>model://m/a.dae</uri></mesh></geometry></visual>'
MISTAKES = {
    "missing: model://m/a.dae": inside(MESH),
    "missing: model://nowhere": "<include><uri>model://nowhere</uri></include>",
    "gz fuel download": "<include><uri>https://fuel.invalid/models/a</uri></include>",
    "includes itself": "<include><uri>world.sdf</uri></include>",
    "without a <uri>": "<include/>",
    "gz sdf -p": f"<include><uri>{TASKS / 'cartpole.urdf'}</uri></include>",
    "xacro that has not been expanded": inside("<pose>${x} 0 0 0 0 0</pose>"),
    'must be a number, not "heavy"': inside("<inertial><mass>heavy</mass></inertial>"),
    "must be 3 numbers": "<gravity>-9.8</gravity>",
    "link m::l twice": inside("") * 2,
    "only DART": "<plugin><engine><filename>bullet</filename></engine></plugin>",
    "2 worlds": '</world><world name="other">',
    "1e-06 s or more": "<physics><max_step_size>1e-8</max_step_size></physics>",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(world, message):
    with pytest.raises(sd.InputError, match=message):
        world(MISTAKES[message])


def jointed(kind="revolute", axis="", more=""):
    joint = f"<parent>world</parent><child>l</child><axis><xyz>0 0 1</xyz>{axis}</axis>"
    joint = f'<joint name="j" type="{kind}">{joint}</joint>'
    return f'<model name="m"><link name="l"/>{joint}{more}</model>'


SERVO = """<plugin filename="gz-sim-joint-position-controller-system"
name="gz::sim::systems::JointPositionController"><joint_name>j</joint_name></plugin>"""
REFUSED = {
    "<mimic>, which DART would ignore": (jointed(axis='<mimic joint="k"/>'), "world.gravity"),
    '"gearbox", which DART would make a fixed': (jointed("gearbox"), "world.gravity"),
    '"revolute2", which DART would make a fixed': (jointed("revolute2"), "world.gravity"),
    "<effort> limit is 0": (jointed(axis="<limit><effort>0</effort></limit>"), "joint.j.force"),
    "<velocity> limit is 0": (
        jointed(axis="<limit><velocity>0</velocity></limit>"),
        "joint.j.force",
    ),
    "JointPositionController plugin commands": (jointed(more=SERVO), "joint.j.force"),
    "fixed to the world": (jointed("fixed"), "body.l.force"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_gazebo_would_ignore_is_refused(world, message):
    body, address = REFUSED[message]
    with pytest.raises(sd.InputError, match=message):
        world(body, signals={"x": address})


@pytest.mark.parametrize(("effort", "most"), [("2", 2), ("-1", math.inf), ("inf", math.inf)])
def test_the_effort_is_the_range_of_a_joints_force(world, effort, most):
    force = world(jointed(axis=f"<limit><effort>{effort}</effort></limit>")).interface.inputs[
        "j_force"
    ]
    assert (force.low, force.high) == (-most, most)


def test_a_bare_name_must_be_unique_and_is_the_same_as_the_whole_one():
    with pytest.raises(sd.InputError, match=r"write body.red::body.mass or body.grey::"):
        described(HERE / "yard/yard.sdf", signals={"m": "body.body.mass"})
    with pytest.raises(sd.InputError, match="set twice"):
        described(SDF, signals={"a": "joint.hinge.force", "b": "joint.cartpole::hinge.force"})


def test_a_missing_gazebo_comes_with_the_command_to_install_it(monkeypatch, tmp_path):
    monkeypatch.delenv("SIMDUCT_GAZEBO_PYTHON", raising=False)
    (lacking := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    lacking.chmod(0o755)
    for attempt in (
        lambda: sd.Gazebo(SDF),
        lambda: sd.Gazebo(SDF, python=tmp_path / "nothing"),
        lambda: sd.Gazebo(SDF, python=lacking).open(0.02),
        lambda: list(BENCHMARKS["gazebo"]()),
    ):
        with pytest.raises(ImportError, match="micromamba create"):
            attempt()
