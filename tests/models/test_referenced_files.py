"""A model's fingerprint follows the content of each file that its own file refers to."""

import shutil
import struct
import sys
import zipfile

import needs
import pytest
import safetensors.numpy
from plants import ROOT

import simduct as sd
from simduct.io.fingerprint import fingerprint, incomparable_parts

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 {}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
INERTIA = 'ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"'
URDF = f"""<robot name="r"><link name="base"/><link name="arm"><inertial><mass value="1"/>
  <inertia {INERTIA}/></inertial><collision><geometry><mesh filename="part.obj"/></geometry>
  </collision></link><joint name="j" type="continuous"><parent link="base"/><child link="arm"/>
  </joint></robot>"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def assert_counts(tmp_path):
    def check(make, files, name, content):
        """Assert that `content(k)` in the file `name` counts, and that its folder does not."""
        found = []
        for folder, version in (("plain", 1), ("R&D 1", 1), ("R&D 1", 2)):
            write(tmp_path / folder, files | {name: content(version)})
            found.append(fingerprint(make(tmp_path / folder)))
        assert found[0] == found[1] != found[2]

    return check


def design(body, head=""):
    text = f"{head}\nmodule m(input clk, output y); reg [7:0] r [0:0]; reg [159:0] n;\n"
    return {"m.v": f"{text}{body}\nendmodule"}


def verilog(folder):
    return sd.Verilog(folder / "m.v")


@needs.icarus
def test_an_include_of_a_verilog_include(assert_counts):
    files = design('`include "a.vh"') | {"a.vh": '`include "inner/b.vh"\n'}
    assert_counts(verilog, files, "inner/b.vh", "localparam K = {};\n".format)


ROM = """module rom #(parameter [159:0] F = "other.hex") (); reg [7:0] r [0:0];
  initial $readmemh(F, r); endmodule"""


@needs.icarus
@pytest.mark.parametrize(
    ("files", "name"),
    [
        (design('initial $readmemb("größe [1]", r);'), "größe [1]"),
        (design('rom #(.F("t.hex")) u();', ROM), "t.hex"),
        (design('initial $readmemh({`DIR, "/t.hex"}, r);', '`define DIR "d"'), "d/t.hex"),
        (design('initial n = $fopen("t.txt", "r");'), "t.txt"),
        (design('initial begin $sformat(n, "t%0d.hex", 3); $readmemh(n, r); end'), "t3.hex"),
    ],
    ids=["literal", "parameter", "macro", "fopen", "format"],
)
def test_the_data_of_a_verilog_design(assert_counts, files, name):
    assert_counts(verilog, files, name, "{:b}\n".format)


@needs.icarus
def test_what_a_verilog_design_writes_does_not_count(tmp_path):
    body = """initial begin n = "t.hex"; $readmemh(n, r); $writememh("out.hex", r);
      $dumpfile("out.vcd"); n = $fopen("out.log"); n = $fopen("out.txt", "w"); end"""
    write(tmp_path, design(body) | {"t.hex": "1"})
    before = fingerprint(verilog(tmp_path))
    write(tmp_path, dict.fromkeys(["out.hex", "out.vcd", "out.log", "out.txt"], "2"))
    assert fingerprint(verilog(tmp_path)) == before


@needs.icarus
def test_the_released_fingerprint_of_a_design_with_an_include_is_incomparable(tmp_path):
    write(tmp_path, design('`include "a.vh"') | {"a.vh": "\n"})
    now = {"model": fingerprint(verilog(tmp_path))}
    assert incomparable_parts({"model": "0123456789abcdef"}, now) == ["model"]


@needs.ngspice
@pytest.mark.parametrize(
    ("line", "content"),
    [
        (".include part.txt", "R2 out 0 {}k\n"),
        (".lib part.txt slow", ".lib slow\nR2 out 0 {}k\n.endl\n"),
        (
            'A1 %v([out]) s\n.model s filesource(file="part.txt" amploffset=[0] amplscale=[1])',
            "0 0\n1 {}\n",
        ),
    ],
    ids=["include", "lib", "data"],
)
def test_a_file_of_a_circuit(assert_counts, line, content):
    def make(folder):
        return sd.Spice(folder / "c.cir", inputs={"u": "V1"}, outputs={"y": "v(out)"})

    files = {"c.cir": f"A divider\nV1 in 0 1\nR1 in out 1k\n{line}\n.end\n"}
    assert_counts(make, files, "part.txt", content.format)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part.xml", '<mujoco><option gravity="0 0 -{}"/></mujoco>'.format),
        ("part.obj", TETRAHEDRON.format),
        ("ground.bin", lambda k: struct.pack("<2i4f", 2, 2, 0, k, 3, 3)),
    ],
)
def test_a_file_of_an_mjcf_model(assert_counts, name, content):
    text = """<mujoco><include file="part.xml"/><asset><mesh name="p" file="part.obj"/>
      <hfield name="g" file="ground.bin" size="1 1 1 1"/></asset><worldbody>
      <geom type="hfield" hfield="g"/><body><joint name="j"/><geom type="mesh" mesh="p"/></body>
      </worldbody></mujoco>"""
    files = {
        "m.xml": text,
        "part.xml": "<mujoco><option/></mujoco>",
        "part.obj": TETRAHEDRON.format(1),
        "ground.bin": struct.pack("<2i4f", 2, 2, 0, 0, 0, 1),
    }
    assert_counts(lambda folder: sd.Mujoco(folder / "m.xml"), files, name, content)


@pytest.mark.parametrize("engine", [sd.Mujoco, sd.Bullet])
def test_a_mesh_of_a_urdf(assert_counts, engine):
    files = {"r.urdf": URDF}
    assert_counts(lambda folder: engine(folder / "r.urdf"), files, "part.obj", TETRAHEDRON.format)


@pytest.mark.parametrize("name", ["arm/model.sdf", "arm/part.obj", "arm/part 1.bin", "arm/h.png"])
def test_a_file_of_an_sdf_world(assert_counts, name):
    def make(folder):
        return sd.Gazebo(folder / "w.sdf", python=sys.executable)  # It is never started.

    shapes = "".join(
        f'<collision name="{at}"><geometry><{kind}><uri>{at}</uri></{kind}></geometry></collision>'
        for kind, at in (("mesh", "part.obj"), ("mesh", "part.gltf"), ("heightmap", "h.png"))
    )
    model = f"""<sdf version="1.9"><model name="arm"><link name="a"><pose>0 0 1 0 0 0</pose>
      {shapes}</link></model></sdf>"""
    files = dict.fromkeys(["arm/part.obj", "arm/part 1.bin", "arm/h.png"], "0 0 1 0") | {
        "w.sdf": '<sdf version="1.9"><world><include><uri>arm</uri></include></world></sdf>',
        "arm/model.sdf": model,
        "arm/part.gltf": '{"buffers": [{"uri": "part%201.bin"}]}',
    }
    assert_counts(make, files, name, lambda k: files[name].replace("0 0 1", f"0 0 {k}"))


def test_a_resource_of_an_fmu(assert_counts):
    def make(folder):
        with zipfile.ZipFile(folder / "m.fmu", "w") as archive:
            for name in [*files, "resources/table.txt"]:
                archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes())
        return sd.Fmu(folder / "m.fmu")

    files = {f"binaries/{name}": "" for name in ("linux64/m.so", "darwin64/m.dylib", "win64/m.dll")}
    files["modelDescription.xml"] = """<fmiModelDescription fmiVersion="2.0" guid="g">
      <CoSimulation modelIdentifier="m"/><ModelVariables><ScalarVariable name="y"
      valueReference="1" causality="output"><Real/></ScalarVariable></ModelVariables>
      </fmiModelDescription>"""
    assert_counts(make, files, "resources/table.txt", str)


def test_the_file_of_a_table(assert_counts):
    def make(folder):
        return sd.read_table(folder / "t.csv", "F", over={"x": "m"}, unit="N")

    assert_counts(make, {}, "t.csv", "x [m],F [N]\n0,0\n1,{}\n2,3\n3,5\n".format)


def test_the_weights_of_a_surrogate(tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/0.1.0/surrogate", tmp_path / "copy")
    before = fingerprint(sd.Surrogate(folder))
    (file,) = folder.glob("*.safetensors")
    with safetensors.safe_open(file, "numpy") as stored:
        metadata = stored.metadata()
    weights = {name: 2 * each for name, each in safetensors.numpy.load_file(file).items()}
    safetensors.numpy.save_file(weights, file, metadata)
    assert fingerprint(sd.Surrogate(folder)) != before
