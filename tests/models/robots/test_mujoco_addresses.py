"""Inputs, states and outputs of a MuJoCo model are those of MuJoCo alone, or are refused."""

import copy

import mujoco
import numpy as np
import pytest
from mjcf import after, bare, load
from numpy.testing import assert_allclose, assert_array_equal

import simduct as sd
from simduct.models.robots.mujoco.arrays import INPUTS, data_refusal

CARTS = """<mujoco><option gravity="0 0 0" {option}>{flag}</option><worldbody>
<body name="a"><joint name="a" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/></body>
<body name="b" pos="0 1 0"><joint name="b" type="slide" axis="1 0 0" {joint}/>
  <geom size=".1" mass="1"/></body>
<body name="head" pos="0 2 0"><joint name="neck" type="ball"/><geom size=".1" mass="1"/></body>
<body name="ball" pos="0 3 0"><freejoint/><geom name="ball" size=".1" mass="1"/></body>
<body name="post" pos="0 4 0"><geom name="post" size=".1"/></body>
</worldbody><actuator>{actuators}</actuator>{tail}</mujoco>"""
PUSH = '<motor name="push" joint="b"/>'
ACTUATORS = {  # With the controls that each takes.
    "pid": ('<pid name="pid" joint="a" kp="9" kv="1" ki="2" input="pos vel ff"/>', [0.3, -0.2, 1]),
    "passive": (
        '<dcmotor name="passive" joint="a" motorconst="1" resistance="1" input="none"/>',
        [],
    ),
    "aim": ('<orientation name="aim" joint="neck" kp=".1" input="quat"/>', [0.8, 0, 0.6, 0]),
    "lag": ('<general name="lag" joint="a" dyntype="filter" dynprm=".1"/>', [0.7]),
    "push": (PUSH, [1.0]),
}


def carts(actuators=PUSH, option="", flag="", joint="", tail=""):
    return CARTS.format(actuators=actuators, option=option, flag=flag, joint=joint, tail=tail)


@pytest.mark.parametrize("seed", range(6))
def test_each_actuator_gets_its_own_controls_in_any_order(seed):
    names = np.random.default_rng(seed).permutation(list(ACTUATORS)).tolist()
    text = carts("".join(ACTUATORS[name][0] for name in names))
    controls = {name: np.squeeze(ACTUATORS[name][1]) for name in names if name != "passive"}
    signals = {name: f"actuator.{name}" for name in sorted(controls)}
    model = load(text, signals | {"q": "data.qpos", "act": "data.act"})
    _, expected = bare(text, 0.2, ctrl=np.hstack(list(controls.values())))
    outputs = after(model, 0.2, **controls)
    assert_array_equal(outputs["q"], expected.qpos)
    assert_array_equal(outputs["act"], expected.act)


def test_one_of_several_controls_has_an_address_and_the_others_keep_their_defaults():
    text = carts("".join(each for each, _ in ACTUATORS.values()))
    interface = load(text).interface
    assert "passive" not in interface.inputs
    assert interface.defaults["aim"].tolist() == [1, 0, 0, 0]
    model = load(text, {"v": "actuator.pid.vel", "act": "data.act", "q": "data.qpos"})
    _, expected = bare(text, 0.2, ctrl=[0, 0.5, 0, 1, 0, 0, 0, 0, 0], act=[0, 2])
    assert_array_equal(after(model, 0.2, v=0.5, act=np.array([0, 2.0]))["q"], expected.qpos)


def test_names_that_look_like_numbers_or_parts_mean_their_own_actuator():
    text = carts('<motor name="1" joint="b"/><motor joint="a"/><motor name="b.mass" joint="b"/>')
    model = load(text, {"one": "actuator.1", "m": "actuator.b.mass", "v": "joint.b.velocity"})
    assert after(model, 1, one=3.0, m=-1.0)["v"] == pytest.approx(2)


def test_a_name_that_two_inputs_would_share_goes_to_neither():
    model = load(carts('<motor name="b_force" joint="b" gear="5"/>'))
    assert "b_force" not in model.interface.inputs
    assert after(model, 1, actuator_b_force=1.0, joint_b_force=2.0)["b_velocity"] == pytest.approx(
        7
    )


OFF = carts(PUSH + '<motor name="off" joint="a" group="2"/>', 'actuatorgroupdisable="2"')


@pytest.mark.parametrize(
    ("text", "address", "message"),
    [
        (carts(ACTUATORS["passive"][0]), "actuator.passive", "has no control"),
        (OFF, "actuator.off", "actuatorgroupdisable"),
        (OFF, "data.ctrl", "actuatorgroupdisable"),
        (carts(flag='<flag actuation="disable"/>'), "actuator.push", 'actuation="disable"'),
        (carts(flag='<flag actuation="disable"/>'), "data.ctrl", 'actuation="disable"'),
        (carts(), "body.post.force", "fixed to the world"),
        (carts(tail='<sensor><user name="u" dim="1"/></sensor>'), "sensor.u", "nothing computes"),
        (carts(), "data.qDeriv", "does not fill"),
        (carts(), "data.energy", "e_potential"),
        (carts(tail='<size nuserdata="2"/>'), "data.userdata", "does not fill"),
    ],
    ids=lambda each: "" if each.startswith("<") else each,
)
def test_an_address_that_would_do_nothing_is_refused(text, address, message):
    with pytest.raises(sd.InputError, match=f'"x" cannot be "{address}".*{message}'):
        load(text, {"x": address})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("actuator.push", "data.ctrl"),
        ("actuator.pid", "actuator.pid.ff"),
        (["actuator.pid.pos", "actuator.push"], "data.ctrl"),
        ("joint.neck.force", "data.qfrc_applied"),
        ("body.ball.force", "data.xfrc_applied"),
        ("joint.b.damping", "model.dof_damping"),
        ("body.b.mass", "model.body_mass"),
        ("body.b.mass", "model.body_inertia"),
        ("body.b.friction", "model.geom_friction"),
        ("body.ball.friction", "model.pair_friction"),
    ],
    ids=str,
)
def test_inputs_and_parameters_that_overlap_are_refused(one, other):
    text = carts(
        ACTUATORS["pid"][0] + PUSH, tail='<contact><pair geom1="ball" geom2="post"/></contact>'
    )
    for signals in ({"x": one, "y": other}, {"y": other, "x": one}):
        with pytest.raises(sd.InputError, match="would both set"):
            load(text, signals)


def test_forces_at_different_addresses_add_up():
    signals = {"u": "actuator.push", "f": "joint.b.force", "g": "body.b.force"}
    model = load(carts(), signals | {"v": "joint.b.velocity"})
    assert after(model, 1, u=1.0, f=2.0, g=np.array([4.0, 0, 0]))["v"] == pytest.approx(7)


@pytest.mark.parametrize(
    ("part", "whole", "value"),
    [
        ("joint.b.position", "data.qpos", 0.5),
        ("joint.b.velocity", "data.qvel", 0.5),
        ("body.ball.position", "data.qpos", np.array([1.0, 2, 3])),
        ("body.ball.spin", "data.qvel", np.array([1.0, 2, 3])),
    ],
    ids=str,
)
def test_states_that_overlap_can_both_be_read_but_not_start_apart(part, whole, value):
    model = load(carts(), {"part": part, "whole": whole})
    simulator = model.open(0.01)
    usual, started = simulator.reset({}, 0), simulator.reset({"part": value}, 0)
    assert_allclose(simulator.reset({"whole": started["whole"]}, 0)["part"], value)
    sd.check_model(model, 0.01, steps=2)
    with pytest.raises(sd.InputError, match="both given a start"):
        simulator.reset({"part": value, "whole": usual["whole"]}, 0)


def test_a_mocap_body_is_placed_by_an_input_or_by_a_parameter_but_not_by_both():
    text = carts().replace('name="post" pos', 'name="post" mocap="true" pos')
    seen, rows, hand = (
        {"x": "body.post.position"},
        {"rows": "model.body_pos"},
        {"hand": "data.mocap_pos"},
    )
    moved = mujoco.MjModel.from_xml_string(text.replace('"0 4 0"', '"1 5 0"')).body_pos
    assert_array_equal(after(load(text, seen | rows), 0.01, rows=moved)["x"], [1, 5, 0])
    assert_array_equal(after(load(text, seen | hand), 0.01, hand=moved[-1:])["x"], [1, 5, 0])
    with pytest.raises(sd.InputError, match="row of a mocap body"):
        after(load(text, rows | hand), 0.01, rows=moved)


def test_sensors_and_velocities_are_read_though_the_file_disables_sensors():
    text = carts(flag='<flag sensor="disable"/>', tail='<sensor><jointvel joint="b"/></sensor>')
    for address in ("body.b.velocity", "sensor.0", "data.sensordata"):
        seen = after(load(text, {"u": "actuator.push", "v": address}), 1, u=1.0)["v"]
        assert np.ravel(seen)[0] == pytest.approx(1, rel=0.003)


BUSY = """<mujoco><option integrator="{}" density="9"/><worldbody><geom type="plane" size="0 0 1"/>
<site name="hook" pos="0 0 2"/><body mocap="true" pos="2 0 1"><geom size=".1"/></body>
<body name="trunk" pos="0 0 .095" gravcomp=".1"><freejoint/><geom size=".1" adhesion="1"/>
  <camera pos="1 0 0"/><light/>
  <body pos=".2 0 .1"><joint name="j" axis="0 1 0" stiffness="1" damping=".1"/>
  <geom size=".05" pos=".1 0 0"/><site name="tip" pos=".1 0 0"/></body></body></worldbody>
<tendon><spatial stiffness="1"><site site="hook"/><site site="tip"/></spatial></tendon>
<actuator><general joint="j" dyntype="filter" dynprm=".1" nsample="3" delay=".004"/></actuator>
<sensor><jointpos joint="j"/></sensor></mujoco>"""


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
def test_every_array_of_the_data_is_filled_as_by_mujoco_and_reading_changes_nothing(integrator):
    text = BUSY.format(integrator)
    model, data = bare(text, 0.02, ctrl=1)
    mujoco.mj_subtreeVel(model, data)
    mujoco.mj_rnePostConstraint(model, data)
    mujoco.mj_forward(model, end := copy.copy(data))
    mujoco.mj_inverse(model, end)
    arrays = {name: getattr(data, name) for name in dir(data) if not name.startswith("_")}
    arrays = {
        n: a for n, a in arrays.items() if isinstance(a, np.ndarray) and a.dtype == float and a.size
    }
    arrays["qfrc_inverse"] = end.qfrc_inverse
    offered = {n: f"data.{n}" for n in arrays if not data_refusal(n) and n not in INPUTS}
    assert {"subtree_angmom", "cfrc_ext", "qfrc_inverse", "xpos", "qfrc_fluid"} <= offered.keys()
    everything = load(text, offered | {"u": "data.ctrl", "v": "body.trunk.velocity"})
    simulator = everything.open(0.01)
    simulator.reset({"u": np.ones(1)}, 0)
    *_, outputs = (simulator.advance({"u": np.ones(1)}) for _ in range(2))
    for name in offered:
        assert arrays[name].any(), name
        assert_allclose(outputs[name], arrays[name], atol=1e-9, err_msg=name)
    assert_array_equal(outputs["qpos"], data.qpos)


def test_arrays_that_are_computed_on_demand_are_there_at_a_reset():
    signals = {"v": "joint.b.velocity", "w": "data.subtree_linvel", "f": "data.cfrc_ext"}
    simulator = load(carts(), signals | {"push": "body.b.force"}).open(0.01)
    outputs = simulator.reset({"v": 2.0, "push": np.array([3.0, 0, 0])}, 0)
    assert_allclose(outputs["w"][2], [2, 0, 0])
    assert_allclose(outputs["f"][2, 3:], [3, 0, 0])


def acting(low, high, shape=()):
    return sd.Task(
        period=0.01,
        horizon=2,
        actions={"u": sd.Signal(None, low, high, shape=shape, scaled=False)},
        observations={"v": "m/s"},
        rewards=[lambda v: v],
    )


def motor(attributes, kind="motor"):
    return f'<{kind} name="push" joint="b" {attributes}/>'


LIMITS = {
    "ctrlrange": (carts(motor('ctrlrange="-1 2"')), -1, 2),
    "forcerange": (carts(motor('ctrlrange="-1 2" forcerange="-9 1.5"')), -1, 1.5),
    "gain": (carts(motor('gainprm="-2" forcerange="-1 4"', "general")), -2, 0.5),
    "joint": (carts(motor('gear="10"'), joint='actuatorfrcrange="-5 20"'), -0.5, 2),
    "servo": (carts(motor('ctrlrange="-3 3" forcerange="-1 1"', "position")), -3, 3),
    "muscle": (carts(motor('lengthrange="-1 1"', "muscle")), 0, 1),
}


@pytest.mark.parametrize("case", LIMITS)
def test_an_action_that_mujoco_would_clamp_is_refused_with_the_range(case):
    text, low, high = LIMITS[case]
    for address, shape in (("actuator.push", ()), (["actuator.push"], (1,)), ("data.ctrl", (1,))):
        model = load(text, {"u": address, "v": "joint.b.velocity"})
        with pytest.raises(sd.InputError, match=f"takes only {low} to {high}"):
            sd.make(acting(low, high + 0.1, shape), model, compile=False)
    sd.make(acting(low, high, shape), model, compile=False).close()
    last, beyond = (bare(text, 0.1, ctrl=value)[1].qvel[1] for value in (high, high + 0.1))
    assert beyond == pytest.approx(last)


def test_an_action_without_limits_is_refused_if_the_actuator_has_some():
    model = load(LIMITS["ctrlrange"][0], {"u": "actuator.push", "v": "joint.b.velocity"})
    with pytest.raises(sd.InputError, match="takes only -1 to 2"):
        sd.make(acting(-np.inf, np.inf), model, compile=False)


def test_a_range_that_mujoco_does_not_apply_limits_no_action():
    signals = {"u": "actuator.push", "v": "joint.b.velocity"}
    narrow = motor('ctrlrange="-1 1"')
    unclamped = load(carts(narrow, flag='<flag clampctrl="disable"/>'), signals)
    widened = load(carts(narrow), signals | {"range": "model.actuator_ctrlrange"})
    for model, values in ((unclamped, {}), (widened, {"range": np.array([[-5, 5.0]])})):
        assert not model.interface.signals["u"].bounded
        assert after(model, 1, u=3.0, **values)["v"] == pytest.approx(3)
