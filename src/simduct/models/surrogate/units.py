"""Converts a stored surrogate to other units, by rescaling its weights."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simduct.core.errors import InputError
from simduct.core.signal import Signal
from simduct.core.units.conversion import Conversion, conversion
from simduct.core.units.earlier import migrated_unit
from simduct.core.values import Floats
from simduct.models.surrogate.dynamics import Dynamics, Network

Changes = Mapping[str, tuple[str, Conversion]]  # A signal's new unit, and the conversion to it.


def in_known_units(dynamics: Dynamics) -> Dynamics:
    """Return the same model without any unit that only release 0.1.0 knew."""
    units = {name: each.unit for name, each in _signals(dynamics).items() if each.unit}
    migrated = {name: migrated_unit(unit) for name, unit in units.items()}
    return _converted(dynamics, {n: new for n, new in migrated.items() if new[0] != units[n]})


def in_units_of(base: Mapping[str, Signal], dynamics: Dynamics) -> Dynamics:
    """Return the same residual, with each signal in the unit in which its equations have it."""
    changes = {}
    for name, signal in _signals(dynamics).items():
        unit = base[name].unit if name in base else None
        if unit is not None and signal.unit not in (None, unit):
            with suppress(InputError):  # Then the equations have changed, which the probes show.
                changes[name] = unit, conversion(name, signal.unit or "", unit)
    return _converted(dynamics, changes)


def _signals(dynamics: Dynamics) -> dict[str, Signal]:
    return {**dynamics.outputs, **dynamics.inputs, **dynamics.parameters}


def _converted(old: Dynamics, changes: Changes) -> Dynamics:
    if not changes:
        return old
    signals = _signals(old)
    to_new = {name: changes[name][1] if name in changes else Conversion() for name in signals}

    def elements(names: Iterable[str]) -> list[Conversion]:
        return [to_new[name] for name in names for _ in range(signals[name].size)]

    def differences(names: Iterable[str]) -> list[Conversion]:
        return [Conversion(each.scale) for each in elements(names)]

    def values(given: Mapping[str, Any]) -> dict[str, Floats]:
        return {name: np.asarray(to_new[name](np.asarray(each))) for name, each in given.items()}

    def relabelled(part: Mapping[str, Signal]) -> dict[str, Signal]:
        return {
            name: Signal(changes[name][0], shape=signal.shape) if name in changes else signal
            for name, signal in part.items()
        }

    remembered = differences([*old.outputs, *old.inputs]) * old.memory
    at_start = elements([*old.states, *old.inputs, *old.parameters])
    others = [name for name in old.outputs if name not in old.states]
    return dataclasses.replace(
        old,
        outputs=relabelled(old.outputs),
        inputs=relabelled(old.inputs),
        parameters=relabelled(old.parameters),
        states=values(old.states),
        defaults=values(old.defaults),
        region={name: tuple(limits) for name, limits in values(old.region).items()},
        step=_network(old.step, elements(signals) + remembered, differences(old.outputs)),
        start=_network(old.start, at_start, elements(others)),
        probes=tuple((values(given), values(after)) for given, after in old.probes),
    )


def _network(old: Network, features: list[Conversion], results: list[Conversion]) -> Network:
    """Return the network that takes converted features and gives converted results."""
    result_scales = np.reshape([each.scale for each in results], (-1, 1))
    linear = old.linear * result_scales
    linear[:, -1] += [each.offset for each in results]
    return Network(
        centre=np.array([each(x) for each, x in zip(features, old.centre, strict=True)]),
        gain=old.gain / [each.scale for each in features],
        linear=linear,
        hidden=old.hidden,
        output=old.output * result_scales,
    )
