"""The other tasks' equations, each against an independent answer."""

import numpy as np
import pytest
from gym_electric_motor.physical_systems import PermanentMagnetSynchronousMotor
from scipy.integrate import solve_ivp

import simduct as sd
from simduct.tasks import two_link_arm


def test_the_pmsm_follows_gym_electric_motors_equations():
    motor, random = PermanentMagnetSynchronousMotor(), np.random.default_rng(0)
    env = sd.make("simduct/PmsmCurrent-v0")
    env.reset(seed=0, options={"speed": 140})
    state = np.zeros(3)
    for action in random.uniform(-0.3, 0.3, (50, 2)):
        env.step(action)
        state = solve_ivp(
            lambda _, y, volts=120 * action: motor.electrical_ode(y, volts, 140),
            *((0, 1e-4), state),
            rtol=1e-11,
            atol=1e-11,
        ).y[:, -1]
        assert [env.signals()["i_d"], env.signals()["i_q"]] == pytest.approx(state[:2], abs=1e-4)
    assert np.abs(state[:2]).max() > 20


@pytest.mark.slow
def test_the_dc_motor_reaches_its_steady_state():
    env = sd.make("simduct/MotorSpeed-v0")
    env.reset(seed=0, options={"load": 0.5})
    for _ in range(400):
        env.step([0.2])
    current = 0.5 / 0.123
    assert env.signals()["current"] == pytest.approx(current)
    assert env.signals()["speed"] == pytest.approx((9.6 - 0.365 * current) / 0.123 * 30 / np.pi)


@pytest.mark.slow
def test_full_duty_trips_the_drive():
    env = sd.make("simduct/MotorSpeed-v0")
    env.reset(seed=0)
    assert [env.step([1])[2] for _ in range(3)] == [False, False, True]


@pytest.mark.slow
def test_a_coasting_arm_keeps_its_energy():
    def energy(now):
        """Of two rods, from their centres' velocities and their spin."""
        first, second = now["shoulder_speed"], now["shoulder_speed"] + now["elbow_speed"]
        centre = two_link_arm.UPPER * first + two_link_arm.LOWER / 2 * second * np.exp(
            1j * now["elbow"]
        )
        lower = abs(centre) ** 2 + (two_link_arm.LOWER * second) ** 2 / 12
        return (two_link_arm.UPPER * first) ** 2 / 6 + 0.8 * lower / 2

    env = sd.make("simduct/TwoLinkArm-v0")
    env.reset(seed=0, options={"friction": 0, "shoulder_speed": 2, "elbow_speed": -3})
    before = env.signals()
    for _ in range(30):
        env.step([0, 0])
    assert abs(env.signals()["shoulder_speed"] - 2) > 0.01
    assert energy(env.signals()) == pytest.approx(energy(before), rel=1e-5)


@pytest.mark.slow
def test_the_point_reaches_its_terminal_velocity():
    env = sd.make("simduct/PointNav-v0")
    env.reset(seed=0, options={"position": [-5, -5]})
    for _ in range(40):
        env.step([0.5, 0])
    assert env.signals()["velocity"] == pytest.approx([1 - 0.9**40, 0])
