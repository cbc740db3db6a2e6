"""Pendulum on an Arduino Uno: the real sketch, built by avr-gcc and run in simavr.

apt install arduino-core-avr avr-libc gcc-avr libsimavr-dev libelf-dev
python examples/serial/run.py          # on the simulated chip
python examples/serial/run.py PORT     # on a board to which pendulum/ has been uploaded
"""

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import simduct as sd
from simduct.tasks import pendulum

HERE = Path(__file__).parent
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")  # Where Debian keeps it.
CORE = "main.cpp hooks.c wiring.c wiring_digital.c HardwareSerial.cpp HardwareSerial0.cpp Print.cpp"
shared = runpy.run_path(str(HERE.parent / "play.py"))


def board(port, wall_clock=False, **options):
    return sd.Serial(
        port,
        inputs={"torque": "N*m"},
        outputs={"angle": "rad", "spin": "rad/s"},
        states=["angle", "spin"],
        wall_clock=wall_clock,
        **options,
    )


def build(folder, wall_clock=False):
    """Gives the command that runs the sketch."""
    core, sketch, host = ARDUINO / "cores/arduino", Path(folder, "sketch.elf"), Path(folder, "uno")
    command = ["avr-gcc", "-mmcu=atmega328p", "-DF_CPU=16000000L", "-DDECIMAL_DIG=9", "-Os", "-w"]
    command += ["-ffunction-sections", "-Wl,--gc-sections", f"-DWALL_CLOCK={int(wall_clock)}"]
    command += [f"-I{core}", f"-I{ARDUINO / 'variants/standard'}", "-fno-exceptions", "-o", sketch]
    command += [core / name for name in [*CORE.split(), "abi.cpp"]]
    command += ["-std=gnu++11", "-x", "c++", HERE / "pendulum/pendulum.ino"]
    subprocess.run(command, check=True)
    subprocess.run(["cc", "-O2", HERE / "uno.c", "-o", host, "-lsimavr", "-lelf"], check=True)
    return host, sketch


if __name__ == "__main__":
    if sys.argv[1:]:
        shared["play"](pendulum.problem, board(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder, shared["running"](*build(folder)) as chip:
            shared["play"](pendulum.problem, board(chip.ready))
