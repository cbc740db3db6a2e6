"""Bring a buck converter's output to its target voltage, and hold it there under load steps."""

import math
from pathlib import Path

import simduct as sd

PERIOD = 2e-5  # s: two switching cycles
TRIP = 15.0  # A
RESISTANCE = 0.06  # ohm, of a switch and the coil
BLEEDER = 100.0  # ohm


def buck(
    current: float,
    voltage: float,
    duty: float,
    load: float,
    supply: float,
    inductance: float,
    capacitance: float,
) -> tuple[float, float]:
    """Averaged over a switching cycle, so the current has no ripple."""
    return (
        (duty * supply - RESISTANCE * current - voltage) / inductance,
        (current - load - voltage / BLEEDER) / capacitance,
    )


def circuit() -> sd.Spice:
    """The same converter as it switches. Its current is sampled at the bottom of the ripple."""
    units = {"supply": "V", "inductance": "H", "capacitance": "F"}
    return sd.Spice(
        Path(__file__).with_suffix(".cir"),
        inputs={"duty": sd.Pwm("Vgate", frequency=100e3), "load": "Iload"},
        outputs={"current": "i(L1)", "voltage": "v(out)"},
        parameters={name: (name, unit) for name, unit in units.items()},
        states=["current", "voltage"],
    )


def error(voltage: float, target: float) -> float:
    return target - voltage


def tracking(error: float) -> float:
    """The root keeps small errors worth removing."""
    return 1 - math.sqrt(abs(error) / 30)


def overcurrent(current: float) -> bool:
    return abs(current) > TRIP


def cascade(error: float, voltage: float, current: float, integral: float) -> tuple[float, float]:
    """A PI loop asks for a limited current, and a proportional one sets the duty for it.

    Its three gains are the best of a grid search on this reward.
    """
    wanted = 10 * error + integral
    limited = min(max(wanted, -0.85 * TRIP), 0.85 * TRIP)
    if limited == wanted:
        integral += 150_000 * error * PERIOD
    return (voltage + 2.8 * (limited - current)) / 24, integral


equations = sd.Equations(
    buck,
    states={"current": "A", "voltage": "V"},
    inputs={"duty": "", "load": "A"},
    parameters={"supply": "24 V", "inductance": "47e-6 H", "capacitance": "220e-6 F"},
)
task = sd.Task(
    period=PERIOD,
    horizon=200,
    actions={"duty": sd.Signal("", 0, 1)},
    observations={
        "voltage": sd.Signal("V", 0, 24),
        "error": sd.Signal("V", -1, 1),  # A close-up.
        "current": sd.Signal("A", -TRIP, TRIP),
    },
    start={
        "target": sd.Uniform(5, 15, "V"),
        "voltage": sd.Uniform(0, 15, "V"),
        "supply": sd.Uniform(22, 26, "V"),
        "load": sd.Uniform(0, 5, "A", every=1e-3),
    },
    derived=[error],
    rewards=[tracking],
    ends=[overcurrent],
)
problem = sd.Problem(
    task,
    {"equations": equations, "spice": circuit},
    scripted=sd.Controller(cascade, memory=["integral"]),
    preset=sd.Preset(
        steps=1_000_000, num_envs=128, rollout=32, learning_rate=2e-3, discount=0.98, log_std=-1.0
    ),
)
