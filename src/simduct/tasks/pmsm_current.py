"""Make a permanent-magnet synchronous motor's d and q currents follow their references."""

import math

import simduct as sd

PERIOD = 1e-4  # s
TRIP = 300.0  # A
VOLTAGE = 120.0  # V on each axis: together, just what a 300 V inverter can give

# The default motor of gym-electric-motor, in SI units.
MOTOR = {"pole_pairs": 3.0, "resistance": 18e-3, "l_d": 0.37e-3, "l_q": 1.2e-3, "flux": 66e-3}


def pmsm(
    i_d: float,
    i_q: float,
    u_d: float,
    u_q: float,
    speed: float,
    pole_pairs: float,
    resistance: float,
    l_d: float,
    l_q: float,
    flux: float,
) -> tuple[float, float]:
    """The stator in the rotor's frame, while the load holds the speed."""
    turning = pole_pairs * speed
    return (
        (u_d - resistance * i_d + turning * l_q * i_q) / l_d,
        (u_q - resistance * i_q - turning * (l_d * i_d + flux)) / l_q,
    )


def tracking(error_d: float, error_q: float) -> float:
    """The roots keep small errors worth removing."""
    return 1 - (math.sqrt(abs(error_d) / (2 * TRIP)) + math.sqrt(abs(error_q) / (2 * TRIP))) / 2


def overcurrent(i_d: float, i_q: float) -> bool:
    return i_d**2 + i_q**2 > TRIP**2


def decoupled(
    i_d: float, i_q: float, error_d: float, error_q: float, speed: float
) -> tuple[float, float]:
    """Cancel the motor's own voltages, and remove 80% of each error in a period."""
    drift_d, drift_q = pmsm(i_d, i_q, 0, 0, speed, **MOTOR)
    return (
        MOTOR["l_d"] * (0.8 * error_d / PERIOD - drift_d),
        MOTOR["l_q"] * (0.8 * error_q / PERIOD - drift_q),
    )


equations = sd.Equations(
    pmsm,
    states={"i_d": "A", "i_q": "A"},
    inputs={"u_d": "V", "u_q": "V", "speed": "rad/s"},
    parameters={
        name: (MOTOR[name], unit)
        for name, unit in zip(MOTOR, ["", "ohm", "H", "H", "Wb"], strict=True)
    },
)
task = sd.Task(
    period=PERIOD,
    horizon=400,
    actions=dict.fromkeys(["u_d", "u_q"], sd.Signal("V", -VOLTAGE, VOLTAGE)),
    observations={
        **dict.fromkeys(["i_d", "i_q"], sd.Signal("A", -TRIP, TRIP)),
        **dict.fromkeys(["error_d", "error_q"], sd.Signal("A", -100, 100)),
        "speed": sd.Signal("rad/s", -150, 150),
    },
    start={
        "speed": sd.Uniform(-150, 150, "rad/s"),
        "target_d": sd.Uniform(-150, 0, "A", every=0.01),
        "target_q": sd.Uniform(-150, 150, "A", every=0.01),
    },
    derived={
        "error_d": lambda target_d, i_d: target_d - i_d,
        "error_q": lambda target_q, i_q: target_q - i_q,
    },
    rewards=[tracking],
    ends=[overcurrent],
)
problem = sd.Problem(
    task,
    equations,
    scripted=decoupled,
    preset=sd.Preset(
        steps=2_000_000,
        num_envs=256,
        rollout=32,
        minibatch=1024,
        learning_rate=2e-3,
        discount=0.9,
        log_std=-1.5,
    ),
)
