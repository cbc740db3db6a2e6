"""Speed control of a 48 V brushed DC motor, from the figures in a datasheet.

Train it with `simduct train examples/motor.py:problem --out runs/motor`, or `make demo`.
"""

import simduct as sd


def motor(current, speed, voltage, load, resistance, inductance, flux, inertia):
    """Time derivatives of current and speed."""
    return (
        (voltage - resistance * current - flux * speed) / inductance,
        (flux * current - load) / inertia,
    )


def error(speed, target):
    return target - speed


def tracking(error):
    return 1 - abs(error) / 6000


def overcurrent(current):
    return abs(current) > 40


def pi(speed, target, voltage, last_error, *, kp=0.0202, ki=13.9):
    """A PI controller that adds to the applied voltage, so that no limit can wind it up.

    Its gains, in V/rpm and V/(rpm s), are the best of a grid search on this reward.
    """
    error = target - speed
    return voltage + kp * (error - last_error) + ki * error * PERIOD, error


PERIOD = 1e-3  # s

equations = sd.Equations(
    motor,
    states={"current": "A", "speed": "rad/s"},
    inputs={"voltage": "V"},
    parameters={
        "load": "0 N*m",
        "resistance": "0.365 ohm",
        "inductance": "1.6e-4 H",
        "flux": "0.123 Wb",
        "inertia": "1.3e-4 kg*m^2",
    },
    method="rk4",
    step=1e-4,
)
task = sd.Task(
    period=PERIOD,
    horizon=300,
    actions={"voltage": sd.Signal("V", -48, 48, slew=2000, safe=0)},
    observations={
        "speed": sd.Signal("rpm", -3700, 3700),
        "target": sd.Signal("rpm", -3700, 3700),
        "error": sd.Signal("rpm", -100, 100),  # A close-up, for the last few rpm.
        "current": sd.Signal("A", -40, 40),
        "voltage": sd.Signal("V", -48, 48),
    },
    start={
        "target": sd.Uniform(-3000, 3000, "rpm", every=0.1),
        "load": sd.Uniform(0, 800, "mN*m"),
    },
    derived=[error],
    rewards=[tracking],
    ends=[overcurrent],
)
problem = sd.Problem(
    task,
    equations,
    scripted=sd.Controller(pi, memory=["last_error"]),
    preset=sd.Preset(
        steps=400_000, num_envs=256, rollout=32, minibatch=1024, discount=0.8, log_std=-1.5
    ),
)
