"""Make a permanent-magnet synchronous motor's d and q currents follow their references."""

import math
from collections.abc import Iterator

import simduct as sd
from simduct import draw

PERIOD = 1e-4  # s
TRIP = 300.0  # A
VOLTAGE = 120.0  # V on each axis: together, just what a 300 V inverter can give

# The default motor of gym-electric-motor, in SI units.
MOTOR = {"pole_pairs": 3.0, "resistance": 18e-3, "l_d": 0.37e-3, "l_q": 1.2e-3, "flux": 66e-3}
CONSTANTS = tuple(MOTOR.values())  # In the order in which `pmsm` takes them.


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
    """Return the stator currents' derivatives in the rotor's frame. The load holds the speed."""
    turning = pole_pairs * speed
    return (
        (u_d - resistance * i_d + turning * l_q * i_q) / l_d,
        (u_q - resistance * i_q - turning * (l_d * i_d + flux)) / l_q,
    )


def tracking(error_d: float, error_q: float) -> float:
    """Reward small current errors. The square roots keep small errors worth removing."""
    return 1 - (math.sqrt(abs(error_d) / (2 * TRIP)) + math.sqrt(abs(error_q) / (2 * TRIP))) / 2


def overcurrent(i_d: float, i_q: float) -> bool:
    return i_d**2 + i_q**2 > TRIP**2


def decoupled(
    i_d: float,
    i_q: float,
    error_d: float,
    error_q: float,
    speed: float,
    *,
    share_d: float = 0.8,
    share_q: float = 0.8,
) -> tuple[float, float]:
    """Cancel the motor's own voltages, and remove a share of each error in a period."""
    drift_d, drift_q = pmsm(i_d, i_q, 0, 0, speed, *CONSTANTS)
    return (
        MOTOR["l_d"] * (share_d * error_d / PERIOD - drift_d),
        MOTOR["l_q"] * (share_q * error_q / PERIOD - drift_q),
    )


def picture(
    i_d: float, i_q: float, target_d: float, target_q: float, u_d: float, u_q: float, speed: float
) -> Iterator[object]:
    """Draw the plane of the d and q currents, with the voltage as an arrow from their tip."""
    yield draw.Trail((i_d, i_q), length=60, width=3)
    yield draw.Circle((target_d, target_q), 15, color="mediumseagreen", outline=3)
    yield draw.Arrow((i_d, i_q), (i_d + u_d / 2, i_q + u_q / 2), color="darkorange", width=2)
    yield from (
        draw.Line([(0, 0), (i_d, i_q)], color="steelblue", width=4),
        draw.Circle((i_d, i_q), 8),
    )
    yield draw.Text((-335, 320), f"current {i_d:.0f}, {i_q:.0f} A", color="steelblue", align="left")
    yield draw.Text(
        (335, 320), f"target {target_d:.0f}, {target_q:.0f} A", color="seagreen", align="right"
    )
    yield draw.Text(
        (-335, -320), f"voltage {u_d:.0f}, {u_q:.0f} V", color="darkorange3", align="left"
    )
    yield draw.Text((335, -320), f"speed {speed:.0f} rad/s", align="right")


plane = [
    draw.Grid(100),
    draw.Circle((0, 0), TRIP, color="tomato", outline=2),
    draw.Text((0, -280), f"trips at {TRIP:.0f} A", color="tomato", size=11),
    *(draw.Arrow(-0.8 * tip, tip, color="gray65", width=1) for tip in (270 + 0j, 270j)),
    *(draw.Text(at, axis, color="gray45") for axis, at in (("d", (260, -22)), ("q", (22, 260)))),
]
scene = sd.Scene(picture, x=(-350, 350), y=(-350, 350), size=(480, 480), background=plane)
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
    scene=scene,
)
problem = sd.Problem(
    task,
    equations,
    scripted=decoupled,
    preset=sd.Preset(
        steps=1_000_000,
        num_envs=256,
        rollout=32,
        minibatch=1024,
        learning_rate=2e-3,
        discount=0.9,
        log_std=-1.5,
        refinement=4,
    ),
)
