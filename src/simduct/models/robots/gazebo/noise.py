"""Adds a sensor's <noise> by Gazebo's formulas, drawn from the episode's seed."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.models.robots.gazebo.sdf import numbers

_QUANTITIES = {
    "acceleration": "imu/linear_acceleration",
    "spin": "imu/angular_velocity",
    "force": "force_torque/force",
    "torque": "force_torque/torque",
}
_FINEST = 1e-6  # Gazebo does not round to a precision below this.


@dataclass(frozen=True)
class Noise:
    """The numbers of a <noise> under their names in SDF, each for the axes x, y and z."""

    mean: Floats
    stddev: Floats
    bias_mean: Floats
    bias_stddev: Floats
    dynamic_bias_stddev: Floats
    dynamic_bias_correlation_time: Floats
    precision: Floats


def noise_of(file: Path, sensor: Element, part: str) -> Noise | None:
    """Return the noise of one of a sensor's quantities, such as "spin", if it has any."""
    table = np.zeros((len(Noise.__annotations__), 3))
    for column, axis in enumerate("xyz" if part in _QUANTITIES else ""):
        path = f"{_QUANTITIES[part]}/{axis}/noise"
        if (noise := sensor.find(path)) is None or noise.get("type", "none") == "none":
            continue
        if noise.get("type") not in ("gaussian", "gaussian_quantized"):
            raise InputError(
                f'{file}: <{path}> of the sensor "{sensor.get("name")}" has the type '
                f'"{noise.get("type")}". Write "gaussian", "gaussian_quantized" or "none".'
            )
        for row, name in enumerate(Noise.__annotations__):
            (table[row, column],) = numbers(file, sensor, f"{path}/{name}", 0)
    return Noise(*table) if table.any() else None


class NoiseProcess:
    """The noise of one quantity during one episode, with a reading every `period` seconds."""

    def __init__(self, noise: Noise, period: float, random: np.random.Generator) -> None:
        self._noise, self._random = noise, random
        bias = noise.bias_mean + noise.bias_stddev * random.standard_normal(3)
        self._bias = bias * random.choice([-1.0, 1.0], 3)
        drifts = (noise.dynamic_bias_stddev > 0) & (noise.dynamic_bias_correlation_time > 0)
        time = np.where(drifts, noise.dynamic_bias_correlation_time, 1)
        self._decay = np.where(drifts, np.exp(-period / time), 1)
        self._drift = noise.dynamic_bias_stddev * np.sqrt(time / 2 * (1 - self._decay**2))

    def read(self, exact: Floats) -> Floats:
        """Return the next reading, given the exact value."""
        noise, (white, wander) = self._noise, self._random.standard_normal((2, 3))
        value = exact + self._bias + noise.mean + noise.stddev * white
        self._bias = self._decay * self._bias + self._drift * wander
        step = np.maximum(noise.precision, _FINEST)
        rounded: Floats = np.where(noise.precision > _FINEST, np.round(value / step) * step, value)
        return rounded
