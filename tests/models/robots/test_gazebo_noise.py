"""A sensor's <noise>, against the statistics that SDF defines."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import simduct as sd
from simduct.models.robots.gazebo.noise import NoiseProcess, noise_of


def noise(kind="gaussian", **numbers):
    inside = "".join(f"<{name}>{value}</{name}>" for name, value in numbers.items())
    sensor = ElementTree.fromstring(
        f'<sensor name="cell"><force_torque><force><x><noise type="{kind}">{inside}</noise></x>'
        "</force></force_torque></sensor>"
    )
    return noise_of(Path("world.sdf"), sensor, "force")


def readings(noise, count, seed=0, exact=0.0):
    process = NoiseProcess(noise, 0.1, np.random.default_rng(seed))
    return np.array([process.read(np.full(3, exact)) for _ in range(count)])


def test_a_bias_lasts_for_an_episode_and_has_either_sign():
    biased = noise(bias_mean=3, bias_stddev=0.1)
    first, last = np.array([readings(biased, 2, seed)[:, 0] for seed in range(200)]).T
    assert (first == last).all()
    assert (first > 0).mean() == pytest.approx(0.5, abs=0.1)
    assert [abs(first).mean(), abs(first).std()] == pytest.approx([3, 0.1], abs=0.02)


def test_a_drift_is_a_gauss_markov_process():
    drift = readings(noise(dynamic_bias_stddev=2, dynamic_bias_correlation_time=0.3), 4000)[:, 0]
    assert drift.var() == pytest.approx(2**2 * 0.3 / 2, rel=0.1)
    assert np.corrcoef(drift[3:], drift[:-3])[0, 1] == pytest.approx(np.exp(-1), abs=0.06)


def test_a_precision_rounds_only_its_own_axis():
    assert readings(noise("gaussian_quantized", precision=0.25), 1, exact=0.6).tolist() == [
        [0.5, 0.6, 0.6]
    ]


def test_the_type_none_has_no_noise_and_an_unknown_one_is_refused():
    assert noise("none", stddev=1) is None
    with pytest.raises(sd.InputError, match='"cell" has the type "pink"'):
        noise("pink")
