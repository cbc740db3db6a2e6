"""Release 0.1.0 stored any of pint's units, and each parameter in the unit as it was written."""

import dataclasses
import json

import numpy as np
import pytest

import simduct as sd
from simduct.check.rerun import rerun_task
from simduct.core.units.conversion import parse_unit
from simduct.core.units.earlier import migrated_unit
from simduct.faults.incidents import load_incident
from simduct.kernel import history
from simduct.models.surrogate.dynamics import Dynamics, Network, save_dynamics
from simduct.targets.changes import differences

FURLONG = 660 * 1200 / 3937  # pint counts it in survey feet.


@pytest.mark.parametrize(
    ("stored", "unit", "at_ten"),
    [
        ("Nm", "Nm", 10),
        ("G", "gauss", 10),
        ("G/A", "gauss/ampere", 10),
        ("M", "molar", 10),
        ("furlong/s", "meter/second", 10 * FURLONG),
        ("degRe", "kelvin", 285.65),
        ("octave", "", 10),
        ("no such unit", "no such unit", 10),
        ("9**9**9**9", "9**9**9**9", 10),
    ],
)
def test_a_stored_unit_gets_a_known_one(stored, unit, at_ten):
    found, change = migrated_unit(stored)
    assert (found, change(10)) == (unit, pytest.approx(at_ten))


@pytest.mark.parametrize(
    ("then", "now", "same"),
    [
        ("G", "gauss", True),
        ("G", "mT", False),
        ("furlong", "m", False),
        ("stere", "m^3", True),
        (None, "m", True),
        (None, "cm", False),
    ],
)
def test_a_run_keeps_its_signals_if_their_numbers_mean_the_same(then, now, same):
    old, new = ({"observations": [{"name": "x", "unit": unit}]} for unit in (then, now))
    assert (differences(old, new) == "") == same


def random_network(random, features, results):
    shapes = (features,), (features,), (results, features + 1), (3, features + 1), (results, 3)
    return Network(*(0.3 * random.normal(size=shape) for shape in shapes))


def rollout(model, start, push):
    simulator = model.open(1)
    first = simulator.reset({**model.interface.defaults, **start}, 0)
    return [first, *(simulator.advance({"push": push}) for _ in range(4))]


def test_a_surrogate_in_unknown_units_moves_as_it_did(tmp_path):
    """The same weights without units show what the stored numbers did."""
    random = np.random.default_rng(0)
    step, start = random_network(random, 9, 3), random_network(random, 4, 1)
    models = []
    for x, warm, push, load in (("",) * 4, ("furlong", "degRe", "G", "stone")):
        dynamics = Dynamics(
            period=1,
            outputs={"x": sd.Signal(x, shape=(2,)), "warm": sd.Signal(warm)},
            inputs={"push": sd.Signal(push)},
            parameters={"load": sd.Signal(load)},
            states={"x": [1.0, 2.0]},
            defaults={"push": 0.5, "load": 3.0},
            region={"x": ([0.0, 1.0], [2.0, 3.0])},
            memory=1,
            step=step,
            start=start,
        )
        (folder := tmp_path / f"in-{x}").mkdir()
        save_dynamics(folder, dynamics)
        models.append(sd.Surrogate(folder))
    for plain, now in zip(*(rollout(model, {}, 2.0) for model in models), strict=True):
        assert now["x"] == pytest.approx(np.multiply(plain["x"], FURLONG))
        assert now["warm"] == pytest.approx(273.15 + 1.25 * plain["warm"])
    assert models[1].interface.region["x"][1] == pytest.approx([2 * FURLONG, 3 * FURLONG])
    assert models[1].interface.signals["push"].unit == "gauss"


def coil(per_henry, **more):
    return sd.Equations(
        lambda i, u, inductance: (u - i) * per_henry / inductance,
        states={"i": "A"},
        inputs={"u": "V"},
        parameters={"inductance": "50000 mH"},
        **more,
    )


IN_MILLIHENRIES, IN_HENRIES = coil(1000, units={"inductance": "mH"}), coil(1)
TASK = sd.Task(
    period=0.005,
    horizon=5000,
    actions={"u": sd.Signal("V", -1, 1)},
    observations={"i": sd.Signal("A", sane=0.4)},
    rewards=[lambda i: i],
)


def test_a_residual_follows_its_equations_to_another_unit(tmp_path):
    random, given = np.random.default_rng(1), {"i": 0.1, "u": 1.0, "inductance": 4000.0}
    simulator = IN_MILLIHENRIES.open(1)
    simulator.reset(given, 0)
    dynamics = Dynamics(
        period=1,
        outputs={"i": sd.Signal("A")},
        inputs={"u": sd.Signal("V")},
        parameters={"inductance": sd.Signal("mH")},
        states={"i": 0.0},
        defaults={"u": 1.0},
        region={},
        memory=0,
        step=dataclasses.replace(random_network(random, 3, 1), gain=np.array([1, 1, 1e-5])),
        start=random_network(random, 3, 0),
        base="equations",
        probes=((given, {"i": simulator.advance({})["i"]}),),
    )
    save_dynamics(tmp_path, dynamics)
    currents = []
    for base in (IN_MILLIHENRIES, IN_HENRIES):
        model = sd.Surrogate(tmp_path, base=base)
        (simulator := model.open(1)).reset(model.interface.defaults, 0)
        currents.append(simulator.advance({"u": 1.0})["i"])
    assert currents[0] == pytest.approx(currents[1])


@pytest.mark.parametrize("states_its_units", [True, False])
@pytest.mark.parametrize("depth", [64, 1024])
def test_an_incident_follows_a_parameter_to_another_unit(
    tmp_path, monkeypatch, states_its_units, depth
):
    """A short record of actions begins at a snapshot, and a long one at the reset."""
    monkeypatch.setattr(history, "_DEEPEST", depth)
    env = sd.make(TASK, IN_MILLIHENRIES, compile=False, incidents=tmp_path)
    env.reset(seed=0, options={"inductance": "2 H"})
    while "fault" not in env.step([1])[4]:
        pass
    (file,) = tmp_path.glob("*.json")
    stored = json.loads(file.read_text())
    assert (stored["snapshot"] is not None) == (depth == 64)
    if not states_its_units:
        del stored["units"]
    file.write_text(json.dumps(stored))
    incident = load_incident(file)
    fault = rerun_task(TASK, IN_HENRIES, incident, compiled=False).fault
    assert (fault.kind, fault.step) == ("diverged", incident.step)


def test_running_episodes_are_not_restored_into_another_unit():
    then, now = (sd.make_vec(TASK, m, 2, compile=False) for m in (IN_MILLIHENRIES, IN_HENRIES))
    then.reset(seed=0), now.reset(seed=0)
    assert not now.restore(then.snapshot())
    assert now.restore(now.snapshot())


@pytest.mark.parametrize(
    ("unit", "in_si"),
    [("Mt", 1e9), ("Gt", 1e12), ("PJ", 1e15), ("dbar", 1e4), ("g0", 9.80665), ("GiB", 2**33)],
)
def test_unambiguous_units_of_pint_are_still_known(unit, in_si):
    assert parse_unit("It", unit).scale == pytest.approx(in_si)
