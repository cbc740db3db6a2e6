import math
import re
from contextlib import closing
from pathlib import Path

import needs
import numpy as np
import pybullet_data
import pytest
from mechanics import (
    CARTPOLE,
    LOPSIDED,
    STATES,
    TASKS,
    THROW,
    Rig,
    assert_same,
    cartpole_path,
    run,
    solve,
    tumble,
)
from numpy.testing import assert_allclose
from plants import python
from scipy.spatial.transform import Rotation

import simduct as sd
from simduct.core.values import POSE
from simduct.tasks import cartpole_continuous

URDF = TASKS / "cartpole.urdf"
SAMPLES = Path(pybullet_data.getDataPath())
G = 9.81

BRICK = """<link name="brick">
  <inertial><origin xyz="0.02 -0.03 0.01"/><mass value="2"/>
    <inertia ixx="0.3" iyy="0.25" izz="0.2" ixy="0.02" ixz="-0.03" iyz="0.04"/></inertial>
  <collision><geometry><box size="1 1 0.2"/></geometry></collision>
</link>"""
CENTRE = np.array([0.02, -0.03, 0.01])


def joint(kind, parent="world", child="brick", inside="", name="j"):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{inside}</joint>'


def rail(inside=""):
    limit = '<axis xyz="1 0 0"/><limit lower="-1e6" upper="1e6" effort="1e4" velocity="1e4"/>'
    return '<link name="world"/>' + BRICK + joint("prismatic", inside=limit + inside)


@pytest.fixture
def robot(tmp_path):
    def make(body, **options):
        (tmp_path / "robot.urdf").write_text(f'<robot name="r">{body}</robot>')
        return sd.Bullet(tmp_path / "robot.urdf", **options)

    return make


def cartpole_error(model, **values):
    start = [0.3, -0.2, 0.1, 0.4]
    path = run(model, 20, force=3.0, **dict(zip(STATES, start, strict=True)), **values)
    truth = cartpole_path(start, 20, 3.0, G, **values)
    return np.abs([path[name] for name in STATES] - truth).max()


def test_the_cartpole_converges_on_its_equations():
    model = sd.Bullet(URDF, signals=CARTPOLE)
    finer, step = model.halved(0.02)
    assert (model.interface.step, step, finer.interface.step) == (1e-3, 5e-4, 5e-4)
    assert cartpole_error(model) < 3e-3
    assert cartpole_error(finer) / cartpole_error(model) == pytest.approx(0.5, abs=0.02)


def test_a_mass_scales_the_inertia():
    masses = {"cart_mass": "body.cart.mass", "pole_mass": "body.pole.mass"}
    model = sd.Bullet(URDF, signals=CARTPOLE | masses)
    assert cartpole_error(model, cart_mass=2.0, pole_mass=0.7) < 3e-3


@needs.data
def test_drakes_pendulum_runs_unedited():
    model = sd.Bullet(needs.DATA / "robots/Pendulum.urdf", step=1e-4)
    path = run(model, 50, theta_position=1.0, theta_force=0.8)
    # 1 kg at 0.5 m, with a damping of 0.1.
    angle, _ = solve(lambda a, w: (w, (0.8 - 0.1 * w - G / 2 * math.sin(a)) / 0.25), [1, 0], 50)
    assert_allclose(path["theta_position"], angle, atol=1e-3)
    assert_allclose(path["arm_orientation"][:, 2], np.sin(angle / 2), atol=1e-3)


def test_a_links_motion_is_that_of_its_origin(robot):
    hinge = joint("continuous", child="arm", inside='<axis xyz="0 0 1"/>')
    tip = joint("fixed", "arm", inside='<origin xyz="2 0 0"/>', name="tip")
    model = robot('<link name="world"/><link name="arm"/>' + BRICK + hinge + tip)
    path = run(model, 10, j_position=0.3, j_velocity=1.5)
    angle = 0.3 + 1.5 * 0.02 * np.arange(11)
    cos, sin = np.cos(angle), np.sin(angle)
    assert_allclose(path["brick_position"].T, [2 * cos, 2 * sin, 0 * cos], atol=1e-9)
    assert_allclose(path["brick_velocity"].T, [-3 * sin, 3 * cos, 0 * cos], atol=1e-9)
    assert_allclose(path["brick_spin"], [[0, 0, 1.5]] * 11, atol=1e-9)


def test_a_thrown_body_follows_newton_and_euler(robot):
    signals = {part: f"body.brick.{part}" for part in (*THROW, "force")}
    model = robot(BRICK, floating=True, step=1e-4, signals=signals | {"g": "world.gravity"})
    gravity, force = np.array([0.5, 0, -1.6]), np.array([2.0, -4, 6])
    path = run(model, 25, **THROW, g=gravity, force=force)
    for name, value in tumble(THROW, CENTRE, LOPSIDED, 25, gravity + force / 2).items():
        assert_allclose(path[name][0], THROW[name], atol=1e-12)
        assert_allclose(path[name][-1], value, atol=5e-4)


def test_there_is_no_drag_and_no_speed_limit(robot):
    assert run(robot(rail()), 50, j_force=1000.0)["j_velocity"][-1] == pytest.approx(500)


def test_damping_comes_from_the_file_or_the_task(robot):
    with closing(Rig(robot(rail('<dynamics damping="3"/>')))) as rig:
        for damping, values in ((1, {"j_damping": 1.0}), (3, {})):
            speed = rig.run(50, j_velocity=1.0, **values)["j_velocity"][-1]
            assert speed == pytest.approx(math.exp(-damping / 2), rel=2e-3)


def test_a_joints_dry_friction_holds_and_then_slips(robot):
    with closing(Rig(robot(rail('<dynamics friction="4"/>')))) as rig:
        assert rig.run(50, j_force=3.0)["j_velocity"][-1] == pytest.approx(0, abs=1e-9)
        assert rig.run(50, j_force=10.0)["j_velocity"][-1] == pytest.approx(3)


@pytest.mark.parametrize("friction", [0.2, 0.7])
def test_a_brick_starts_on_the_floor_and_slides_as_coulomb_says(robot, friction):
    parts = ("position", "velocity", "friction", "contact_force")
    model = robot(BRICK, floating=True, floor=True, signals={p: f"body.brick.{p}" for p in parts})
    path = run(model, 60, velocity=np.array([2.0, 0, 0]), friction=friction)
    assert_allclose(path["position"][:, 2], 0.1, atol=2e-3)
    assert path["position"][-1, 0] == pytest.approx(2**2 / (2 * friction * G), rel=0.02)
    assert_allclose(path["contact_force"][10], np.array([-friction, 0, 1]) * 2 * G, atol=0.3)
    assert not path["contact_force"][0].any()


def test_parameters_act_as_the_same_changes_in_the_file(robot):
    def sled(scale, friction, damping):
        brick = re.sub(
            r'(mass value|i[xyz]{2})="(.*?)"', lambda m: f'{m[1]}="{scale * float(m[2])}"', BRICK
        )
        rough = f'<contact><lateral_friction value="{friction}"/></contact></link>'
        load = BRICK.replace("brick", "load").partition("<collision>")[0] + "</link>"
        hinge = f'<axis xyz="0 0 1"/><dynamics damping="{damping}"/>'
        body = brick.replace("</link>", rough) + load + joint("continuous", "brick", "load", hinge)
        return robot(body, floating=True, floor=True)

    start = {"brick_velocity": np.array([2.0, 1, 0]), "j_velocity": 5.0}
    changes = {"brick_mass": 6.0, "brick_friction": 0.2, "j_damping": 0.4}
    found, expected = (
        run(sled(1, 0.7, 0), 25, **start, **changes),
        run(sled(3, 0.2, 0.4), 25, **start),
    )
    assert_allclose(found[POSE], expected[POSE], atol=1e-6)
    assert np.abs(run(sled(1, 0.7, 0), 25, **start)[POSE] - expected[POSE]).max() > 0.1


def test_a_joint_feels_the_force_of_its_motor(robot):
    signals = {"force": "joint.j.force", "felt": "joint.j.reaction_force"}
    path = run(robot(rail('<dynamics friction="1"/>'), signals=signals), 2, force=7.0)
    assert_allclose(path["felt"][-1], [6, 0, 2 * G], atol=1e-6)


def test_a_joint_feels_a_swinging_load_and_a_push_on_it(robot):
    """A brick whirls at 3 rad/s on an arm, about a vertical axis, and is lifted by 5 N."""
    hinge = joint("continuous", child="arm", inside='<axis xyz="0 0 1"/>')
    tip = joint("fixed", "arm", inside='<origin xyz="1.98 0.03 -0.01"/>', name="tip")
    signals = {part: f"joint.j.reaction_{part}" for part in ("force", "torque")}
    signals |= {"spin": "joint.j.velocity", "lift": "body.brick.force"}
    body = '<link name="world"/><link name="arm"/>' + BRICK + hinge + tip
    path = run(robot(body, signals=signals, step=1e-4), 5, spin=3.0, lift=np.array([0, 0, 5.0]))
    turn = Rotation.from_rotvec([0, 0, 0.3])
    force, spin = np.array([-2 * 2 * 3**2, 0, 2 * G - 5]), np.array([0, 0, 3])
    torque = np.cross([2, 0, 0], force) + np.cross(spin, LOPSIDED @ spin)
    assert_allclose(path["force"][-1], turn.apply(force), atol=0.02)
    assert_allclose(path["torque"][-1], turn.apply(torque), atol=0.02)


def test_a_joint_does_not_feel_the_weight_that_the_floor_carries(robot):
    load = BRICK.replace("brick", "load").partition("<collision>")[0] + "</link>"
    weld = joint("fixed", "load", inside='<origin xyz="0 0 -1"/>')
    signals = {part: f"joint.j.reaction_{part}" for part in ("force", "torque")}
    path = run(robot(load + BRICK + weld, signals=signals, floating=True, floor=True), 25)
    assert_allclose(path["force"][-1], [0, 0, -2 * G], atol=0.02)
    assert_allclose(path["torque"][-1], np.cross(CENTRE, [0, 0, -2 * G]), atol=0.02)


def test_a_joint_feels_the_weight_that_it_holds(robot):
    weld = joint("fixed", inside='<origin xyz="0 0 1" rpy="0 0 1.5707963267948966"/>')
    signals = {part: f"joint.j.reaction_{part}" for part in ("force", "torque")}
    path = run(robot('<link name="world"/>' + BRICK + weld, signals=signals), 2)
    assert_allclose(path["force"][-1], [0, 0, 2 * G], atol=1e-6)
    assert_allclose(path["torque"][-1], np.cross([0.03, 0.02, 0.01], [0, 0, 2 * G]), atol=1e-6)


def test_a_link_without_inertia_weighs_nothing_and_can_be_a_free_base(robot):
    signals = {"push": "body.brick.force", "velocity": "body.footprint.velocity"}
    body = '<link name="footprint"/>' + BRICK + joint("fixed", "footprint")
    path = run(robot(body, floating=True, signals=signals), 50, push=np.array([4.0, 0, 0]))
    assert_allclose(path["velocity"][-1], [2, 0, -G], atol=1e-6)


def test_a_floating_joint_to_the_world_frees_the_base(robot):
    path = run(robot('<link name="world"/>' + BRICK + joint("floating")), 50)
    assert path["brick_velocity"][-1, 2] == pytest.approx(-G)


def test_addresses_stack():
    both = {
        part: [f"joint.{j}.{part}" for j in ("slider", "hinge")] for part in ("force", "position")
    }
    stacked = run(sd.Bullet(URDF, signals=both), 5, force=np.array([2.0, 0.1]))
    apart = run(sd.Bullet(URDF), 5, slider_force=2.0, hinge_force=0.1)
    assert stacked["position"].T.tolist() == [
        apart["slider_position"].tolist(),
        apart["hinge_position"].tolist(),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "options"),
    [
        (URDF, {}),
        (SAMPLES / "kuka_iiwa/model.urdf", {"floor": True}),
        (SAMPLES / "r2d2.urdf", {"floating": True, "floor": True}),
    ],
    ids=["cartpole", "arm", "rover"],
)
def test_it_conforms(file, options):
    model = sd.Bullet(file, **options)
    ranges = dict.fromkeys(model.interface.inputs, sd.Signal(None, -0.1, 0.1))
    sd.check_model(model, 0.01, inputs=ranges, steps=10)


def test_a_fall_with_many_contacts_replays_after_other_parameters():
    model = sd.Bullet(SAMPLES / "quadruped/minitaur.urdf", floating=True, floor=True)
    parameters = model.interface.parameters
    changed = {name: 1.5 * model.interface.defaults[name] for name in parameters}
    drop = {"base_chassis_link_position": (0, 0, 0.3), "base_chassis_link_spin": (3, 1, 0)}
    with closing(Rig(model)) as rig:
        first, other, again = rig.run(25, **drop), rig.run(25, **changed), rig.run(25, **drop)
    assert np.isfinite(other[POSE]).all()
    assert first[POSE][-1, 2] < 0.25
    assert_same(first, again)
    assert_same(other, run(model, 25, **changed))


def test_a_blow_up_is_no_number_and_the_next_episode_is_sound(robot, caplog):
    with closing(Rig(robot(rail()))) as rig:
        before = rig.run(3, j_velocity=1.0)
        assert np.isnan(rig.run(1, j_velocity=1.0, j_damping=1e5)["j_position"][-1])
        assert 'the velocity of the joint "j"' in caplog.text
        assert_same(before, rig.run(3, j_velocity=1.0))


def test_a_spin_that_bullet_would_cut_short_is_a_blow_up(robot):
    path = run(robot(BRICK, floating=True), 0, brick_spin=np.array([0, 0, 900.0]))
    assert np.isnan(path["brick_spin"]).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"brick_mass": 0.0}, "must be above 0"),
        ({"brick_friction": -1.0}, "must be 0 or more"),
        ({"brick_friction": 11.0}, "holds a friction to 10"),
        ({"brick_orientation": np.zeros(4)}, "Upright is"),
    ],
)
def test_an_impossible_start_is_refused(robot, values, message):
    with pytest.raises(sd.InputError, match=message):
        run(robot(BRICK, floating=True), 0, **values)


@pytest.mark.slow
def test_a_task_runs_in_a_worker_and_a_blow_up_costs_one_episode():
    model = sd.Bullet(URDF, signals=CARTPOLE | {"damping": "joint.hinge.damping"})
    with closing(sd.make(cartpole_continuous.task, model, compile=False)) as env:
        env.reset(seed=0, options={"damping": 1e3})
        assert env.step([0.0])[3:] == (True, {"fault": "diverged"})
        assert "Bullet blew up" in Path(env.incidents[0]).read_text()
        env.reset(seed=0, options={"damping": 0})
        for _ in range(300):
            force = cartpole_continuous.lqr(*(env.signals()[name] for name in STATES))
            assert not any(env.step([np.clip(force / 10, -1, 1)])[2:4])
        assert abs(env.signals()["position"]) < 0.02


def test_the_camera_shows_the_pose_and_follows_the_cart():
    shoot = sd.Bullet(URDF).renderer((200, 120))

    def middles(position, angle):
        """The column and row of the blue cart, and of the orange pole."""
        picture = shoot(np.array([0, 0, 0, 1, 0, 0, 0, position, angle]))
        assert (picture.shape, picture.dtype) == ((120, 200, 3), np.uint8)
        warmth = picture[..., 0].astype(int) - picture[..., 2]
        return [np.argwhere(part).mean(axis=0)[::-1] for part in (warmth < -30, warmth > 60)]

    cart, pole = middles(0, 0)
    assert abs(cart[0] - 100) < 3
    assert pole[1] < cart[1] - 15
    assert middles(0, 1.5)[1][0] > 115
    assert 100 < middles(50, 0)[0][0] < 190
    assert (shoot(np.full(9, np.nan)) == 255).all()


MESH = '<link name="a"><visual><geometry><mesh filename="package://p/a.stl"/></geometry></visual></link>'


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (MESH, {}, "missing: package://p/a.stl"),
        ('<link name="${side}"/>', {}, "xacro that has not been expanded"),
        ("", {}, "has no <link>"),
        (BRICK * 2, {}, 'a name of its own, not "brick"'),
        (BRICK + '<link name="stray"/>', {}, '"stray" is not joined'),
        (BRICK + joint("fixed", "brick"), {}, '"brick" is not joined'),
        (BRICK + joint("fixed", "brik"), {}, 'Did you mean "brick"'),
        (rail() + joint("fixed", name="k"), {}, "two parents"),
        ('<link name="world"/>' + BRICK + joint("planar"), {}, "Make it a chain"),
        ('<link name="world"/>' + BRICK + joint("revolute"), {}, "needs a <limit>"),
        (rail('<dynamics damping="much"/>'), {}, 'damping="much"'),
        ('<link name="a"><inertial/></link>', {}, "needs a <mass>"),
        (rail(), {"floating": True}, "cannot float"),
        (rail(), {"floor": "no"}, "True or False"),
        (rail(), {"step": 0}, "positive number of seconds"),
        (BRICK, {"signals": {"m": "body.brick.mass"}}, 'has no "body.brick.mass"'),
    ],
    ids=lambda each: "" if str(each)[:1] in "<{" else each,
)
def test_mistakes_are_named(robot, body, options, message):
    with pytest.raises(sd.InputError, match=message):
        robot(body, **options)


def test_the_interface_needs_no_engine():
    code = f"import simduct, sys; simduct.Bullet({str(URDF)!r}); print('pybullet' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"
