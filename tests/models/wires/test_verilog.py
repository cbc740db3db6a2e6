from contextlib import closing

import needs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plants import slider_task
from wired import example, example_result, trajectory

import simduct as sd
from simduct.core.errors import PeerError, SilentPeerError
from simduct.models.wires.verilog.bench import Pin
from simduct.models.wires.verilog.design import Port
from simduct.tasks import buck

pytestmark = needs.icarus
SLIDER = """module slider #(parameter GAIN = 1, parameter W = 8)
  (input clk, input rst_n, input signed [W-1:0] speed, output reg signed [15:0] position);
  always @(posedge clk) position <= rst_n ? position + GAIN * speed : 0;
  %s
endmodule"""


@pytest.fixture
def design(tmp_path):
    def make(text, name="design.v", **options):
        (tmp_path / name).write_text(text)
        return sd.Verilog(tmp_path / name, **options)

    return make


def test_the_converter_conforms_and_follows_its_equations():
    model, ranges = example("verilog")["converter"](), {"load": sd.Signal("A", 0, 5)}
    sd.check_model(model, buck.PERIOD, inputs=ranges, steps=4)
    script = [{"duty": duty, "load": 2.0} for duty in np.linspace(0.3, 0.6, 100)]
    start = {**buck.equations.interface.defaults, "current": 1.0, "voltage": 8.0}
    expected = trajectory(buck.equations, buck.PERIOD, start, script)
    assert trajectory(model, buck.PERIOD, start, script) == pytest.approx(expected, abs=0.02)


def test_a_step_is_so_many_clocks_with_the_constants_given(design):
    model = design(SLIDER % "", clocks=5, reset="!rst_n", constants={"GAIN": -3, "W": 4})
    path = trajectory(model, 1.0, {}, [{"speed": each} for each in (1, -8, 7)])
    assert path[:, 0].tolist() == [0, -15, 105, 0]
    assert model.interface.signals["speed"].low == -8
    with pytest.raises(PeerError, match='"speed" is 12, but the port speed holds only -8 to 7'):
        trajectory(model, 1.0, {}, [{"speed": 12}])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (file := tmp_path / "My Slider.V").write_text(SLIDER % "// 位置", encoding, newline="\r\n")
    assert trajectory(sd.Verilog(file, reset="!rst_n"), 1.0, {}, [{"speed": -2}])[1] == [-2]


def test_a_port_with_a_name_that_simduct_reserves_is_still_a_signal(design):
    text = "module m(input [3:0] x, output [3:0] previous_x); assign previous_x = x + 1; endmodule"
    assert list((model := design(text, clock=None)).interface.outputs) == ["port_previous_x"]
    assert trajectory(model, 1.0, {}, [{"x": 4}])[1] == [5]


def test_every_kind_of_port_and_no_clock(design):
    text = r"""module all(input real x, input [63:0] wide, input [3:0] \a.b , inout [1:0] pad,
      output real y, output [63:0] same, output int negated, output logic [4:0] sum);
      assign y = 2 * x; assign same = wide; assign negated = -\a.b ; assign sum = \a.b + 1;
      endmodule"""
    model = design(text, "all.sv", clock=None)
    path = trajectory(model, 1.0, {}, [{"x": -0.1, "wide": 2.0**63, "a_b": 15}])
    assert path[1].tolist() == [-0.2, 2.0**63, -15, 16]


def test_ports_that_are_declared_twice_or_named_like_keywords(design):
    text = """module m(in, y, z); input signed [7:0] in; wire [7:0] in;
      output signed [7:0] y; reg [7:0] y; output [7:0] z;  // output signed z;
      function f; input signed [7:0] z; f = 0; endfunction
      always @* y = in; assign z = in; endmodule"""
    model = design(text, clock=None)
    assert trajectory(model, 1.0, {}, [{"port_in": -3}])[1].tolist() == [-3, 253]
    with pytest.raises(PeerError, match="holds only"):
        trajectory(model, 1.0, {}, [{"port_in": 128}])


@pytest.mark.parametrize("name", ["m.v", "m.sv"])
def test_the_clock_begins_without_an_edge_and_the_reset_with_one(design, name):
    falling = """module m(input clk, output reg [7:0] n = 0);
      always @(negedge clk) n <= n + 1; endmodule"""
    assert trajectory(design(falling, name), 1.0, {}, [{}] * 2)[:, 0].tolist() == [0, 1, 2]
    gated = """module m(input clk, input rst_n, output reg q); wire never = 0;
      always @(posedge never or negedge rst_n) q <= !rst_n; endmodule"""
    assert trajectory(design(gated, name, reset="!rst_n"), 1.0, {}, [{}])[:, 0].tolist() == [1, 1]


def test_delays_run_in_the_tasks_time_and_files_are_found_beside_the_source(design, tmp_path):
    (tmp_path / "width.vh").write_text("`define TOP 31\n")
    (tmp_path / "table.hex").write_text("2a\n")
    text = """`timescale 1us/1ns
      `include "width.vh"
      module timer(input clk, output reg [`TOP:0] count = 0, output [7:0] first,
                   output integer seed);
      reg [7:0] words [0:0];
      initial begin $readmemh("table.hex", words); if (!$value$plusargs("seed=%d", seed)) ; end
      initial begin #0.7; forever #1 count = count + 1; end
      assign first = words[0];
      endmodule"""
    with closing(design(text, clocks=100).open(1e-4)) as timer:
        assert timer.reset({}, 77) == {"count": 0, "first": 42, "seed": 77}
        assert [timer.advance({})["count"] for _ in range(2)] == [99, 199]


@pytest.mark.parametrize(
    ("bits", "word"), [("4'b0x00", "an X"), ("4'bxxxx", "an X"), ("4'bz", "a Z")]
)
def test_an_unknown_bit_names_its_port_and_time(design, bits, word):
    text = f"""module m(input clk, output [7:0] level, output fine); reg [3:0] n = 0;
      always @(posedge clk) n <= n + 1;
      assign fine = 1; assign level = {{4'h0, n < 6 ? n : {bits}}}; endmodule"""
    with pytest.raises(PeerError, match=rf"port level of .* has {word} at 0\.003 s, 6 clocks"):
        trajectory(design(text, clocks=2), 1e-3, {}, [{}] * 3)


def test_an_x_is_a_fault_of_one_episode_and_what_it_prints_is_kept(design, caplog):
    poison = """always @(posedge clk) if (position > 2) begin
      $write("too far"); #1 position = 16'h0x1; end"""
    model = design(
        SLIDER % poison,
        reset="!rst_n",
        inputs={"speed": ("speed", "m/s", 0.5)},
        outputs={"position": ("position", "m", 0.25)},
    )
    with closing(sd.make(slider_task(), model, compile=False)) as env:
        for _ in range(2):
            env.reset(seed=0)
            assert env.step([1])[0].tolist() == [1]
            observation, *rest = env.step([1])
            assert (observation.tolist(), rest) == ([1], [0, False, True, {"fault": "error"}])
    assert "position of the module slider" in caplog.text
    assert "an X at 1 s" in caplog.text


def test_a_design_that_ends_or_hangs_is_named(design):
    ends = design(SLIDER % "always @(position) if (position) $finish;", reset="!rst_n")
    with pytest.raises(PeerError, match=r"design\.v has ended before 1 s"):
        trajectory(ends, 1.0, {}, [{"speed": 1}])
    hangs = design(SLIDER % "always @(position) while (position);", reset="!rst_n", timeout=1)
    with pytest.raises(SilentPeerError, match=r"design\.v did not answer step 1.*1 clocks"):
        trajectory(hangs, 1.0, {}, [{"speed": 1}])


@given(st.integers(1, 53), st.booleans(), st.data())
def test_any_count_of_any_width_comes_back(width, signed, data):
    pin = Pin("x", Port("x", "input", width, signed, real=False), 0.25)
    count = data.draw(st.integers(0, 2**width - 1)) - signed * 2 ** (width - 1)
    assert int(pin.write(count / 4), 16) == count & (2**width - 1)
    assert pin.read(pin.write(count / 4)) == count / 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clock": "clock"}, 'no port "clock" for its clock.*Did you mean "clk"'),
        ({"reset": "speed"}, "one bit"),
        ({"reset": "clk"}, "driven already"),
        ({"inputs": {"x": "position"}}, "no input"),
        ({"inputs": {"speed": "rst_n"}}, "named like another port"),
        ({"outputs": {"x": ("position", "m", 0)}}, "worth of its lowest bit"),
        ({"outputs": ["position"]}, "must be a dictionary"),
        ({"states": {"place": "speed"}}, "is no output"),
        ({"constants": {"gain": 2}}, 'Did you mean "GAIN"'),
        ({"constants": {"GAIN": "1); $finish; ("}}, "must be a number"),
        ({"constants": {"W": 65}}, "at most 64"),
        ({"top": "other"}, "other"),
        ({"clocks": 0}, "clocks"),
    ],
)
def test_mistakes_are_named(design, options, words):
    with pytest.raises(sd.InputError, match=words):
        design(SLIDER % "", **options)


def test_so_are_those_in_the_source(design, tmp_path, monkeypatch):
    with pytest.raises(sd.InputError, match=r"design\.v:\d: syntax error"):
        design(SLIDER % "always begin")
    with pytest.raises(sd.InputError, match=r"top=\. Choose from: other, slider"):
        design(SLIDER % "" + "\nmodule other(output x); endmodule")
    with pytest.raises(sd.InputError, match="There is no file"):
        sd.Verilog(tmp_path / "nothing.v")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ImportError, match="apt install iverilog"):
        design(SLIDER % "")


@pytest.mark.slow
def test_the_example():
    expected = {"steps": 400, "mean_return": pytest.approx(196.6, 0.01), "faults": 0}
    assert example_result("verilog") == expected
