"""Hold a solenoid's plunger at a position, from the table that `field.py` computed.

At any steady current the plunger snaps shut once the gap is small, so it takes feedback.
Train it with `simduct train examples/solenoid/solenoid.py --out runs/solenoid`.
"""

import math
from pathlib import Path

import simduct as sd

TABLE = Path(__file__).with_name("solenoid.csv")
AXES = {"Gap": "m", "Current": "A"}
RESISTANCE = 8.0  # ohm
SPRING, REST = 1500.0, 6e-3  # N/m, and the gap in m at which it is relaxed

force = sd.read_table(TABLE, "Force", "N", over=AXES)
inductance = sd.read_table(TABLE, "FluxLinkage", "Wb", over=AXES, derivative="Current")
coupling = sd.read_table(TABLE, "FluxLinkage", "Wb", over=AXES, derivative="Gap")


def solenoid(gap, speed, current, voltage, load, mass, damping):
    size = abs(current)  # The table has one sign: the force is even in it, and the flux odd.
    induced = math.copysign(1.0, current) * coupling(gap, size) * speed
    return (
        speed,
        (SPRING * (REST - gap) + load - force(gap, size) - damping * speed) / mass,
        (voltage - RESISTANCE * current - induced) / inductance(gap, size),
    )


def error(gap, target):
    return gap - target


def holding(error):
    return 1 - math.sqrt(abs(error) / 8)


def strikes(gap):
    return not 0.6 < gap < 7.5


def cascade(gap, error, speed, current, *, bias=0.25, kp=12.0, kd=40.0, kp_current=40.0):
    """A PD loop asks for a force, the table gives its current, and a P loop sets that."""
    wanted = SPRING * (REST - gap / 1000) + bias + kp * error + kd * speed
    needed = math.sqrt(max(wanted, 0) / force(gap / 1000, 1.0))
    return RESISTANCE * needed + kp_current * (needed - current)


equations = sd.Equations(
    solenoid,
    states={"gap": "m", "speed": "m/s", "current": "A"},
    inputs={"voltage": "V"},
    parameters={"load": "0 N", "mass": "0.05 kg", "damping": "2 N*s/m"},
    step=2.5e-4,
)
task = sd.Task(
    period=5e-4,
    horizon=200,
    actions={"voltage": sd.Signal("V", -24, 24)},
    observations={
        "gap": sd.Signal("mm", 0, 8),
        "error": sd.Signal("mm", -1, 1),
        "speed": sd.Signal("m/s", -1, 1),
        "current": sd.Signal("A", -3.5, 3.5),
    },
    start={
        "gap": sd.Uniform(5, 6, "mm"),
        "target": sd.Uniform(2, 5, "mm"),
        "load": sd.Uniform(0, 0.5, "N"),
    },
    derived=[error],
    rewards=[holding],
    ends=[strikes],
)
problem = sd.Problem(
    task,
    equations,
    scripted=cascade,
    preset=sd.Preset(
        steps=1_500_000, num_envs=256, rollout=32, minibatch=1024, discount=0.97, log_std=-1.0
    ),
)
