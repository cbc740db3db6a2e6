"""The tests that start Gazebo. `test_gazebo.py` runs them in a network namespace."""

import math
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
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
from plants import ROOT

import simduct as sd
from simduct.tasks import cartpole_continuous
from simduct.testing.isolation import is_isolated

if not is_isolated():
    pytest.exit("Gazebo may start only in a network namespace. Run test_gazebo.py instead.")

SDF = TASKS / "cartpole.sdf"
YARD = Path(__file__).with_name("yard") / "yard.sdf"
MASSES = {"cart_mass": "body.cart.mass", "pole_mass": "body.pole.mass"}
START = dict(zip(STATES, [0.3, -0.2, 0.1, 0.4], strict=True))
YARD_SIGNALS = {
    **{part: f"body.red::body.{part}" for part in (*THROW, "force", "friction", "mass")},
    **{n: [f"sensor.{n}.force", f"sensor.{n}.torque"] for n in ("gauge", "scale", "cell")},
    "grey": "body.grey::body.position",
    "grey_mass": "body.grey::body.mass",
    "ground": "body.plane.friction",
    "gravity": "world.gravity",
    "angle": "joint.pivot.position",
    "rate": "joint.pivot.velocity",
    "torque": "joint.clock::pivot.force",
    "damping": "joint.pivot.damping",
    "bob": "body.clock::pendulum::bob.position",
    "bob_velocity": "body.bob.velocity",
    "imu": ["sensor.imu.acceleration", "sensor.imu.spin"],
    "heading": "sensor.imu.orientation",
}


@pytest.fixture(scope="module")
def cartpole():
    others = {"gravity": "world.gravity", "damping": "joint.slider.damping"}
    with closing(Rig(sd.Gazebo(SDF, signals=CARTPOLE | MASSES | others))) as rig:
        yield rig


@pytest.fixture(scope="module")
def yard():
    with closing(Rig(sd.Gazebo(YARD, signals=YARD_SIGNALS))) as rig:
        yield rig


@contextmanager
def busy_machine():
    spin = "import time\nend = time.time() + 30\nwhile time.time() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(4)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def drivers():
    family = psutil.Process().children(recursive=True)
    living = (each for each in family if each.status() != psutil.STATUS_ZOMBIE)
    return {each for each in living if "driver.main" in "".join(each.cmdline())}


@pytest.mark.parametrize("masses", [{"cart_mass": 2.0, "pole_mass": 0.7}, {}], ids=str)
def test_the_cartpole_follows_its_equations(cartpole, masses):
    path = cartpole.run(20, force=3.0, **START, **masses)
    truth = cartpole_path([*START.values()], 20, 3.0, **masses)
    assert_allclose([path[name] for name in STATES], truth, atol=3e-3)


def test_gravity_can_change_and_change_back(cartpole):
    for g in (1.6, 9.8):
        path = cartpole.run(20, **START, gravity=np.array([0, 0, -g]))
        assert_allclose(path["angle"], cartpole_path([*START.values()], 20, 0, g)[2], atol=3e-3)


def test_a_step_is_exactly_one_period_on_a_busy_machine(cartpole):
    coasting = {"velocity": 1.0, "gravity": np.zeros(3)}
    idle = cartpole.run(30, force=2.0, **START)
    with busy_machine():
        busy, clock = cartpole.run(30, force=2.0, **START), cartpole.run(30, **coasting)
    assert_same(idle, busy)
    assert_allclose(np.diff(clock["position"]), 0.02, atol=1e-12)
    time.sleep(0.1)  # The world waits too.
    assert cartpole.simulator.advance({"force": 0.0})["position"] == pytest.approx(0.62, abs=1e-12)


def test_a_hundred_hot_resets_replay_alike(cartpole):
    before, first = drivers(), cartpole.run(2, force=5.0, **START)
    for _ in range(100):
        assert_same(first, cartpole.run(2, force=5.0, **START))
    assert drivers() == before


def test_a_blow_up_is_no_number_and_the_next_episode_is_sound(cartpole, caplog):
    before = cartpole.run(3, **START)
    assert np.isnan(cartpole.run(1, force=1e9)["angle"][-1])
    assert "Gazebo blew up" in caplog.text
    assert_same(before, cartpole.run(3, **START))


def test_everything_starts_where_the_file_says(yard):
    for values in ({}, {"damping": 1.0, "grey_mass": 1.0}):
        path = yard.run(5, **values)
        assert_allclose(path["position"], [[0, 0, 0.1]] * 6, atol=1e-4)
        assert_allclose(path["grey"], [[4, 0, 0.1]] * 6, atol=1e-4)
        assert_allclose(path["bob"], [[0, 9, 2.8]] * 6, atol=1e-9)


@pytest.mark.parametrize("mass", [2.0, 5.0])
def test_a_thrown_body_follows_newton_and_euler(yard, mass):
    gravity, force = np.array([0.5, 0, -1.6]), np.array([2.0, -4, 6])
    path = yard.run(25, **THROW, gravity=gravity, force=force, mass=mass)
    truth = tumble(THROW, [0.02, -0.03, 0.01], LOPSIDED, 25, gravity + force / mass)
    for name, value in truth.items():
        assert_allclose(path[name][0], THROW[name], atol=1e-9, err_msg=name)
        assert_allclose(path[name][-1], value, atol=0.02, err_msg=name)


@pytest.mark.parametrize("lower", [{}, {"friction": 0.3}, {"ground": 0.5}], ids=str)
def test_a_brick_slides_by_the_lower_friction(yard, lower):
    distance = yard.run(40, velocity=np.array([2.0, 0, 0]), **lower)["position"][-1, 0]
    assert distance == pytest.approx(2**2 / (2 * min([1, *lower.values()]) * 10), rel=0.02)


@pytest.mark.parametrize("damping", [2.0, 0.1])
def test_a_pendulum_and_its_sensors_follow_the_equation(yard, damping):
    def slope(angle, rate):
        return rate, (1.5 - damping * rate - 10 * np.sin(angle)) / 0.6

    path = yard.run(25, angle=1.0, rate=0.5, torque=1.5, damping=damping)
    angle, rate = solve(slope, [1, 0.5], 25)
    sin, cos, zero, gain = np.sin(angle), np.cos(angle), 0 * angle, slope(angle, rate)[1]
    assert_allclose(path["angle"], angle, atol=6e-3)
    assert_allclose(path["bob"].T, [zero, 9 - 0.2 * sin, 3 - 0.2 * cos], atol=2e-3)
    assert_allclose(path["bob_velocity"].T, [zero, -0.2 * rate * cos, 0.2 * rate * sin], atol=5e-3)

    def felt(radius):
        """Along the bob's x and z."""
        return -radius * gain - 10 * sin, radius * rate**2 + 10 * cos

    def check(name, *rows):
        found = path[name].reshape(26, 6).T[:, 1:]
        assert_allclose(found, np.array(rows)[:, 1:], atol=0.3, err_msg=name)

    across, along = felt(1.0)
    check("imu", zero, -across, along, rate, zero, zero)
    across, along = 2 * np.array(felt(0.5))
    sideways, up = across * cos + along * sin, along * cos - across * sin
    twist = 1.5 - damping * rate
    check("gauge", -across, zero, -along, zero, -twist, zero)
    check("scale", -sideways, zero, -up, zero, -twist, zero)
    check("cell", zero, across, -along, twist + 0.1 * across, zero, zero)
    assert_allclose(path["imu"][0, 0], [0, 10 * math.sin(1), 10 * math.cos(1)], atol=1e-9)
    assert_allclose(np.abs(yard.run(0)["heading"][0]), [0, 0, 0, 1], atol=1e-9)


def test_sensors_do_not_lag_on_a_busy_machine(yard):
    idle = yard.run(60, angle=1.0)
    with busy_machine():
        assert_same(idle, yard.run(60, angle=1.0))


def test_a_collision_of_two_models_replays_whatever_came_before(yard):
    crash = {"position": np.array([2.6, 0.3, 0.15]), "velocity": np.array([6.0, 0, 0])}
    changes = [{}, {"mass": 3.0}, {"grey_mass": 1.0}, {"ground": 0.5}]
    first = [yard.run(20, **crash, **change) for change in changes]
    assert first[0]["grey"][-1, 0] > 4.1
    for index in (0, 2, 1, 1, 3, 0):
        assert_same(first[index], yard.run(20, **crash, **changes[index]))
    with closing(Rig(sd.Gazebo(YARD, signals=YARD_SIGNALS))) as another:
        for index in (1, 0):
            assert_same(first[index], another.run(20, **crash, **changes[index]))


def test_a_joints_limits_hold_even_with_a_step_of_no_whole_nanoseconds(tmp_path):
    limit = "<xyz>1 0 0</xyz><limit><effort>2</effort><velocity>3</velocity></limit>"
    (tmp_path / "rail.sdf").write_text(
        f"""<sdf version="1.9"><model name="m"><link name="l"/><joint name="j" type="prismatic">
        <parent>world</parent><child>l</child><axis>{limit}</axis></joint></model></sdf>"""
    )
    path = run(sd.Gazebo(tmp_path / "rail.sdf", step=0.02 / 6), 100, j_force=10.0)
    assert_allclose(path["j_velocity"][[50, 100]], [2, 3], rtol=1e-6)


def test_a_continuous_joint_turns_without_end_and_keeps_its_effort(tmp_path):
    limit = "<limit><lower>-1</lower><upper>1</upper><effort>20</effort></limit>"
    (tmp_path / "wheel.sdf").write_text(
        f"""<sdf version="1.9"><model name="m"><link name="l"/><joint name="j" type="continuous">
        <parent>world</parent><child>l</child><axis><xyz>0 0 1</xyz>{limit}</axis></joint>
        </model></sdf>"""
    )
    with closing(Rig(sd.Gazebo(tmp_path / "wheel.sdf"))) as rig:
        assert rig.run(50, j_force=50.0)["j_position"][-1] == pytest.approx(10, rel=2e-3)
        assert rig.run(50, j_force=50.0, l_mass=2.0)["j_position"][-1] == pytest.approx(5, rel=2e-3)


def test_a_friction_above_that_of_all_it_can_touch_is_refused(yard):
    task = sd.Task(
        period=0.01,
        horizon=1,
        actions={"force": sd.Signal("N", -1, 1, shape=(3,))},
        observations={"friction": sd.Signal("")},
        start={"friction": sd.Uniform(0.2, 1.5)},
        rewards=[lambda friction: friction],
    )
    with pytest.raises(sd.InputError, match=r"of 1\.5 would count in no contact"):
        sd.make(task, sd.Gazebo(YARD, signals=YARD_SIGNALS), compile=False)
    distance = yard.run(40, velocity=np.array([2.0, 0, 0]), friction=1.5, ground=2.0)["position"]
    assert distance[-1, 0] == pytest.approx(2**2 / (2 * 1.5 * 10), rel=0.03)


SLED = """<sdf version="1.9"><world name="w"><gravity>0 0 {gravity}</gravity>
<model name="ground"><static>true</static><link name="plane"><collision name="c">
  <geometry><plane><size>99 99</size></plane></geometry></collision></link></model>
<model name="m"><pose>0 0 0.1 0 0 0</pose>
  <link name="sled"><inertial><mass>{mass}</mass>
    <inertia><ixx>{mass}</ixx><iyy>{mass}</iyy><izz>{mass}</izz></inertia></inertial>
    <collision name="knob"><geometry><sphere><radius>0.01</radius></sphere></geometry>
      <surface><friction><ode><mu>0.3</mu><mu2>0.3</mu2></ode></friction></surface></collision>
    <collision name="sole"><geometry><box><size>2 2 0.2</size></box></geometry>
      <surface><friction><ode><mu>{mu}</mu><mu2>{mu}</mu2></ode></friction></surface></collision>
  </link>
  <link name="load"/><joint name="rail" type="prismatic"><parent>sled</parent><child>load</child>
    <axis><xyz>1 0 0</xyz><dynamics><damping>{damping}</damping></dynamics></axis></joint>
</model></world></sdf>"""


def test_parameters_act_as_the_same_changes_in_the_file(tmp_path):
    """The chosen friction is that of the first collision, which the second does not have."""
    (usual := tmp_path / "a.sdf").write_text(SLED.format(gravity=-10, mass=1, mu=0.8, damping=0))
    (edited := tmp_path / "b.sdf").write_text(SLED.format(gravity=-7, mass=3, mu=0.3, damping=2))
    push = {"sled_velocity": np.array([2.0, 1, 0])}
    changes = {"sled_mass": 3.0, "sled_friction": 0.3, "rail_damping": 2.0}
    with closing(Rig(sd.Gazebo(usual))) as rig:
        before, found = rig.run(25, **push), rig.run(25, **push, **changes, gravity=[0, 0, -7.0])
    expected = run(sd.Gazebo(edited), 25, **push)
    assert abs(before["sled_position"][-1, 0] - expected["sled_position"][-1, 0]) > 0.1
    for name in ("sled_position", "rail_position"):
        assert_allclose(found[name], expected[name], atol=1e-6, err_msg=name)


def test_a_lone_model_conforms_with_all_its_signals():
    sd.check_model(sd.Gazebo(YARD.with_name("brick") / "brick.sdf"), 0.01, steps=6)


def test_half_the_step_halves_the_error(cartpole):
    finer, _ = sd.Gazebo(SDF, signals=CARTPOLE).halved(0.02)
    truth = cartpole_path([*START.values()], 20, 0.0)[2]
    with closing(Rig(finer)) as rig:
        fine, coarse = (np.abs(r.run(20, **START)["angle"] - truth).max() for r in (rig, cartpole))
    assert fine / coarse == pytest.approx(0.5, abs=0.02)


def test_a_file_that_gazebo_rejects_is_an_error(tmp_path):
    (tmp_path / "bad.sdf").write_text(SDF.read_text().replace("<child>pole", "<child>pol"))
    with pytest.raises(sd.SimductError, match=r"(?s)cannot load .*bad.sdf.*pol\b"):
        sd.Gazebo(tmp_path / "bad.sdf").open(0.02)


def test_a_killed_gazebo_costs_one_episode_and_none_outlives_its_worker():
    others = drivers()
    with closing(
        sd.make(cartpole_continuous.task, sd.Gazebo(SDF, signals=CARTPOLE), compile=False)
    ) as env:
        env.reset(seed=0)
        before = env.step([0.3])[0]
        (driver,) = drivers() - others
        assert driver.environ()["GZ_IP"] == "127.0.0.1"
        assert driver.environ()["GZ_PARTITION"].startswith("simduct-")
        os.kill(driver.pid, signal.SIGKILL)
        assert env.step([0.3])[1:] == (0, False, True, {"fault": "error"})
        assert "SIGKILL" in Path(env.incidents[0]).read_text()
        env.reset(seed=0)
        assert env.step([0.3])[0].tolist() == before.tolist()
        assert sum(env.faults.values()) == 1

        (driver,) = drivers() - others
        driver.parent().kill()
        deadline = time.monotonic() + 10
        while has_life(driver) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not has_life(driver)


def has_life(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_example_balances_two_agents_in_one_world(capsys):
    runpy.run_path(str(ROOT / "examples/gazebo/two_carts.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "left balanced for 200 steps, and ended at 0.5" in printed
    assert "right balanced for 200 steps, and ended at 0.5" in printed


def test_an_imu_has_the_noise_of_its_file_and_follows_the_seed(tmp_path):
    noise = '<noise type="gaussian"><mean>2</mean><stddev>0.5</stddev></noise>'
    (tmp_path / "probe.sdf").write_text(
        f"""<sdf version="1.9"><model name="m"><link name="l"><sensor name="imu" type="imu">
        <imu><angular_velocity><y>{noise}</y></angular_velocity></imu></sensor></link></model></sdf>"""
    )
    model = sd.Gazebo(tmp_path / "probe.sdf", signals={"spin": "sensor.imu.spin"})
    with closing(model.open(0.001)) as probe:
        first, other, again = (probe.reset({}, seed)["spin"] for seed in (1, 2, 1))
        spins = np.array([probe.advance({})["spin"] for _ in range(200)])
    assert first[1] == again[1] != other[1]
    assert_allclose([spins.mean(axis=0), spins.std(axis=0)], [[0, 2, 0], [0, 0.5, 0]], atol=0.1)
