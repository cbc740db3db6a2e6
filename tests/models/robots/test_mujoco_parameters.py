"""Each parameter of a MuJoCo model acts as the same change in the file does, or is refused."""

import re

import mujoco
import needs
import numpy as np
import pytest
from mjcf import after, bare, load
from numpy.testing import assert_allclose

import simduct as sd
from simduct.core.values import POSE

# Each «ARRAY: IN THE FILE | CHANGED» is one change, which alters that array of the compiled model.
WORKSHOP = """<mujoco>
<option «gravity: | gravity="1 0 -3"» density="20" viscosity=".01"/>
<asset><hfield name="hill" nrow="2" ncol="2" elevation="0 1 0 1"
  size="«hfield_size: .3 .3 .05 .1 | 1 1 .3 .1»"/></asset>
<default><geom «geom_adhesion: | adhesion="30"»/></default>
<worldbody>
  <geom name="floor" type="plane" size="0 0 1" friction=".1" pos="0 0 «geom_pos: 0 | .01»"/>
  <geom type="hfield" hfield="hill" pos="6 0 0"/>
  <site name="hook" pos="«site_pos: 0 | .3» 0 3"/>
  <body name="table" pos="«body_pos: 3 | 3.9» 0 .2" «body_quat: | euler="0 10 0"»>
    <geom type="box" size=".3 .3 .1"/><geom size=".05" pos="«geom_pos: 0 | .4» .6 .25"/>
  </body>
  <body name="marble" pos="3.3 0 .4"><freejoint/><geom size=".05"/></body>
  <body name="pebble" pos="3.4 .61 .6"><freejoint/><geom size=".05"/></body>
  <body name="boulder" pos="6.6 0 .45"><freejoint/><geom size=".1"/></body>
  <body name="ball" pos="1 1 «body_pos: .2 | .3»" «body_quat: | euler="20 0 0"»><freejoint/>
    <geom size="«geom_size: .1 | .19»" «geom_solref: | solref=".05 .5"»
      «geom_solimp: | solimp=".5 .6 .01"» «geom_margin: | margin=".05"»
      «geom_pos: | pos=".03 0 .02"»
      «geom_surfacevel: | surfacevel="1 0 0 0 0 0"»/>
  </body>
  <body name="dumbbell" pos="-1 1 .16" euler="0 10 0"><freejoint/>
    <geom type="capsule" size=".03 «geom_size: .1 | .3»" mass="1" euler="0 «geom_quat: 90 | 40» 0"/>
    <geom type="box" size=".05 .05 «geom_size: .05 | .14»" pos="«geom_pos: .2 | .5» 0 0"
      shellinertia="true" density="9" «geom_friction: | friction=".2"»/>
    <geom name="weight" type="cylinder" size="«geom_size: .05 | .08» .02" pos="-.2 0 0"/>
  </body>
  <body name="leaf" pos="-3 0 3" euler="0 30 0"><freejoint/>
    <geom type="ellipsoid" size="«geom_size: .1 | .2» .05 .01" density="99" fluidshape="ellipsoid"
      «geom_fluid: | fluidcoef="2 1 1.5 1 1"»/>
  </body>
  <body name="top" pos="-1 -1 .11" euler="5 0 0"><freejoint/>
    <inertial pos="«body_ipos: 0 | .3» 0 0" «body_iquat: | euler="0 50 0"»
      mass="«body_mass: 1 | 3»" diaginertia=".01 .02 «body_inertia: .02 | .012»"/>
    <geom size=".1"/><geom size=".1" pos=".4 0 0"/>
  </body>
  <body name="upper" pos="0 0 2" «body_gravcomp: | gravcomp=".5"»>
    <joint name="shoulder" axis="«jnt_axis: 0 | .5» 1 0" «jnt_pos: | pos=".1 0 0"»
      «qpos0: | ref="20"» «jnt_range: | range="-1 1"»
      «jnt_actfrcrange: | actuatorfrcrange="-.1 .1"»
      «dof_damping: | damping="2"» «dof_armature: | armature=".3"»
      «dof_frictionloss: | frictionloss="1"» stiffness="«jnt_stiffness: 1 | 9»"
      «qpos_spring: | springref="50"»/>
    <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/>
    <body name="lower" pos="«body_pos: .3 | .4» 0 0">
      <joint name="elbow" axis="0 1 0" range="-3 «jnt_range: 3 | 1»" «jnt_margin: | margin=".02"»
        «jnt_solref: | solreflimit=".1 1"» «jnt_solimp: | solimplimit=".3 .4 .01"»/>
      <inertial pos=".1 0 0" mass="«body_mass: 1 | 2»" diaginertia=".01 .01 .01"/>
      <site name="tip" pos=".2 0 0"/>
    </body>
  </body>
  <body name="bob" pos="0 -2 2"><joint name="spring" type="slide" springdamper=".1 .3"/>
    <inertial pos="0 0 0" mass="«body_mass: 1 | 4»" diaginertia=".1 .1 .1"/></body>
  <body name="cart" pos="0 -3 2" simple="false">
    <joint name="cart" type="slide"/><geom size=".1" mass="1"/></body>
  <body name="lift" pos="0 -4 2"><joint name="lift" type="slide"/><geom size=".1" mass="1"/></body>
  <body name="load" pos="«body_pos: .3 | .5» -4 2"><freejoint/><geom size=".1"/></body>
</worldbody>
<contact><pair geom1="floor" geom2="weight" friction="«pair_friction: 1 1 | .1 .1»"
  «pair_margin: | margin=".02"» «pair_solref: | solref=".06 1"»/></contact>
<tendon>
  <spatial stiffness="«tendon_stiffness: 5 | 50»" «tendon_damping: | damping="5"»
    «tendon_range: | range="0 1.12"» «tendon_frictionloss: | frictionloss="3"»
    «tendon_lengthspring: | springlength=".5"»><site site="hook"/><site site="tip"/></spatial>
  <fixed stiffness="9" «tendon_armature: | armature="2"»>
    <joint joint="cart" coef="«wrap_prm: 1 | 3»"/></fixed>
</tendon>
<equality>
  <weld body1="lift" body2="load" «eq_solref: | solref=".1 1"»/>
  <joint joint1="lift" joint2="cart" polycoef="0 «eq_data: 1 | 2» 0 0 0"/>
</equality>
<actuator>
  <position joint="shoulder" kp="5" dampratio="1"/>
  <general joint="cart" «actuator_gear: | gear="4"» gainprm="«actuator_gainprm: 9 | 30»"
    biastype="affine" biasprm="«actuator_biasprm: 0 | 5»" dyntype="filter"
    dynprm="«actuator_dynprm: .1 | .01»" «actuator_ctrlrange: | ctrlrange="0 .1"»
    «actuator_forcerange: | forcerange="0 1"» «actuator_actrange: | actrange="0 .1"»
    «actuator_damping: | damping="5"» «actuator_armature: | armature="2"»
    nsample="60" delay="«actuator_delay: .01 | .1»"/>
</actuator></mujoco>"""
CHOICE = re.compile(r"«(\w+):([^|»]*)\|([^»]*)»")
CHANGES = list(CHOICE.finditer(WORKSHOP))
SECONDS, CONTROLS = 0.3, np.array([0.5, 1.0])


def workshop(*changes):
    starts = [change.start() for change in changes]
    return CHOICE.sub(lambda found: found[2 + (found.start() in starts)].strip(), WORKSHOP)


@pytest.fixture(scope="module")
def unchanged():
    return bare(workshop(), SECONDS, ctrl=CONTROLS)


def array_of(model, name):
    return model.opt.gravity if name == "gravity" else getattr(model, name)


def with_arrays(original, edited, names):
    """Return the positions that simduct reaches with the arrays of the `edited` model."""
    signals = {name: "world.gravity" if name == "gravity" else f"model.{name}" for name in names}
    model = load(workshop(), signals | {"u": "data.ctrl", "q": "data.qpos"})
    values = {name: array_of(edited, name) for name in names}
    assert all((values[name] != array_of(original, name)).any() for name in names)
    return after(model, SECONDS, u=CONTROLS, **values)["q"]


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change[1])
def test_an_array_of_the_model_acts_as_the_same_change_in_the_file(unchanged, change):
    edited, expected = bare(workshop(change), SECONDS, ctrl=CONTROLS)
    assert np.abs(expected.qpos - unchanged[1].qpos).max() > 1e-5
    assert_allclose(with_arrays(unchanged[0], edited, [change[1]]), expected.qpos, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_several_arrays_act_together(unchanged, seed):
    random = np.random.default_rng(seed)
    changes = [CHANGES[index] for index in random.choice(len(CHANGES), 8, replace=False)]
    edited, expected = bare(workshop(*changes), SECONDS, ctrl=CONTROLS)
    found = with_arrays(unchanged[0], edited, {change[1] for change in changes})
    assert_allclose(found, expected.qpos, atol=1e-6)


ARM = """<mujoco>{head}<worldbody><geom type="plane" size="0 0 1"/><body name="arm" pos="0 0 1">
<joint name="j" axis="0 1 0" {joint}/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".05" {geom}/>
</body></worldbody>{tail}</mujoco>"""
SERVO = '<actuator><position joint="j" kp="20" dampratio="1"/></actuator>'
MESH = '<asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'
ROCK = f"""<mujoco>{MESH}<worldbody><body name="rock"><freejoint/><geom type="mesh" mesh="m"/>
<geom size=".1"/></body></worldbody></mujoco>"""


def arm(head="", joint="", geom="", tail=""):
    return ARM.format(head=head, joint=joint, geom=geom, tail=tail)


@pytest.mark.parametrize(
    ("address", "value", "before", "changed"),
    [
        ("body.arm.mass", 7.0, {"tail": SERVO}, {"geom": 'mass="7"'}),
        ("body.arm.mass", 7.0, {"joint": 'springdamper=".2 .5"'}, {"geom": 'mass="7"'}),
        ("joint.j.damping", 0.8, {"tail": SERVO}, {"joint": 'damping=".8"'}),
    ],
    ids=["dampratio", "springdamper", "damping"],
)
def test_a_parameter_of_a_part_acts_as_in_the_file(address, value, before, changed):
    model = load(arm(**before), {"x": address, "q": "data.qpos"})
    assert_allclose(after(model, 0.4, x=value)["q"], bare(arm(**before | changed), 0.4)[1].qpos)


def test_the_damping_of_a_servo_of_orientation_follows_the_inertia():
    def text(moment):
        inertial = f'<inertial pos="0 0 0" mass="1" diaginertia="1 1.5 {moment}"/>'
        return f"""<mujoco><worldbody><body><joint name="j" type="ball"/>{inertial}</body>
        </worldbody><actuator><orientation joint="j" kp="90" dampratio="1"/></actuator></mujoco>"""

    edited, expected = bare(text(2.4), 0.2, ctrl=[0.2, 0.5, 1])
    model = load(text(0.6), {"i": "model.body_inertia", "u": "actuator.0", "q": "data.qpos"})
    assert_allclose(after(model, 0.2, i=edited.body_inertia, u=expected.ctrl)["q"], expected.qpos)


def test_a_mass_replaces_that_of_a_resized_geom_and_both_last_for_one_episode():
    signals = {"size": "model.geom_size", "mass": "body.arm.mass", "q": "data.qpos"}
    model = load(arm(joint='damping="1"'), signals)
    simulator, usual = model.open(0.4), model.interface.defaults
    size = usual["size"] * [[1], [1]] + [[0, 0, 0], [0.1, 0, 0]]
    thick = arm(joint='damping="1"', geom='mass="2"').replace('".05"', '".15"')
    for values, text in (
        (usual | {"size": size, "mass": 2.0}, thick),
        (usual, arm(joint='damping="1"')),
    ):
        simulator.reset(values, 0)
        assert_allclose(simulator.advance({})["q"], bare(text, 0.4)[1].qpos)


def test_addresses_are_those_of_the_bodies_that_fusing_leaves():
    text = """<mujoco><compiler fusestatic="true"/><worldbody>
    <body name="post"><geom size=".1"/></body>
    <body name="ball" pos="0 0 1"><freejoint/><geom size="{}"/>
    <body><geom size=".1" pos=".3 0 0"/></body></body>
    <geom type="plane" size="0 0 1" pos="0 0 .7"/></worldbody></mujoco>"""
    signals = {"size": "model.geom_size", "q": "data.qpos", "v": "body.ball.velocity"}
    edited, expected = bare(text.format(0.2), 0.3)
    outputs = after(load(text.format(0.1), signals), 0.3, size=edited.geom_size)
    assert_allclose(outputs["q"], expected.qpos, atol=1e-7)
    assert_allclose(outputs["v"], expected.qvel[:3], atol=1e-6)


def flag(setting):
    return arm(head=f"<option><flag {setting}/></option>", tail=SERVO)


INHERITS = arm(joint='range="0 9"', tail=SERVO.replace("/>", ' inheritrange="1"/>'))
MUSCLE = arm(joint='range="0 90"', tail='<actuator><muscle joint="j"/></actuator>')


@pytest.mark.parametrize(
    ("text", "address", "message"),
    [
        (arm(), "model.body_subtreemass", "MuJoCo computes it"),
        (arm(), "model.dof_invweight0", "MuJoCo computes it"),
        (arm(), "model.geom_rbound", "MuJoCo computes it"),
        (arm(), "model.geom_condim", "settled when the file is loaded"),
        (ROCK, "model.mesh_scale", "settled when the file is loaded"),
        (arm(geom='user="1"'), "model.geom_user", "does not read it"),
        (arm(tail="<keyframe><key/></keyframe>"), "model.key_qpos", "does not read it"),
        (arm(tail="<sensor><clock/></sensor>"), "model.sensor_noise", "noise="),
        (INHERITS, "model.jnt_range", "inheritrange"),
        (MUSCLE, "model.body_pos", "lengthrange"),
        (flag('gravity="disable"'), "world.gravity", 'gravity="disable"'),
        (flag('damper="disable"'), "joint.j.damping", 'damper="disable"'),
        (flag('spring="disable"'), "model.jnt_stiffness", 'spring="disable"'),
        (flag('limit="disable"'), "model.jnt_range", 'limit="disable"'),
        (flag('contact="disable"'), "body.arm.friction", 'contact="disable"'),
        (flag('constraint="disable"'), "model.dof_frictionloss", 'constraint="disable"'),
        (flag('override="enable"'), "body.arm.friction", 'override="enable"'),
        (flag('actuation="disable"'), "model.actuator_gainprm", 'actuation="disable"'),
    ],
    ids=lambda each: "" if each.startswith("<") else each,
)
def test_a_parameter_that_would_not_act_is_refused(text, address, message):
    with pytest.raises(sd.InputError, match=f'"x" cannot be "{address}".*{message}'):
        load(text, {"x": address})


PID = '<actuator><pid joint="j" kp="1"/></actuator>'


@pytest.mark.parametrize(
    ("text", "array", "index", "value", "message"),
    [
        (arm(), "body_mass", 1, -1, "above 0"),
        (arm(), "body_inertia", (1, 0), 9, "sum of the other two"),
        (arm(), "geom_size", (1, 0), -1, "size"),
        (arm(), "jnt_axis", (0, 1), 0, "no direction"),
        (arm(), "jnt_range", (0, 0), 1, "must rise"),
        (
            arm(joint='range="0 9" limited="false"'),
            "jnt_range",
            (0, 1),
            1,
            "switches that limit off",
        ),
        (arm(tail=SERVO), "actuator_delay", 0, 0.1, "nsample"),
        (arm(tail=PID), "actuator_dynprm", (0, 1), 2, "add or remove a state"),
        (arm(head='<compiler boundmass="9"/>'), "geom_size", (1, 0), 0.1, "<inertial>"),
        (
            arm()
            .replace('axis="0 1 0"', 'type="slide"')
            .replace('type="capsule" fromto="0 0 0 .4 0 0"', ""),
            "body_ipos",
            (1, 0),
            0.1,
            'simple="false"',
        ),
        (ROCK, "geom_size", (0, 0), 2, "that of its mesh"),
        (ROCK, "geom_size", (1, 0), 2, "<inertial>"),
    ],
    ids=lambda each: "" if str(each).startswith("<m") else str(each),
)
def test_a_value_that_would_not_act_is_refused(text, array, index, value, message):
    model = load(text, {"x": f"model.{array}"})
    changed = model.interface.defaults["x"].copy()
    changed[index] = value
    with pytest.raises(sd.InputError, match=message):
        after(model, 0.01, x=changed)


def test_a_sensor_with_a_changed_site_cutoff_and_delay_reads_as_in_the_file():
    def text(turn, cutoff, delay):
        sensors = f"""<sensor><velocimeter site="s" cutoff="{cutoff}"/>
        <jointpos joint="j" nsample="40" delay="{delay}"/></sensor>"""
        site = f'<site name="s" pos=".4 0 0" euler="0 {turn} 0"/></body>'
        return arm(tail=sensors).replace("</body>", site)

    edited, expected = bare(text(30, 1.5, 0.05), 0.2)
    mujoco.mj_forward(edited, expected)
    arrays = ("site_quat", "sensor_cutoff", "sensor_delay")
    signals = {name: f"model.{name}" for name in arrays} | {"v": "sensor.0", "q": "sensor.1"}
    outputs = after(load(text(0, 0, 0.01), signals), 0.2, **{a: getattr(edited, a) for a in arrays})
    assert_allclose([*outputs["v"], outputs["q"]], expected.sensordata, atol=1e-12)


STUDIO = """<mujoco><statistic extent="2" center="0 0 0"/><worldbody>
<camera name="front" pos="0 -3 .8" euler="80 0 0" fovy="{cam_fovy}"/>
<geom type="plane" size="{floor} 1 1"/><body pos="{body_pos} 0 .5"><joint/>
<geom size="{geom_size}" rgba="{geom_rgba} 1"/></body></worldbody></mujoco>"""
USUAL = {"cam_fovy": 45, "floor": 1, "body_pos": 0, "geom_size": 0.1, "geom_rgba": "1 0 0"}


@needs.opengl
def test_a_picture_shows_the_parameters_of_its_episode():
    def picture(model, camera, **values):
        outputs = model.open(0.002).reset(model.interface.defaults | values, 0)
        return camera(outputs[POSE]).astype(int)

    arrays = ("cam_fovy", "body_pos", "geom_size", "geom_rgba")
    model = load(STUDIO.format(**USUAL), {a: f"model.{a}" for a in arrays}, camera="front")
    camera = model.renderer((120, 90))
    usual = picture(model, camera)
    for changes in (
        {"geom_size": 0.3, "geom_rgba": "0 0 1"},
        {"floor": 0.4, "body_pos": 0.5, "cam_fovy": 30},
    ):
        edited = load(text := STUDIO.format(**USUAL | changes), {}, camera="front")
        compiled = mujoco.MjModel.from_xml_string(text)
        found = picture(model, camera, **{a: getattr(compiled, a) for a in arrays})
        assert np.abs(found - usual).mean() > 1
        assert np.abs(found - picture(edited, edited.renderer((120, 90)))).max() <= 1
    assert (picture(model, camera) == usual).all()
