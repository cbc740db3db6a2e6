"""An exported controller and the Modelica motor in a closed loop, with FMPy and without simduct.

In this folder, with a policy from `make demo`:

    omc export.mos
    simduct export ../../runs/motor --out controller.fmu
    python close_loop.py controller.fmu Motor.fmu
"""

import math
import sys
import tempfile
from contextlib import contextmanager

import fmpy
import numpy as np

PERIOD = 1e-3  # s
RPM = 30 / math.pi  # The motor gives rad/s, and the controller takes rpm.
TARGETS = np.repeat([1500.0, -1000.0, 2500.0], 100)  # rpm, for each period
LOAD = 0.4  # N*m


@contextmanager
def started(file, **parameters):
    """Give an initialized instance of an FMU, and the value reference of each variable."""
    description = fmpy.read_model_description(file)
    references = {each.name: each.valueReference for each in description.modelVariables}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        fmu = fmpy.instantiate_fmu(fmpy.extract(file, folder), description, "CoSimulation")
        fmu.setupExperiment(tolerance=1e-8, startTime=0)
        fmu.setReal([references[name] for name in parameters], list(parameters.values()))
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        yield fmu, references
        fmu.terminate()
        fmu.freeInstance()


def simulate(controller_file, motor_file, steps_per_period=1, controller_first=True):
    """Return the speed in rpm at the end of each period.

    Unless the controller steps first, the motor gets each command one step late, as it does from
    a master that exchanges all values and then steps all FMUs.
    """
    step, speeds = PERIOD / steps_per_period, []
    with started(controller_file) as (controller, c), started(motor_file, load=LOAD) as (motor, m):
        speed, current = motor.getReal([m["w"], m["i"]])
        for k, target in enumerate(np.repeat(TARGETS, steps_per_period)):
            earlier = controller.getReal([c["voltage"]])
            readings = {"speed": speed * RPM, "current": current, "target": target}
            used = [name for name in readings if name in c]
            controller.setReal([c[name] for name in used], [readings[name] for name in used])
            controller.doStep(k * step, step)
            voltage = controller.getReal([c["voltage"]]) if controller_first else earlier
            motor.setReal([m["voltage"]], voltage)
            motor.doStep(k * step, step)
            speed, current = motor.getReal([m["w"], m["i"]])
            speeds.append(speed * RPM)
    return np.array(speeds[steps_per_period - 1 :: steps_per_period])


def settled_error(speeds):
    """Return the mean error in rpm, over the second half of the time at each target."""
    return np.abs(speeds - TARGETS).reshape(-1, 100)[:, 50:].mean()


if __name__ == "__main__":
    for is_first, steps in (True, 1), (False, 100), (False, 10), (False, 2), (False, 1):
        found = simulate(*sys.argv[1:], steps, is_first)
        print(
            f"{'Controller first' if is_first else 'Both at once':16}  step {1 / steps:<4g} ms  "
            f"mean error {np.abs(found - TARGETS).mean():6.1f} rpm, "
            f"settled {settled_error(found):6.2f} rpm"
        )
