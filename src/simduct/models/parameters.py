"""Decides the unit in which equations receive each of their parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.tracing.operations import Notes
from simduct.core.units.conversion import DURATION, Unit, conversion, parse_unit, si_unit
from simduct.core.values import Floats

# Values below this range are usually differences, and those above it constants such as a
# thermistor's B.
_USUAL_KELVINS = 200, 1000
_LOOKS_LIKE_DEGREES = {"C": "coulombs", "F": "farads"}


@dataclass(frozen=True)
class _Declared:
    """A state, an input or a parameter, with its unit as it is written and as it is meant."""

    name: str
    text: str
    unit: Unit


class _GuessError(InputError):
    """The unit in which equations expect a parameter would be a guess."""


def expected_units(
    parameters: Mapping[str, tuple[Floats, str]],
    states: Mapping[str, str],
    inputs: Mapping[str, str],
) -> dict[str, str]:
    """Return the unit in which equations expect each parameter, or raise if one would be a guess.

    Args:
        parameters: The value of each, and the unit in which it is written.
        states: The unit of each state that has one.
        inputs: The same for the inputs.
    """
    signals = [
        _Declared(name, text, parse_unit(f'signal "{name}"', text))
        for name, text in ({**states, **inputs} if parameters else {}).items()
    ]
    units, doubts = {}, {}
    for name, (value, written) in parameters.items():
        parameter = _Declared(name, written, parse_unit(f'parameter "{name}"', written))
        try:
            units[name] = _expected_unit(parameter, value, signals, states)
        except _GuessError as error:
            doubts[name] = str(error)
    _refuse(doubts, {name: written for name, (_, written) in parameters.items()})
    return units


def require_single_conversion(
    formula: Formula,
    notes: Notes,
    written: Mapping[str, str],
    received: Mapping[str, str],
    results: Mapping[str, str],
) -> None:
    """Refuse a function that seems to expect a parameter as it was before simduct converted it.

    Args:
        notes: What tracing `formula` has observed.
        written: The unit in which each converted parameter is written.
        received: The unit in which the equations receive it.
        results: The unit of each result that has one.
    """
    doubts = {}
    for name in (name for name in formula.reads if name in written):
        source, target = written[name], received[name]
        unit, change = parse_unit(name, source), conversion(name, source, target)
        shifts = change.offset and notes.shifts_temperature
        alike = [n for n, text in results.items() if _share_a_word(unit, parse_unit(n, text))]
        if shifts or notes.scales(name, _factors_to_si(unit, change.scale)):
            sign = "seems to convert it again"
        elif alike:
            sign = f'returns "{alike[0]}" in "{results[alike[0]]}"'
        else:
            continue
        doubts[name] = (
            f'{formula.label} gets parameter "{name}" converted from "{source}" to "{target}", '
            f'and {sign}. Say which unit it expects: units={{"{name}": "{source}"}} or '
            f'units={{"{name}": "{target}"}}.'
        )
    _refuse(doubts, written, formula.place)


def _share_a_word(first: Unit, second: Unit) -> bool:
    """Return whether two units share a word that is not SI, as "kW" and "kW/K" do."""
    return any(a.scale != 1 and a.same_as(b) for a in first.parts for b in second.parts)


def _factors_to_si(unit: Unit, scale: float) -> list[float]:
    """Return the constants that show that a function converts a value in `unit`, or part of it."""
    factors = [scale, *(part.scale for part in unit.parts)]
    if unit.physical == {"length": 1}:  # As in `bore / 2000` and `bore**2 * 1e-6`.
        factors += [scale / 2, scale**2, scale**3]
    return factors + [60.0] * unit.has("revolutions_per_minute")


def _refuse(doubts: Mapping[str, str], written: Mapping[str, str], place: str = "") -> None:
    """Raise the first of the messages about parameters, with one remedy for all of them."""
    if not doubts:
        return
    message = next(iter(doubts.values()))
    if len(doubts) > 1:
        units = ", ".join(f'"{name}": "{written[name]}"' for name in doubts)
        message += (
            f" {len(doubts)} parameters are in doubt. If the equations expect each as it is "
            f"written, add units={{{units}}}."
        )
    raise InputError(message + place)


def _expected_unit(
    parameter: _Declared, value: Floats, signals: Sequence[_Declared], states: Collection[str]
) -> str:
    temperatures = [each for each in signals if each.unit.is_temperature]
    if temperatures:
        _require_no_bare_degrees(parameter, value)
    if parameter.unit.is_temperature and (temperatures or parameter.unit.offset):
        of_states = [each for each in temperatures if each.name in states]
        return _temperature_scale(parameter, value, of_states or temperatures)
    for each in signals:
        if each.unit.scale != 1 or (each.unit.offset and not each.unit.is_temperature):
            return _as_written(parameter, signals, each)
    return _in_si(parameter, signals)


def _in_si(parameter: _Declared, signals: Sequence[_Declared]) -> str:
    unit, si = parameter.unit, si_unit(parameter.name, parameter.text)
    if unit.is_level:
        raise _guess(parameter, "it is a logarithm, and they may expect a plain ratio", [])
    if unit.counts_turns:
        raise _guess(parameter, "SI counts a turn as 2 pi radians", [si])
    if unit.offset:
        raise _guess(parameter, "a pressure in SI may be absolute or gauge", ["Pa", "Pag"])
    for each in signals if unit.has("turn", "revolutions_per_minute") else ():
        if each.unit.has("hertz"):
            reason = f'"{each.name}" is in "{each.text}", which counts cycles and not radians'
            raise _guess(parameter, reason, ["rps", si])
    return si


def _as_written(parameter: _Declared, signals: Sequence[_Declared], not_in_si: _Declared) -> str:
    """Accept a parameter's own unit if it agrees with those of the states and inputs, or is SI."""
    unit = parameter.unit
    alike = [
        each for each in signals if unit.dimensions and each.unit.dimensions == unit.dimensions
    ]
    if unit.is_difference and alike:
        agrees = all(each.unit.scale == unit.scale for each in alike)
    elif alike:
        agrees = all(each.unit.same_as(unit) for each in alike)
    else:
        words = [word for each in signals for word in each.unit.parts]
        fits = unit.is_si or all(_fits(word, words) for word in unit.parts)
        agrees = fits and not (unit.offset or unit.is_level)
    if agrees:
        return parameter.text
    others = [each.text for each in alike] or [si_unit(parameter.name, parameter.text)]
    raise _guess(parameter, f'"{not_in_si.name}" is in "{not_in_si.text}", which is not SI', others)


def _fits(word: Unit, in_use: Sequence[Unit]) -> bool:
    """Return whether a word of a unit is the one in use for its dimension, or SI if none is."""
    if word.dimensions == DURATION and word.is_si:  # Derivatives are always per second.
        return True
    scales = {
        each.scale for each in in_use if word.dimensions and each.dimensions == word.dimensions
    }
    return (scales or {1.0}) == {word.scale}


def _temperature_scale(parameter: _Declared, value: Floats, signals: Sequence[_Declared]) -> str:
    if not signals:
        raise _guess(parameter, "no state or input shows which temperature scale they use", ["K"])
    scale = signals[0]
    if not all(each.unit.same_as(scale.unit) for each in signals):
        reason = "their temperatures are in several scales"
        raise _guess(parameter, reason, [each.text for each in signals])
    kelvins = conversion(parameter.name, parameter.text, "K")(value)
    is_usual = np.all((_USUAL_KELVINS[0] <= kelvins) & (kelvins <= _USUAL_KELVINS[1]))
    if scale.unit.offset and not (parameter.unit.offset or is_usual):
        reason = f'it may be a difference or a constant, and not a temperature like "{scale.name}"'
        raise _guess(parameter, reason, [scale.text])
    return scale.text


def _require_no_bare_degrees(parameter: _Declared, value: Floats) -> None:
    """Refuse "70 F", unless it is a fraction, as most capacitances and charges are."""
    name, text = parameter.name, parameter.text
    if (meaning := _LOOKS_LIKE_DEGREES.get(text)) and np.any((value >= 1) | (value <= 0)):
        raise _GuessError(
            f'parameter "{name}" is in "{text}", which means {meaning}. For a temperature, write '
            f'"deg{text}". For {meaning}, add units={{"{name}": "{text}"}}.'
        )


def _guess(parameter: _Declared, reason: str, others: Sequence[str]) -> _GuessError:
    choices = dict.fromkeys([parameter.text, *others])
    remedies = " or ".join(f'units={{"{parameter.name}": "{unit}"}}' for unit in choices)
    return _GuessError(
        f'parameter "{parameter.name}" is given in "{parameter.text}", but the equations may '
        f"expect another unit: {reason}. Say which they expect, as in {remedies}."
    )
