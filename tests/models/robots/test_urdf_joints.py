"""A URDF's effort, velocity and <mimic> mean the same on MuJoCo and on PyBullet."""

import numpy as np
import pytest
from mechanics import Rig, assert_same, run
from numpy.testing import assert_allclose

import simduct as sd

pytestmark = pytest.mark.parametrize("engine", [sd.Mujoco, sd.Bullet])


def part(
    name, inside="", limit='effort="99" velocity="99"', parent="base", mass=1, kind="prismatic"
):
    """Return a link and its joint: a cart along x, or an arm of 1 m that turns about y."""
    axis, centre = ("1 0 0", "0 0 0") if kind == "prismatic" else ("0 1 0", "0.5 0 0")
    moment, start = mass / 12, 1 if parent != "base" and kind != "prismatic" else 0
    return f"""<link name="{name}_link"><inertial><origin xyz="{centre}"/><mass value="{mass}"/>
    <inertia ixx="{moment}" iyy="{moment}" izz="{moment}" ixy="0" ixz="0" iyz="0"/></inertial>
    </link><joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{name}_link"/>
    <origin xyz="{start} 0 0"/><axis xyz="{axis}"/><limit lower="-99" upper="99" {limit}/>{inside}
    </joint>"""


@pytest.fixture
def robot(engine, tmp_path):
    def make(*parts, base="base", **options):
        text = f'<robot name="r"><link name="{base}"/>{"".join(parts)}</robot>'
        (tmp_path / "robot.urdf").write_text(text)
        return engine(tmp_path / "robot.urdf", **options)

    return make


def test_a_force_is_held_to_the_effort(robot):
    model = robot(
        part("a", limit='effort="2" velocity="99"'), part("b", limit='effort="0" velocity="0"')
    )
    for force, expected in ((10.0, 2), (-10.0, -2), (1.5, 1.5)):
        path = run(model, 25, a_force=force, b_force=force)
        assert path["a_velocity"][-1] == pytest.approx(expected / 2)
        assert path["b_velocity"][-1] == pytest.approx(force / 2)  # A limit of 0 is none.


def test_an_action_wider_than_the_effort_is_refused(robot):
    task = sd.Task(
        period=0.01,
        horizon=2,
        actions={"a_force": sd.Signal("kN", -1, 1)},
        observations={"a_velocity": "m/s"},
        rewards=[lambda a_velocity: a_velocity],
    )
    with pytest.raises(sd.InputError, match=r"takes only -0\.099 to 0\.099"):
        sd.make(task, robot(part("a")), compile=False)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_motor_drives_up_to_the_velocity_and_never_brakes(robot, sign):
    model = robot(part("a", limit='effort="9" velocity="1"'))
    path = run(model, 25, a_force=sign * 4.0)
    assert_allclose(sign * path["a_velocity"], np.minimum(4 * 0.02 * np.arange(26), 1), atol=1e-9)
    assert sign * path["a_position"][-1] == pytest.approx(0.375, abs=1e-3)
    assert_allclose(
        run(model, 5, a_velocity=sign * 3.0, a_force=sign * 4.0)["a_velocity"], sign * 3
    )
    slowed = run(model, 5, a_velocity=sign * 3.0, a_force=-sign * 4.0)["a_velocity"]
    assert slowed[-1] == pytest.approx(sign * 2.6)


def test_a_light_finger_with_friction_does_not_overshoot_its_velocity(robot):
    finger = part("a", '<dynamics friction="1"/>', 'effort="20" velocity="0.2"', mass=0.02)
    path = run(robot(finger), 10, a_force=20.0)
    assert_allclose(path["a_velocity"][1:], 0.2, atol=2e-3)
    assert path["a_position"][-1] == pytest.approx(0.04, abs=1e-3)


def test_joints_that_move_one_another_under_gravity_hold_their_velocities_and_replay(robot):
    limits = 'effort="90" velocity="1"', 'effort="90" velocity="2"'
    model = robot(
        part("a", "", limits[0], kind="revolute"),
        part("b", "", limits[1], "a_link", kind="revolute"),
    )
    rig = Rig(model)
    path = rig.run(15, a_force=-80.0, b_force=-30.0)
    assert_allclose(path["a_velocity"][5:], -1, atol=5e-3)
    assert_allclose(path["b_velocity"][5:], -2, atol=1e-2)
    assert_same(path, rig.run(15, a_force=-80.0, b_force=-30.0))
    rig.close()


def test_limits_that_are_not_reached_change_nothing(robot):
    def swing(limit):
        arm = part("a", "", limit, kind="revolute"), part("b", "", limit, "a_link", kind="revolute")
        return run(robot(*arm), 15, a_force=-12.0, b_force=-3.0)["b_position"]

    assert_allclose(swing('effort="12" velocity="6"'), swing('effort="0" velocity="0"'), atol=1e-9)


def mimic(leader, multiplier=1, offset=0):
    return f'<mimic joint="{leader}" multiplier="{multiplier}" offset="{offset}"/>'


def test_mimic_joints_start_and_move_with_their_leader_and_weigh_on_it(robot):
    chain = (
        part("b", mimic("a", -2, 0.1)),
        part("c", mimic("b", 0.5, 0.2)),
        part("d", mimic("a", 0, 0.3)),
    )
    model = robot(part("a"), *chain)
    assert list(model.interface.states) == ["a_position", "a_velocity"]
    rig = Rig(model)
    path = rig.run(25, a_position=0.4, a_velocity=1.0, a_force=3.0)
    for name, multiplier, offset in (("b", -2, 0.1), ("c", -1, 0.25), ("d", 0, 0.3)):
        expected = multiplier * path["a_position"] + offset
        assert path[f"{name}_position"][0] == pytest.approx(expected[0], abs=1e-12)
        assert_allclose(path[f"{name}_position"], expected, atol=1e-3)
    assert path["a_velocity"][-1] == pytest.approx(1 + 3 / (1 + 4 + 1) / 2, abs=1e-3)
    assert_same(path, rig.run(25, a_position=0.4, a_velocity=1.0, a_force=3.0))
    rig.close()


@pytest.mark.parametrize("multiplier", [1, -1])
def test_a_mimic_joint_on_its_leaders_link_follows_under_gravity(robot, multiplier):
    finger = part("b", mimic("a", multiplier), parent="a_link", kind="revolute")
    path = run(robot(part("a", kind="revolute"), finger), 25)
    assert path["a_position"].max() > 0.5
    assert_allclose(path["b_position"], multiplier * path["a_position"], atol=5e-3)


@pytest.mark.parametrize("follower", [0.0, -20.0])
def test_a_leader_with_a_mimic_joint_holds_its_velocity(robot, follower):
    limit = 'effort="20" velocity="0.2"'
    model = robot(part("a", "", limit, mass=0.1), part("b", mimic("a", -1), limit, mass=0.1))
    path = run(model, 15, a_force=20.0, b_force=follower)
    assert_allclose(path["a_velocity"][1:], 0.2, atol=0.01)
    assert_allclose(path["b_position"], -path["a_position"], atol=2e-3)


def test_a_floating_joint_starts_at_its_origin(robot):
    link = part("a").partition("<joint")[0]
    joint = """<joint name="j" type="floating"><parent link="world"/><child link="a_link"/>
    <origin xyz="1 2 3" rpy="0 0 1"/></joint>"""
    path = run(robot(link, joint, base="world"), 0)
    assert_allclose(path["a_link_position"][0], [1, 2, 3])
    assert_allclose(path["a_link_orientation"][0], [np.cos(0.5), 0, 0, np.sin(0.5)], atol=1e-12)


@pytest.mark.parametrize(
    ("parts", "signals", "message"),
    [
        ([part("a", mimic("z"))], None, '"a" mimics "z", which is no'),
        ([part("a", mimic("b")), part("b", mimic("a"))], None, '"a" mimics "b" mimics "a"'),
        ([part("a"), part("b", mimic("a", "two"))], None, 'multiplier="two"'),
        ([part("a", limit='effort="nan"')], None, 'effort="nan"'),
        ([part("a")], {"push": "body.base.force"}, "fixed to the world"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_are_named(robot, parts, signals, message):
    with pytest.raises(sd.InputError, match=message):
        robot(*parts, signals=signals)
