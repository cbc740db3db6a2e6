import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simduct import InputError
from simduct.core.sheets import Sheet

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
        "% gap force\n0.0005   1200.25\n0.001 -30\n".replace("% gap", "%gap"),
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
        ("gap,force,Force\n1,2,3\n", "could be"),
        ("gap,force\n", "no rows"),
        ("", "no table"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", ".")]),
)
def test_no_number_is_changed(tmp_path_factory, numbers, style):
    separator, mark = style
    rows = "".join(f"0{mark}5{separator}{repr(n).replace('.', mark)}\n" for n in numbers)
    found = read(tmp_path_factory.getbasetemp(), f"gap{separator}force\n{rows}")
    assert found[1].tolist() == numbers
