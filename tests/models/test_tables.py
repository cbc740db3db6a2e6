import itertools
import math
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import ROOT, slider_task
from scipy.integrate import quad

import simduct as sd

AXES = {"gap": "m", "current": "A"}
SOLENOID = ROOT / "examples/solenoid"


def table(folder, function, gaps=(1, 2, 4, 5), currents=(0, 1, 3), **options):
    rows = [f"{g},{i},{function(g / 1000, i)!r}" for g, i in itertools.product(gaps, currents)]
    np.random.default_rng(0).shuffle(rows)
    (folder / "t.csv").write_text("\n".join(["Gap [mm],Current [A],Flux [Wb]", *rows]))
    return sd.read_table(folder / "t.csv", "flux", "Wb", over=AXES, **options)


def smooth(gap, current):
    return math.tanh(current) / (1 + 300 * gap)


def test_values_and_slopes_follow_a_closed_form(tmp_path):
    grid = np.linspace(1, 5, 17).tolist(), np.linspace(0, 2, 21).tolist()
    flux, by_gap, by_current = (
        table(tmp_path, smooth, *grid, derivative=axis) for axis in (None, *AXES)
    )
    for gap, current in np.random.default_rng(0).uniform([1e-3, 0], [5e-3, 2], (100, 2)):
        spread = 1 + 300 * gap
        assert flux(gap, current) == pytest.approx(smooth(gap, current), abs=1e-4)
        assert by_gap(gap, current) == pytest.approx(-300 * smooth(gap, current) / spread, abs=1)
        assert by_current(gap, current) == pytest.approx(math.cosh(current) ** -2 / spread, 0.01)


@given(st.lists(st.floats(0.001, 100), min_size=2, max_size=8))
def test_a_rising_curve_rises_everywhere(tmp_path_factory, rises):
    values, folder = np.cumsum(rises).tolist(), tmp_path_factory.getbasetemp()
    slope = table(folder, lambda _, i: values[i], (1, 2), range(len(values)), derivative="current")
    assert min(slope(1e-3, i) for i in np.linspace(0, len(values) - 1, 200)) > 0


def test_beyond_the_grid(tmp_path):
    def plane(gap, current):
        return 1000 * gap + 2 * current

    assert table(tmp_path, plane, beyond="extend")(0.01, -1) == pytest.approx(8)
    assert table(tmp_path, plane, beyond="hold")(0.01, -1) == pytest.approx(5)
    assert table(tmp_path, plane, beyond="hold", derivative="gap")(0.01, 1) == pytest.approx(0)
    assert table(tmp_path, plane)(0.005, 3.2) == pytest.approx(11.4)
    with pytest.raises(ValueError, match='"current" of 0 to 3 A'):
        table(tmp_path, plane)(0.005, 3.4)


def test_a_family_of_curves_is_the_same_table(tmp_path):
    (tmp_path / "f.csv").write_text(
        "\"Gap [mm]\",\"Force_z [mNewton] - I='500mA' n='3'\","
        "\"Force_z [mNewton] - I='2A' n='3'\"\n"
        "1,1000,4000\n2,500,2000\n"
    )
    force = sd.read_table(tmp_path / "f.csv", "Force_z", "N", over={"Gap": "mm", "I": "A"})
    assert [force(1, 0.5), force(2, 2), force(1.5, 1)] == pytest.approx([1, 2, 1.5])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,0,1\n1,1,2\n2,0,3\n", "no .flux. at gap = 2 m, current = 1 A"),
        ("1,0,1\n1,1,2\n2,0,3\n2,1,\n", "lacks 1 of 4"),
        ("1,0,1\n1,1,2\n2,0,3\n2,1,4\n2,1,5\n", "several values"),
        ("1,0,1\n1,1,2\n2,0,nan\n2,1,inf\n3,0,3\n3,1,4\n", "at gap = 2 m, current = 0 A"),
        ("1,0,1\n1,1,2\n,0,2\n,1,3\n3,0,3\n3,1,4\n", 'line 4, has .* no "gap"'),
        ("1,0,1\n1,1,2\n", 'two or more values of "gap"'),
    ],
)
def test_a_broken_grid_is_named(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"gap,current,flux\n{rows}")
    with pytest.raises(sd.InputError, match=message):
        sd.read_table(tmp_path / "t.csv", "flux", "Wb", over=AXES)


def test_two_families_are_not_merged(tmp_path):
    (tmp_path / "f.csv").write_text(
        "Gap,Flux(A) [Wb] - I='1A',Flux(A) [Wb] - I='2A',Flux(B) [Wb] - I='3A'\n1,1,2,9\n2,3,4,9\n"
    )
    axes = {"Gap": "mm", "I": "A"}
    assert sd.read_table(tmp_path / "f.csv", "Flux(A)", "Wb", over=axes)(2, 2) == pytest.approx(4)
    with pytest.raises(sd.InputError, match=r"could be .Flux\(A\).* and .Flux\(B\)"):
        sd.read_table(tmp_path / "f.csv", "Flux", "Wb", over=axes)


@pytest.mark.parametrize(("unit", "axis"), [("bogus", "m"), ("Wb", "bogus")])
def test_an_unknown_unit_is_refused_though_the_file_has_none(tmp_path, unit, axis):
    (tmp_path / "t.csv").write_text("gap,flux\n1,1\n2,3\n")
    with pytest.raises(sd.InputError, match='unknown unit "bogus"'):
        sd.read_table(tmp_path / "t.csv", "flux", unit, over={"gap": axis})


@pytest.mark.slow
def test_compiled_equations_call_it_and_fault_far_beyond_it(tmp_path):
    flux = table(tmp_path, smooth)
    model = sd.Equations(
        lambda speed: flux(0.003, speed), states={"position": "m"}, inputs={"speed": "m/s"}
    )
    envs = sd.make_vec(slider_task(), model, 2, incidents=False)
    envs.reset(seed=0)
    observations, *_, infos = envs.step([[0.7], [-1]])
    assert observations[0, 0] == pytest.approx(0.5 * flux(0.003, 1.4))
    assert infos["fault"].tolist() == [None, "error"]


def test_the_solenoids_table_is_what_its_field_gives():
    rows = np.loadtxt(SOLENOID / "solenoid.csv", delimiter=",", skiprows=1)
    ((*_, linkage, force),) = runpy.run_path(SOLENOID / "field.py")["sweep"](1, [0.25])
    assert rows[(rows[:, :2] == [1, 0.25]).all(axis=1), 2:][0] == pytest.approx(
        [linkage, force], 1e-5
    )
    # A magnetic circuit: the working gap in series with the gap around the plunger.
    area, mu = math.pi * 5e-3**2, 4e-7 * math.pi
    flux = 600 * 0.25 * mu / (1e-3 / area + 0.5e-3 / (2 * math.pi * 5.25e-3 * 6e-3))
    assert force == pytest.approx(flux**2 / (2 * mu * area), 0.15)


def test_the_solenoids_force_and_flux_conserve_energy():
    example = runpy.run_path(SOLENOID / "solenoid.py")
    for gap, current in [(1.8e-3, 2.9), (3.3e-3, 1.1), (5.5e-3, 2.1)]:
        from_flux = -quad(lambda i, gap=gap: example["coupling"](gap, i), 0, current, epsrel=1e-4)[
            0
        ]
        assert example["force"](gap, current) == pytest.approx(from_flux, 0.04)


@pytest.mark.parametrize(("axis", "state"), [("m", "mm"), ("K", "degC")])
def test_a_signal_in_another_unit_than_the_axis_is_refused(tmp_path, axis, state):
    (file := tmp_path / "table.csv").write_text(f"x [{state}],y\n0,0\n10,20\n")

    def rate(unit):
        table = sd.read_table(file, "y", "", over={"x": unit}, beyond="hold")
        simulator = sd.Equations(lambda x: table(x), states={"x": state}, method="euler").open(1)
        return simulator.reset({"x": 2.0}, 0) and simulator.advance({})["x"] - 2

    with pytest.raises(sd.InputError, match=f'Read the table with over={{"x": "{state}"}}'):
        rate(axis)
    assert rate(state) == pytest.approx(4)
