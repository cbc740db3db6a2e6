"""A model's simulator in the form that workers host."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from simduct.core.model import Flat, Haltable, Model
from simduct.core.values import Floats, Value


class SimulatorEnv(gymnasium.Env[Floats, Floats]):
    """A simulator as an `Env`, with flat vectors of all inputs as action and outputs as result."""

    def __init__(self, model: Model, period: float) -> None:
        interface = model.interface
        self._inputs, inputs = _layout({name: interface.signals[name] for name in interface.inputs})
        self._outputs, outputs = _layout({n: interface.signals[n] for n in interface.outputs})
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (inputs,), np.float64)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (outputs,), np.float64)
        self._flat = np.empty(outputs)
        self._simulator = simulator = model.open(period)
        self.advance = simulator.advance_flat if isinstance(simulator, Flat) else self._by_name

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        return self._flatten(self._simulator.reset(options or {}, seed or 0)), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        return self.advance(action), 0.0, False, False, {}

    def halt(self) -> None:
        if isinstance(self._simulator, Haltable):
            self._simulator.halt()

    def close(self) -> None:
        self._simulator.close()

    def _by_name(self, action: Floats) -> Floats:
        inputs = {
            name: action[where].reshape(shape) if shape else action.item(where.start)
            for name, where, shape in self._inputs
        }
        return self._flatten(self._simulator.advance(inputs))

    def _flatten(self, outputs: Mapping[str, Value]) -> Floats:
        for name, where, shape in self._outputs:
            if name not in outputs:
                raise LookupError(f'The simulator did not return its output "{name}".')
            if type(value := outputs[name]) is float and not shape:
                self._flat[where.start] = value
            elif np.shape(value) == shape:
                self._flat[where] = np.ravel(value)
            else:
                raise ValueError(f'Output "{name}" has the shape {np.shape(value)}, not {shape}.')
        return self._flat


def _layout(signals: Mapping[str, Any]) -> tuple[list[tuple[str, slice, tuple[int, ...]]], int]:
    """Return where each signal lies in a flat vector, and the vector's length."""
    places, end = [], 0
    for name, signal in signals.items():
        places.append((name, slice(end, end + signal.size), signal.shape))
        end += signal.size
    return places, end
