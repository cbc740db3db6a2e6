"""What a URDF leaves in doubt is settled harmlessly, or refused."""

import re

import pytest

import simduct as sd
from simduct.models.robots.description import locate, read_description, read_urdf

ROD = 'ixx="1" iyy=".01" izz=".01"'


def read(folder, inertia, kind="continuous", axis="0 1 0", more="", floating=False):
    (file := folder / "r.urdf").write_text(
        f"""<robot name="r"><link name="base"/><link name="pole"><inertial><mass value="1"/>
        <inertia {inertia}/></inertial></link><joint name="j" type="{kind}"><axis xyz="{axis}"/>
        <parent link="base"/><child link="pole"/><limit/></joint>{more}</robot>"""
    )
    root = read_urdf(file, read_description(file, "robot"), floating=floating)
    return {key: float(value) for key, value in root.find(".//inertia").attrib.items()}


@pytest.mark.parametrize("case", [{}, {"axis": "1 0 0", "floating": True}, {"kind": "planar"}])
def test_an_impossible_inertia_that_matters_is_refused_with_one_that_is_taken(tmp_path, case):
    with pytest.raises(sd.InputError, match='inertia of the link "pole"') as error:
        read(tmp_path, ROD, **case)
    offered = re.search("<inertia (.*)/>", str(error.value))[1]
    assert read(tmp_path, offered, **case)["iyy"] == pytest.approx(0.5)


HEAVY = """<link name="block"><inertial><inertia ixx="9" iyy="9" izz="9"/></inertial></link>
<joint name="weld" type="fixed"><parent link="pole"/><child link="block"/></joint>"""


@pytest.mark.parametrize(
    ("inertia", "case"),
    [
        (ROD, {"axis": "1 0 0"}),
        (ROD, {"kind": "prismatic"}),
        (ROD, {"more": HEAVY}),
        ('ixx="1" iyy=".45" izz=".45"', {"floating": True}),
    ],
)
def test_an_impossible_inertia_is_mended_where_that_changes_little(tmp_path, inertia, case):
    mended = read(tmp_path, inertia, **case)
    assert [mended[key] for key in ("ixx", "iyy", "izz")] == pytest.approx([1, 0.5, 0.5])


ARM, HAND = "package://arm/meshes/base.stl", "package://hand/meshes/base.stl"


def test_a_mesh_of_a_missing_package_is_not_taken_from_another(tmp_path, monkeypatch):
    for folder in ("arm-main", "src/hand"):
        (tmp_path / folder / "meshes").mkdir(parents=True)
        (tmp_path / folder / "meshes/base.stl").touch()
    file, own = tmp_path / "arm-main/urdf/arm.urdf", tmp_path / "arm-main/meshes/base.stl"
    assert locate(file, [ARM]) == {ARM: own}
    with pytest.raises(sd.InputError, match=f"missing: .*{HAND}"):
        locate(file, [ARM, HAND])
    (tmp_path / "arm-main/package.xml").write_text("<package><name>arm</name></package>")
    with pytest.raises(sd.InputError, match=f"missing: {HAND}"):
        locate(file, [HAND])
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "src"))
    assert locate(file, [ARM, HAND]) == {ARM: own, HAND: tmp_path / "src/hand/meshes/base.stl"}
