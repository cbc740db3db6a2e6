import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct import InputError
from simduct.io.tables.headings import is_unit
from simduct.io.tables.sheet import Sheet

CLEAN = "gap [mm],force [N]\n0.5,1200.25\n1,-30\n"


def read(folder, content, encoding="utf-8"):
    (file := folder / "sheet.csv").write_bytes(content.encode(encoding))
    sheet = Sheet(file, ["gap", "force"])
    return [sheet.numbers(sheet.column(n), unit) for n, unit in (("gap", "m"), ("force", "N"))]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        f"Sweep 3, by hand\n\n{CLEAN}\n,\n# the end\n",
        f"{CLEAN[:-6]}gap [mm],force [N]\n1,-30",
        'GAP (mm), Force\n0.5, "1,200.25"\n1, \u221230\n',
        CLEAN.replace("force [N]", "FORCE [NEWTON]"),
        "gap;force\nmm;kN\n0,5;1,20025\n1;-0,03\n",
        "gap;force\n0,5mm;1.200,25\n1mm;-30\n",
        '"Moving1.Gap [mm]","note","Force [mNewton]"\n5E-1,a,1200250\n1,b,-3e4\n',
        "%gap force\n0.0005   1200.25\n0.001 -30\n",
        "# gap force loss\n0.0005 1200.25 7\n0.001 -30 8\n",
        "#\tgap\tforce\tloss\n0.0005\t1200.25\t7\n0.001\t-30\t8\n",
        "#\tgap\tforce\n1\t0.0005\t1200.25\n2\t0.001\t-30\n",
        "% Model: a.mph\n% torque (N m)  gap (mm)  force [N]\n7 0.5 1200.25 \n8\t1\t-30\n",
        "# The gap and force of a coil\ngap force\n[mm] [N]\n0.5 1200.25\n1 -30\n",
        "# gap force\n# mm N\n0.5 1200.25\n1 -30\n",
        "# gap,force\n# mm,N\n0.5,1200.25\n1,-30\n",
        "gap,force\n# by hand, twice\n0.0005,1200.25\n0.001,-30\n",
        "duty,gap,force\n%,mm,N\n5,0.5,1200.25\n6,1,-30\n",
        "duty gap force\n% mm N\n5 0.5 1200.25\n6 1 -30\n",
        "rate,gap,force,ratio\n1/s,mm,N,1\n5,0.5,1200.25,1\n6,1,-30,1\n",
        "gap,force\nmm,N\n0.5,1200.25\ngap,force\nmm,N\n1,-30\n",
        "gap [um];force [kN];day\n500;1,20025;01.03.2025\n1.000;-0,03;02.03.2025\n",
        "gap [um];force [mN];loss\n500;1200250;0,5\n1.000;-30.000;1\n",
        "gap [mm];force [mN];loss;note\n0,500;1200250;1.5;3 turns\n1,000;-30000;2;\n",
        "gap [mm],Force,-force,force\n0.5,7,8,1200.25\n1,7,8,-30\n",
        "gap(mm),force(Plunger)\n0.5,1200.25\n1,-30\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_numbers(tmp_path, content):
    np.testing.assert_allclose(read(tmp_path, content), [[5e-4, 1e-3], [1200.25, -30]])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, CLEAN.replace("mm", "µm"), encoding)[0] == pytest.approx([5e-7, 1e-6])


def test_what_is_missing_is_nan(tmp_path):
    assert np.isnan(read(tmp_path, "gap,force\n1,2\n2,#N/A\n3\n")[1]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gap,forse\n1,2\n", 'Did you mean "forse"'),
        ("gap,force\n1,2\n2,high\n", 'line 3 of "force" is "high"'),
        ("gap;force\n1;1,234\n", "decimals or thousands"),
        ("gap,force\n0,5,1,25\n", "line 2, has 4 cells"),
        ("gap [s],force\n1,2\n", "gap"),
        ("gap,FORCE,Force\n1,2,3\n", "could be"),
        ("gap,force(A),force(B)\n1,2,3\n", "could be"),
        ("gap,-force\n1,2\n", 'Did you mean "-force"'),
        ("gap,-Moving1.force\n1,2\n", 'no column "force"'),
        ("gap (milimeter),force\n1,2\n", 'unknown unit "milimeter"'),
        ("gap force loss\n1 2 3\n2 3\n", "line 3, has 2 cells under 3"),
        ("# gap force\n1 2 3\n", "line 2, has 3 cells under 2"),
        ("gap,force\n1,2-\n", "sign before"),
        ("air gap force\n1 2\n", "line 2, has 2 cells under 3"),
        ("gap;force;a;b\n1;1,234;0,5;0.5\n", "decimals or thousands"),
        ("force,gap\n1,1\n#DIV/0!,2\n", "line 3 .* not a number"),
        ("gap,force\n", "no rows"),
        ("", "no table"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("heading", "name", "unit", "value"),
    [
        ("gap (mm)", "gap (mm)", "m", 2e-3),
        ("gap(mm)", "gap(mm)", "m", 2e-3),
        ("gap [mm]", "gap", None, 2e-3),
        ("T [°C]", "T", None, 275.15),
        ("T (K)", "T", "K", 2),
        ("Load %", "load", "", 0.02),
        ("Flux(Coil)", "Flux(Coil)", "Wb", 2),
        ("Flux(Coil)", "Flux", None, 2),
        ("Flux(A)", "Flux(A)", "Wb", 2),
        ("Flux(A) [mWb]", "Flux", "Wb", 2e-3),
    ],
)
def test_a_headings_unit(tmp_path, heading, name, unit, value):
    (file := tmp_path / "sheet.csv").write_text(f"t,{heading}\n1,2\n", "utf-8")
    sheet = Sheet(file, [name])
    assert sheet.numbers(sheet.column(name), unit) == pytest.approx([value])


def test_a_bracket_that_may_be_a_unit_is_never_passed_over_silently(tmp_path, caplog):
    read(tmp_path, "gap(left),force\n1,2\n")
    assert '"left" is taken for part of the name' in caplog.text
    (file := tmp_path / "sheet.csv").write_text("t,V(in)\n1,2\n")
    sheet = Sheet(file, ["V(in)"])
    with pytest.raises(InputError, match="Give the signal its unit"):
        sheet.numbers(sheet.column("V(in)"), None)


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ("x(milimeter)", "m"),
        ("x(milimeter)", None),
        ("x(Kpa)", "Pa"),
        ("x(F)", "degC"),
        ("x(C)", "K"),
        ("x(1/min)", "rad/s"),
        ("x(kg-cm)", "N*m"),
    ],
)
def test_a_bracket_that_looks_like_a_unit_is_refused(tmp_path, heading, unit):
    (file := tmp_path / "sheet.csv").write_text(f"t,{heading}\n1,2\n")
    for name in ["x", *[heading] * is_unit(heading[2:-1])]:
        sheet = Sheet(file, [name])
        with pytest.raises(InputError, match=r"Add the unit to the heading|cannot be converted"):
            sheet.numbers(sheet.column(name), unit)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", ".")]),
)
def test_no_number_is_changed(tmp_path_factory, numbers, style):
    separator, mark = style
    rows = "".join(f"0{mark}5{separator}{repr(n).replace('.', mark)}\n" for n in numbers)
    found = read(tmp_path_factory.getbasetemp(), f"gap{separator}force\n{rows}")
    assert found[1].tolist() == numbers
