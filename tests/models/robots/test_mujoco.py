import dataclasses
import math
import pickle

import gymnasium
import mujoco
import needs
import numpy as np
import pytest
from plants import python, trajectory
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import simduct as sd
from simduct.check.rerun import rerun_task
from simduct.faults.incidents import load_incident
from simduct.tasks import cartpole_continuous

WORLD = """<mujoco>
  <option timestep="0.001" integrator="RK4"/>
  <worldbody>
    <camera name="top" pos="0 0 6"/>
    <body name="block" pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size=".2 .2 .2" mass="2" rgba="1 0 0 1"/>
      <site name="chip"/>
    </body>
    <body name="free ball" pos="0 2 1"><freejoint/><geom size=".1" mass="1" pos=".1 0 0"/></body>
    <body pos="0 -2 1"><joint name="socket" type="ball"/><geom size=".1" mass="1"/></body>
  </worldbody>
  <actuator><motor name="push" joint="rail" gear="10"/></actuator>
  <sensor><accelerometer name="imu" site="chip"/><jointpos name="encoder" joint="rail"/></sensor>
</mujoco>"""
CRATE = """<robot name="crate"><link name="crate">
  <inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>
  <collision><geometry><box size="1 1 .2"/></geometry></collision>VISUAL
</link></robot>"""
MESH = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def save(folder, text, name="robot.xml", encoding="utf-8"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding)
    return folder / name


@pytest.fixture
def world(tmp_path):
    return save(tmp_path, WORLD)


def after(model, seconds, **values):
    """The outputs, from these starts and parameters and with these inputs held."""
    simulator, values = model.open(seconds), model.interface.defaults | values
    simulator.reset(values, 0)
    return simulator.advance({name: values[name] for name in model.interface.inputs})


def pushing(**changes):
    parts = {
        "period": 0.05,
        "horizon": 10,
        "actions": {"push": sd.Signal(None, -1, 1)},
        "observations": {"rail_position": sd.Signal("m")},
        "start": {"block_mass": sd.Uniform(1, 3, "kg")},
        "rewards": [lambda rail_position: -rail_position],
        "dtype": "float64",
    }
    return sd.Task(**parts | changes)


def test_it_conforms(world):
    sd.check_model(sd.Mujoco(world), 0.01, inputs={"push": sd.Signal(None, -1, 1)})


def test_every_output_is_that_of_the_end_of_the_period(world):
    outputs = after(sd.Mujoco(world), 0.5, push=0.4, rail_force=2)
    assert outputs["rail_position"] == pytest.approx(3 * 0.5**2 / 2)
    assert outputs["encoder"] == outputs["block_position"][0] == outputs["rail_position"]
    assert outputs["block_velocity"] == pytest.approx([1.5, 0, 0])
    assert outputs["imu"] == pytest.approx([3, 0, 9.81])
    assert outputs["free_ball_position"] == pytest.approx([0, 2, 1 - 9.81 / 8])


def test_parameters_are_physical_and_last_for_one_episode(world):
    model = sd.Mujoco(world)
    simulator, usual = model.open(0.5), model.interface.defaults
    inputs = {name: usual[name] for name in model.interface.inputs}
    inputs |= {"push": 1, "socket_force": np.array([0, 0, 0.004])}
    changed = {"block_mass": 4, "rail_damping": 8, "gravity": np.zeros(3), "body_3_mass": 2}
    results = []
    for values in (usual, usual | changed, usual):
        simulator.reset(values, 0)
        results.append(simulator.advance(inputs))
    assert results[1]["rail_velocity"] == pytest.approx(10 / 8 * (1 - math.exp(-1)))
    assert results[1]["free_ball_velocity"] == pytest.approx([0, 0, 0])
    assert [each["socket_velocity"][2] for each in results] == pytest.approx([0.5, 0.25, 0.5])
    np.testing.assert_equal(results[2], results[0])


def test_a_free_body_starts_and_is_read_in_the_frame_of_the_world(world):
    turned = Rotation.from_rotvec([0.3, -1, 0.5])
    start = {"orientation": turned.as_quat(scalar_first=True), "spin": np.array([0, 0, 2.0])}
    start = {f"free_ball_{part}": value for part, value in start.items()}
    outputs = after(sd.Mujoco(world), 0.5, **start)
    assert outputs["free_ball_spin"] == pytest.approx([0, 0, 2])
    expected = (Rotation.from_rotvec([0, 0, 1]) * turned).as_quat(scalar_first=True)
    assert outputs["free_ball_orientation"] == pytest.approx(expected, abs=1e-5)


def test_addresses_can_be_stacked_or_be_whole_arrays(world):
    signals = {
        "places": ["body.block.position", "body.free ball.position"],
        "controls": "data.ctrl",
        "gears": "model.actuator_gear",
    }
    model = sd.Mujoco(world, signals=signals)
    outputs = after(model, 0.2, controls=np.ones(1), gears=np.eye(1, 6) * 20)
    assert outputs["places"][:, :2] == pytest.approx(np.array([[0.2, 0], [0, 2]]))


def test_a_whole_array_is_the_same_whatever_else_is_read(world):
    signals = {"push": "actuator.push", "all": "data.xpos"}
    alone = after(sd.Mujoco(world, signals=signals), 0.1, push=1)
    both = after(sd.Mujoco(world, signals=signals | {"one": "body.block.position"}), 0.1, push=1)
    np.testing.assert_array_equal(alone["all"], both["all"])


ROTOR = """<robot name="rotor"><link name="world"/><link name="disc"><inertial><mass value="1"/>
  <inertia ixx=".01" iyy=".01" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <joint name="shaft" type="continuous"><parent link="world"/><child link="disc"/>
  <axis xyz="0 0 1"/></joint></robot>\0"""
LOCKED = ROTOR.replace('"continuous">', '"revolute"><limit lower="0" upper="0.0"/>')


@pytest.mark.parametrize("engine", [sd.Mujoco, sd.Bullet])
def test_an_impossible_inertia_is_mended_alike_for_both_engines(tmp_path, engine):
    outputs = after(engine(save(tmp_path, ROTOR, "rotor.urdf")), 0.2, shaft_force=1)
    assert outputs["shaft_velocity"] == pytest.approx(2)


def test_bullet_refuses_a_joint_that_it_would_hold_still(tmp_path):
    with pytest.raises(sd.InputError, match='"shaft" moves no mass'):
        sd.Bullet(save(tmp_path, ROTOR.replace('value="1"', 'value="0"'), "rotor.urdf"))


@needs.data
def test_the_pendulum_of_drake_swings_as_its_equation_does():
    model = sd.Mujoco(needs.DATA / "robots/Pendulum.urdf")
    sd.check_model(model, 0.02)

    def swing(_, state):
        return state[1], (0.5 - 0.1 * state[1] - 9.81 * 0.5 * math.sin(state[0])) / 0.25

    expected = solve_ivp(swing, (0, 1), [2, 0], rtol=1e-9).y[:, -1]
    outputs = after(model, 1, theta_position=2, theta_force=0.5)
    assert [outputs["theta_position"], outputs["theta_velocity"]] == pytest.approx(
        expected, abs=0.02
    )


def test_the_cart_and_pole_follow_the_equations():
    start = {"position": 0.3, "velocity": -0.5, "angle": 0.2, "spin": 0.4, "force": 3.0}
    start |= {"cart_mass": 1.5, "pole_mass": 0.3}
    exact = dataclasses.replace(cartpole_continuous.equations, step=0.01)
    expected, found = (
        after(m, 0.3, **start) for m in (exact, cartpole_continuous.problem.choose("mujoco"))
    )
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("friction", [0.2, 0.5])
def test_a_floating_urdf_slides_as_far_as_its_friction_lets_it(tmp_path, friction):
    text = CRATE.replace("VISUAL", '<contact><lateral_friction value="0.2"/></contact>')
    model = sd.Mujoco(save(tmp_path, text, "crate.urdf"), floating=True, floor=True)
    assert model.interface.defaults["crate_friction"] == 0.2
    assert after(model, 0.05)["crate_position"][2] == pytest.approx(0.1, abs=1e-3)
    outputs = after(model, 1.5, crate_friction=friction, crate_velocity=np.array([2.0, 0, 0]))
    assert outputs["crate_position"] == pytest.approx([2 / friction / 9.81, 0, 0.1], abs=0.03)


def test_meshes_are_found_in_their_package_or_named(tmp_path):
    names = "package://crate/meshes/a.obj", "package://crate/meshes/b.dae"
    visuals = "".join(
        f'<visual><geometry><mesh filename="{n}"/></geometry></visual>' for n in names
    )
    file = save(tmp_path, CRATE.replace("VISUAL", visuals), "crate/urdf/crate.urdf", "utf-16")
    with pytest.raises(sd.InputError, match=f"missing: {names[0]}, {names[1]}"):
        sd.Mujoco(file)
    save(tmp_path, MESH, "crate/meshes/a.obj")
    save(tmp_path, "<COLLADA/>", "crate/meshes/b.dae")
    assert sd.Mujoco(file, floating=True).interface.defaults["crate_mass"] == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CRATE.replace('"1"', '"${mass}"'), {}, r'line 2: "\$\{mass\}" is xacro'),
        ('<mujoco><asset><mesh file="gone.stl"/></asset></mujoco>', {}, "gone.stl"),
        (LOCKED, {}, "the same lower and upper limit"),
        (WORLD[:-3], {}, "not well-formed"),
        (WORLD.replace('gear="10"', 'gaer="10"'), {}, "gaer.*line 13"),
        (WORLD, {"signals": {"x": "joint.rial.position"}}, 'Did you mean "joint.rail.position"'),
        (WORLD, {"signals": {"x": ["sensor.imu", "sensor.encoder"]}}, "differ in role or shape"),
        (WORLD, {"camera": "tpo"}, 'no camera "tpo"'),
        (WORLD, {"floating": True}, "freejoint"),
    ],
)
def test_a_bad_file_or_address_is_explained(tmp_path, text, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.Mujoco(save(tmp_path, text), **options)


@pytest.mark.parametrize(("name", "encoding"), [("A.MJCF", "utf-8-sig"), ("机器人.xml", "utf-16")])
def test_a_file_as_windows_saves_it(tmp_path, world, name, encoding):
    save(tmp_path, '<mujoco><option gravity="0 0 -1"/></mujoco>', "part.xml")
    text = WORLD.replace("<worldbody>", '<include file="part.xml"/><worldbody>')
    model = sd.Mujoco(save(tmp_path, text.replace("\n", "\r\n"), name, encoding))
    assert model.interface.signals.keys() == sd.Mujoco(world).interface.signals.keys()
    assert model.interface.defaults["gravity"][2] == -1


@pytest.mark.parametrize("declared", ['version="0.0" ', 'encoding="UTF-8"'])
def test_a_declaration_that_only_the_engines_accept(tmp_path, declared):
    file = save(tmp_path, f"<?xml {declared}?>\n{CRATE.replace('VISUAL', '')}", "crate.urdf")
    assert sd.Mujoco(file, floating=True).interface.defaults["crate_mass"] == 1


def test_threads_and_workers_change_no_trajectory(world):
    task, model = pushing(), pickle.loads(pickle.dumps(sd.Mujoco(world)))
    options = {"threads": 1}, {"threads": 3}, {"workers": 2}
    batches = [sd.make_vec(task, model, 5, compile=False, **each) for each in options]
    first, *others = (trajectory(envs, 25) for envs in batches)
    for envs in batches:
        envs.close()
    np.testing.assert_equal(others, [first] * 2)
    assert len(set(first[0][3, :, 0])) == 5


def test_a_blow_up_that_mujoco_hides_is_a_fault_that_replays(world, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    envs = sd.make_vec(task := pushing(), model := sd.Mujoco(world), 2, compile=False)
    envs.reset(seed=0, options={"rail_damping": [0, 1e9]})
    *_, truncated, infos = envs.step(np.ones((2, 1)))
    assert (truncated.tolist(), infos["fault"][1]) == ([False, True], "diverged")
    assert "Try a step below" in caplog.text
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()
    again = rerun_task(task, model, load_incident(envs.incidents[0]), compiled=False).fault
    assert (again.kind, again.step) == ("diverged", 1)
    assert "fault" not in envs.step(np.ones((2, 1)))[4]

    bare = mujoco.MjModel.from_xml_path(str(world))
    bare.dof_damping[0], (data := mujoco.MjData(bare)).ctrl = 1e9, 1
    mujoco.mj_step(bare, data, 50)
    assert np.abs(data.qpos).max() < 1e10


def test_an_impossible_parameter_is_refused(world):
    with pytest.raises(sd.InputError, match="above 0"):
        sd.make(pushing(), sd.Mujoco(world), compile=False).reset(options={"block_mass": -1})


@needs.opengl
def test_it_draws_itself_without_a_display(world):
    env = sd.make(pushing(), sd.Mujoco(world, camera="top"), compile=False, render_mode="rgb_array")
    columns = []
    for position in (-1, 1):
        env.reset(seed=0, options={"rail_position": position})
        red, green, _ = np.moveaxis(env.render(), 2, 0)
        columns.append(np.nonzero((red > 200) & (green < 100))[1].mean())
    metre = 420 / 2 / math.tan(math.radians(22.5)) / 4.8  # Pixels, at the block's distance.
    assert columns == pytest.approx([279.5 - metre, 279.5 + metre], abs=4)


@needs.opengl
@pytest.mark.parametrize(("place", "angle"), [(0, 0), (0, math.pi), (30, 1.5), (-30, -1.5)])
def test_its_own_camera_shows_the_whole_robot_and_large(tmp_path, place, angle):
    text = """<mujoco><worldbody><geom type="plane" size="50 50 1" pos="0 0 -1"/><body>
      <joint name="rail" type="slide" axis="1 0 0"/><joint name="hinge" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 0 0 -.3" size=".02" rgba="1 0 0 1"/>
    </body></worldbody></mujoco>"""
    task = sd.Task(
        period=0.01,
        horizon=5,
        actions={"rail_force": sd.Signal("N", -1, 1)},
        observations={"rail_position": sd.Signal("m")},
        rewards=[lambda rail_position: rail_position],
    )
    env = sd.make(task, sd.Mujoco(save(tmp_path, text)), compile=False, render_mode="rgb_array")
    env.reset(seed=0, options={"rail_position": place, "hinge_position": angle})
    red, green, _ = np.moveaxis(env.render(), 2, 0)
    seen = (red > 100) & (green < 50)
    assert seen[5:-5, 5:-5].sum() == seen.sum()
    assert np.ptp(np.nonzero(seen), axis=1).max() > len(seen) / 3


@pytest.mark.slow
def test_without_opengl_the_package_is_named(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    script = (
        "import ctypes.util, simduct; env = simduct.make('simduct/Ant-v0', 'mujoco-camera', "
        "compile=False, render_mode='rgb_array'); env.reset(); "
        "ctypes.util.find_library = lambda name: None; env.render()"
    )
    assert "apt install libosmesa6" in python("-c", script).stderr


def test_gymnasium_takes_the_name_of_the_model():
    env = gymnasium.make("simduct/CartPoleContinuous-v0", model="mujoco", compile=False)
    assert isinstance(env.unwrapped.model, sd.Mujoco)


@pytest.mark.slow
@needs.opengl
def test_it_draws_though_the_backend_was_chosen_after_the_import(monkeypatch):
    """As in the worker of `simduct check`."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    script = (
        "import mujoco, os, simduct; os.environ['MUJOCO_GL'] = 'osmesa'; "
        "env = simduct.make('simduct/Ant-v0', 'mujoco-camera', compile=False, "
        "render_mode='rgb_array'); env.reset(); print(env.render().std() > 5)"
    )
    assert python("-c", script).stdout.strip() == "True"


def test_a_joint_without_limits_is_named_and_the_signals_can_be_printed(tmp_path, caplog):
    (file := tmp_path / "arm.urdf").write_text(
        '<robot name="r"><link name="base"/><link name="arm"><collision><geometry>'
        '<box size="1 1 1"/></geometry></collision></link><joint name="elbow" type="revolute">'
        '<parent link="base"/><child link="arm"/></joint></robot>'
    )
    lines = [line.split() for line in str(sd.Mujoco(file).interface).splitlines()]
    assert '"elbow" has no <limit>' in caplog.text
    assert ["elbow_position", "state", "rad"] in lines
    assert ["arm_position", "output", "m", "(3,)"] in lines
