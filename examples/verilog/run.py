"""Buck on a converter in fixed-point Verilog. The model starts Icarus itself, and stops it.

apt install iverilog
python examples/verilog/run.py
"""

import runpy
from pathlib import Path

import simduct as sd
from simduct.tasks import buck

HERE = Path(__file__).parent
LSB = 2**-20


def converter(clocks=20):
    return sd.Verilog(
        HERE / "buck.v",
        clocks=clocks,
        reset="rst",
        inputs={"duty": ("duty", "", 2**-16), "load": ("load", "A", LSB)},
        outputs={"current": ("current", "A", LSB), "voltage": ("voltage", "V", LSB)},
        parameters={"supply": ("supply", "V", LSB)},
        states={"current": "current_start", "voltage": "voltage_start"},
        constants={"STEP": buck.problem.task.period / clocks},
    )


if __name__ == "__main__":
    runpy.run_path(str(HERE.parent / "play.py"))["play"](buck.problem, converter())
