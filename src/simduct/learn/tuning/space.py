"""The search space: which settings a search varies, and over which values."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from simduct.core.errors import InputError, require_extra
from simduct.learn.algorithms.listing import Settings
from simduct.learn.algorithms.settings import changed, read_value, setting_named

_SHARES = {"gae_lambda": (0.8, 1.0), "expectile": (0.6, 0.95), "clip": (0.1, 0.4)}
_FACTORS = {"learning_rate": 10, "target_rate": 5, "greed": 4, "conservatism": 10, "noise": 3}
_DOUBLED = ("minibatch", "epochs", "updates", "target_every")


@dataclass(frozen=True)
class Span:
    """A range of a setting, of integers if both ends are. From a ratio of ten it is logarithmic."""

    low: float
    high: float

    @property
    def by_ratio(self) -> bool:
        return 0 < 9.99 * self.low <= self.high

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


Space = dict[str, Span | list[Any]]


def usual_space(settings: Settings, fixed: Iterable[str]) -> Space:
    """Return the default search space, which surrounds `settings` and leaves out the `fixed`."""
    space: Space = {}
    for name, value in vars(settings).items():
        if name in _SHARES:
            space[name] = Span(min(_SHARES[name][0], value), max(_SHARES[name][1], value))
        elif name in _FACTORS and value:
            most = max(value, 1.0) if name.endswith("_rate") else value * _FACTORS[name]
            space[name] = Span(value / _FACTORS[name], min(value * _FACTORS[name], most))
        elif name in _DOUBLED:
            space[name] = sorted({max(value // 2, 1), value, value * 2})
        elif name == "discount" and 0 < value < 1:
            others = {round(1 - (1 - value) * factor, 6) for factor in (0.25, 0.5, 2, 4)}
            space[name] = sorted(each for each in {value, *others} if each > 0)
    return {name: values for name, values in space.items() if name not in set(fixed)}


def read_space(settings: Settings, texts: Iterable[str]) -> Space:
    """Parse `--vary`: each text is NAME=LOW..HIGH, or NAME=[A,B,...] with the choices."""
    space: Space = {}
    for text in texts:
        name, _, values = text.partition("=")
        name, (low, dots, high) = setting_named(settings, name), values.partition("..")
        try:
            given = [read_value(low), read_value(high)] if dots else read_value(values)
        except ValueError:
            given = None
        if not isinstance(given, list) or len(given) < 2:
            raise InputError(f"--vary {text}: write {name}=LOW..HIGH, or {name}=[A,B,C].")
        taken = [getattr(changed(settings, {name: each}), name) for each in given]
        if dots and not (type(taken[0]) in (int, float) and taken[0] < taken[1]):
            raise InputError(f"--vary {text}: a range needs two numbers, the lower one first.")
        if name == "attention" and any(taken):
            require_extra("torch", "torch", "Attention")
        space[name] = Span(*taken) if dots else taken
    return space


def described(space: Space) -> dict[str, str]:
    """Return each setting's values as the text that `read_space` takes."""
    return {n: str(v) if isinstance(v, Span) else json.dumps(v) for n, v in space.items()}
