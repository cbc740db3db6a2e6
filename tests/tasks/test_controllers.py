"""Each scripted controller meets a physical criterion, so that it is a real rival."""

import numpy as np
import pytest
from plants import ROOT

from simduct.learn.evaluation.scoring import evaluate
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.finding import find_target

pytestmark = pytest.mark.slow


def first_episodes(name, options=None):
    """Each signal over (step, instance); an instance's last values are held once it has ended."""
    target = find_target(name if ".py" in name else f"simduct/{name}-v0")
    envs, task = target.make(200), target.task
    policy = ScriptedPolicy(task, target.problem.scripted)
    observations, _ = envs.reset(seed=0, options=options)
    history, ended = [envs.signals()], np.zeros(200, bool)
    for _ in range(task.horizon):
        observations, _, terminated, _, _ = envs.step(policy(observations))
        history.append(envs.signals())
        for signal, values in history[-1].items():
            values[ended] = history[-2][signal][ended]
        ended |= terminated
    assert not envs.faults
    return {signal: np.array([now[signal] for now in history]) for signal in history[0]}, ended


def settling(errors, band, signals):
    """Each instance's seconds until its error stays within the band."""
    outside = np.abs(errors) > band
    assert not outside[-1].any()
    return (signals["time"] * outside).max(axis=0)


def test_cartpole_stays_up_and_near_the_middle():
    signals, ended = first_episodes("CartPole")
    assert not ended.any()
    assert np.abs(signals["position"]).max() < 0.6


def test_the_continuous_cartpole_settles():
    signals, _ = first_episodes("CartPoleContinuous")
    assert settling(signals["position"], 0.05, signals).max() < 4
    assert settling(signals["angle"], np.radians(1), signals).max() < 4


def test_the_pendulum_swings_up():
    signals, _ = first_episodes("Pendulum")
    assert settling(np.arctan2(signals["sin"], signals["cos"]), 0.1, signals).max() < 5


def test_the_point_arrives():
    signals, _ = first_episodes("PointNav")
    assert np.mean(np.linalg.norm(signals["to_goal"][-1], axis=1) < 0.3) >= 0.99


def test_the_arm_comes_within_a_centimetre():
    signals, _ = first_episodes("TwoLinkArm")
    tip = np.exp(1j * signals["shoulder"]) * (0.5 + 0.4 * np.exp(1j * signals["elbow"]))
    miss = tip - signals["radius"] * np.exp(1j * signals["bearing"])
    assert settling(miss, 0.01, signals).max() < 2


def test_the_motor_settles_without_tripping():
    signals, _ = first_episodes(
        "MotorSpeed", {"target": np.linspace(-3000, 3000, 200), "load": 0.8}
    )
    assert settling(signals["error"], 10, signals).max() < 0.12
    assert not first_episodes("MotorSpeed")[1].any()


def test_the_pmsm_settles_in_two_and_a_half_milliseconds():
    signals, _ = first_episodes("PmsmCurrent", {"target_d": -100, "target_q": 150})
    assert settling(np.hypot(signals["error_d"], signals["error_q"]), 2, signals).max() < 2.5e-3


def test_the_examples_pi_controller_settles():
    options = {"target": np.linspace(-3000, 3000, 200)}
    signals, _ = first_episodes(f"{ROOT}/examples/motor.py", options)
    assert settling(signals["error"], 30, signals).max() < 0.05


def test_the_converter_settles_without_tripping():
    signals, _ = first_episodes("Buck", {"load": 4})
    assert settling(signals["error"], 0.02, signals).max() < 1e-3
    assert not first_episodes("Buck")[1].any()


def test_the_ant_trots_and_most_agvs_arrive():
    assert evaluate(find_target("simduct/Ant-v0"), None, 4, 0)["scripted"].mean_return > 1500
    assert evaluate(find_target("simduct/Fleet-v0"), None, 200, 0)["scripted"].ends["arrived"] > 0.7
