"""`body.NAME.friction` sets the friction of the body's contacts in MuJoCo, or is refused."""

import numpy as np
import pytest
from mjcf import after, bare, load
from numpy.testing import assert_allclose

import simduct as sd

SLED = """<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1" {floor}/>
<body name="sled" pos="0 0 .02"><freejoint/><geom name="knob" size=".01" pos="0 0 .03" {knob}/>
<geom name="sole" type="box" size=".1 .1 .02" {sole}/></body></worldbody>
<contact>{pair}</contact></mujoco>"""
PUSH = np.array([2.0, 0, 0, 0, 0, 0])
SLED_FRICTION, FLOOR_FRICTION = "body.sled.friction", "body.world.friction"
GHOST = 'contype="0" conaffinity="0"'


def sled(floor="", knob="", sole="", pair=""):
    return SLED.format(floor=floor, knob=knob, sole=sole, pair=pair)


def mu(value, more=""):
    return f'friction="{value}" {more}'


def pair(friction, more=""):
    return f'<pair geom1="floor" geom2="sole" friction="{friction}" {more}/>'


def slide(text, frictions):
    names = {f"mu{number}": address for number, address in enumerate(frictions)}
    model = load(text, names | {"v": "data.qvel", "q": "data.qpos"})
    chosen = {name: frictions[at] for name, at in names.items() if frictions[at] is not None}
    return after(model, 0.4, v=PUSH, **chosen)["q"]


FIRST = 'priority="1"'
CASES = {
    "the greater counts": (sled(mu(0.1)), {SLED_FRICTION: 0.3}, sled(mu(0.1), mu(0.3), mu(0.3))),
    "on the floor": (sled(), {FLOOR_FRICTION: 1.4}, sled(mu(1.4))),
    "both are lowered": (
        sled(),
        {SLED_FRICTION: 0.2, FLOOR_FRICTION: 0.3},
        sled(mu(0.3), mu(0.2), mu(0.2)),
    ),
    "its priority is higher": (sled(sole=FIRST), {SLED_FRICTION: 0.2}, sled(sole=mu(0.2, FIRST))),
    "that of the first geom": (
        sled(mu(0.1), mu(0.6), mu(0.8)),
        {SLED_FRICTION: 0.6},
        sled(mu(0.1), mu(0.6), mu(0.6)),
    ),
    "in a pair": (sled(pair=pair("1 1")), {SLED_FRICTION: 0.2}, sled(pair=pair(".2 .2"))),
    "that of the geom, in a pair": (
        sled(pair=pair(".4 .4")),
        {SLED_FRICTION: 1.0},
        sled(pair=pair("1 1")),
    ),
    "only in a pair": (
        sled(GHOST, GHOST, GHOST, pair("1 1")),
        {FLOOR_FRICTION: 0.2},
        sled(GHOST, GHOST, GHOST, pair(".2 .2")),
    ),
    "both sides of a pair": (
        sled(pair=pair("1 1")),
        {SLED_FRICTION: 0.4, FLOOR_FRICTION: 0.2},
        sled(pair=pair(".4 .4")),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_friction_acts_as_the_same_change_in_the_file(case):
    text, frictions, edited = CASES[case]
    expected = bare(edited, 0.4, qvel=PUSH)[1].qpos
    assert abs(expected[0] - bare(text, 0.4, qvel=PUSH)[1].qpos[0]) > 0.005
    assert_allclose(slide(text, frictions), expected, atol=1e-9)


def test_a_friction_that_is_not_chosen_leaves_each_geom_its_own():
    text = sled(mu(0.1), mu(0.6), mu(0.8))
    assert (slide(text, {SLED_FRICTION: None}) == bare(text, 0.4, qvel=PUSH)[1].qpos).all()


def test_the_first_geoms_friction_and_the_default_stay_apart_in_an_environment():
    task = sd.Task(
        period=0.4,
        horizon=1,
        actions={"push": sd.Signal("N", -1, 1, shape=(3,))},
        observations={"q": sd.Signal(shape=(7,))},
        start={"v": PUSH},
        rewards=[lambda q: q[0]],
        dtype="float64",
    )
    signals = {"mu": SLED_FRICTION, "push": "body.sled.force", "v": "data.qvel", "q": "data.qpos"}
    env = sd.make(task, load(sled(mu(0.1), mu(0.6), mu(0.8)), signals), compile=False)
    for options, sole in (({}, 0.8), ({"mu": 0.6}, 0.6)):
        env.reset(seed=0, options=options)
        expected = bare(sled(mu(0.1), mu(0.6), mu(sole)), 0.4, qvel=PUSH)[1].qpos
        assert_allclose(env.step(np.zeros(3))[0], expected, atol=1e-9)


SMOOTH = 'condim="1"'


@pytest.mark.parametrize(
    ("text", "address", "message"),
    [
        (sled(sole=FIRST), FLOOR_FRICTION, '"sole" of the body "sled" has a higher priority'),
        (sled(FIRST), SLED_FRICTION, 'Set "body.world.friction" instead'),
        (sled(SMOOTH, SMOOTH, SMOOTH), SLED_FRICTION, 'condim="1"'),
        (sled(knob=GHOST, sole=f"{SMOOTH} {FIRST}"), SLED_FRICTION, 'condim="1"'),
        (sled(knob=GHOST, pair=pair("1 1", SMOOTH)), SLED_FRICTION, 'condim="1"'),
        (sled(pair=pair("1 .2")), SLED_FRICTION, "model.pair_friction"),
    ],
    ids=lambda each: "" if each.startswith("<") else each,
)
def test_a_friction_that_the_file_overrides_is_refused(text, address, message):
    with pytest.raises(sd.InputError, match=message):
        load(text, {"mu": address})
    assert f"{address.split('.')[1]}_friction" not in load(text).interface.parameters


def test_a_friction_below_that_of_the_ground_is_refused_though_the_robot_can_touch_itself():
    mast = """<body><joint/><geom size=".01" pos="0 0 .1"/>
    <body><joint/><geom size=".01" pos="0 0 .2" friction=".1"/></body></body></body>"""
    with pytest.raises(sd.InputError, match=r'0\.5 would count in no contact.*"floor".* has 1\.'):
        make(sled().replace("</body>", mast), mu=0.5)


def make(text, **start):
    task = sd.Task(
        period=0.01,
        horizon=1,
        actions={"push": sd.Signal("N", -1, 1, shape=(3,))},
        observations={"mu": sd.Signal("")},
        start=start,
        rewards=[lambda mu: mu],
    )
    signals = {"mu": SLED_FRICTION, "push": "body.sled.force"}
    signals |= {} if FIRST in text else {"ground": FLOOR_FRICTION}
    return sd.make(task, load(text, signals), compile=False)


@pytest.mark.parametrize(
    "start",
    [sd.Uniform(0.3, 1.2), sd.Normal(0.8, 0.2), sd.Choice([1, 0.4]), sd.Uniform(30, 90, "percent")],
)
def test_a_range_that_reaches_below_the_ground_is_refused_at_make_and_the_remedies_work(start):
    with pytest.raises(sd.InputError, match="would count in no contact"):
        make(sled(mu(0.5)), mu=start)
    make(sled(mu(0.5)), mu=start, ground=0.1).reset(seed=0)
    make(sled(mu(0.5), FIRST, FIRST), mu=start).reset(seed=0)


def test_no_draw_stops_an_environment_that_was_made_but_an_option_is_checked():
    env = make(sled(mu(0.5)), mu=lambda: 0.3)
    assert env.reset(seed=0)[0] == pytest.approx(0.3)
    with pytest.raises(sd.InputError, match=r"0\.4 would count in no contact"):
        env.reset(options={"mu": 0.4})
    assert env.reset(options={"mu": 0.4, "ground": 0.1})[0] == pytest.approx(0.4)
