"""One limit of a requirement in one case, and how recorded responses are measured against it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from simduct.core.errors import InputError
from simduct.core.units.conversion import conversion, parse_unit
from simduct.core.values import Floats, split_element
from simduct.core.verification.cases import Amount, one_quantity
from simduct.core.verification.requirements import PERCENT, Requirement
from simduct.kernel.binding import Binding
from simduct.learn.requirements import metrics
from simduct.learn.requirements.cases import BoundCase, Response
from simduct.learn.requirements.signals import measured_slot, read_value, written, written_time

# A signal that starts this close is at its reference: a share of it, or degrees of a temperature.
_CLOSE_SHARE, _CLOSE_DEGREES = 0.01, 0.1
_ROUNDING = 1e-9  # A value that equals its limit meets it, however the two were computed.
_HEAD_START = 0.1  # Of a step. A signal that is further ahead does not show the response to it.

CAUSES = {math.inf: "never settles", -math.inf: "ahead of the step"}
"""What it means if `Limit.measure` gives one of these in place of a value."""

Record = Mapping[str, Floats]
"""Signals by name, each with a row for each sample of a case and a column for each trial."""


@dataclass(frozen=True)
class Size:
    """A limit or a band as it was written.

    Attributes:
        factor: What one of `unit` is: in the signal's unit, in seconds, or as a share.
        is_relative: Whether it is a share of the step or of the reference.
    """

    number: float
    unit: str
    factor: float
    is_relative: bool = False

    def __str__(self) -> str:
        return written(self.number, self.unit, 6)

    def one(self, scale: Floats | float) -> Floats:
        """Return what one of `unit` is in the signal's unit, where 100% is `scale`."""
        return np.asarray(self.factor * (scale if self.is_relative else 1.0))


@dataclass(frozen=True)
class Limit:
    """The limit on one metric of one signal, whose unit is `unit`, in one case."""

    case: BoundCase
    signal: str
    unit: str
    reference: str | float | None
    metric: str
    size: Size
    band: Size | None
    period: float

    @property
    def label(self) -> str:
        name = f"settling to {self.band}" if self.band else self.metric.replace("_", " ")
        return f"{self.signal} {name}"

    def reference_in(self, record: Record) -> Floats:
        """Return the reference at each sample of each trial. Without one, it is 0."""
        if isinstance(self.reference, str):
            return record[self.reference]
        return np.broadcast_to(self.reference or 0.0, record[self.signal].shape)

    def step_and_scale(self, record: Record, response: Response) -> tuple[Floats, Floats]:
        """Return for each trial the step of the reference, which may be 0, and what 100% is."""
        reference = self.reference_in(record)
        level = np.abs(reference[response.first : response.stop]).max(axis=0)
        step = np.zeros_like(level)
        if self._steps_in(response):
            step = reference[response.stop - 1] - reference[response.first - 1]
        elif response.is_start:
            step = reference[0] - record[self.signal][0]
            close = _CLOSE_DEGREES if self._is_temperature else _CLOSE_SHARE * level
            step = np.where(np.abs(step) > close, step, 0.0)
        return step, np.where(step == 0, level, np.abs(step))

    def measure(self, record: Record) -> tuple[Floats, Floats]:
        """Return each trial's worst value over the responses, in the limit's unit, and its ratio.

        The ratio is of the value to the limit. Where the value is one of the `CAUSES`, the ratio
        is above 1, and grows with how far the signal is from where it should be.
        """
        signal, values, ratios = record[self.signal], [], []
        errors = signal - self.reference_in(record)
        for response in self.case.responses:
            part = slice(response.first, response.stop)
            error, (step, scale) = errors[part], self.step_and_scale(record, response)
            self._require_scale(step, scale)
            if self.band:
                band = self.band.number * self.band.one(scale)
                value = metrics.settling_periods(error, band) * self.period
                outside = metrics.peak(error[metrics.steady_from(len(error)) :]) / band
                graded = np.where(np.isinf(value), len(error) * self.period * outside, value)
            elif self.metric == "overshoot":
                value = graded = metrics.overshoot(error, step)
            elif self.metric in ("peak", "effort"):
                value = graded = getattr(metrics, self.metric)(signal[part])
            else:
                value = graded = getattr(metrics, self.metric)(error)
            ratio = graded / self.size.one(scale) / self.size.number
            ratio[np.abs(ratio - 1) < _ROUNDING] = 1.0
            ahead = self._head_start(errors, response, step, scale)
            is_void = (ahead > 1) & (ratio <= 1)
            values.append(np.where(is_void, -math.inf, value / self.size.one(scale)))
            ratios.append(np.where(is_void, ahead, ratio))
        worst = np.argmax(ratios, axis=0)[None]
        return np.take_along_axis(np.array(values), worst, 0)[0], np.max(ratios, axis=0)

    def _steps_in(self, response: Response) -> bool:
        reference = self.reference
        return isinstance(reference, str) and split_element(reference)[0] in response.stepped

    def _head_start(
        self, errors: Floats, response: Response, step: Floats, scale: Floats
    ) -> Floats:
        """Return how far the signal is toward a step before it is made, where 1 is too far.

        A motor that has not yet come up to speed would otherwise pass a test of its braking.
        """
        if not (self._steps_in(response) and (self.band or self.metric == "overshoot")):
            return np.zeros_like(step)
        size = self.band or self.size
        allowed = np.maximum(_HEAD_START * np.abs(step), size.number * size.one(scale))
        return np.asarray(errors[response.first - 1] * np.sign(step) / allowed)

    @property
    def _is_temperature(self) -> bool:
        return parse_unit(self.signal, self.unit).is_temperature

    def _require_scale(self, step: Floats, scale: Floats) -> None:
        """Refuse a percentage of 0, or of a temperature, whose size depends on its unit."""
        if not (self.band or self.size).is_relative:
            return
        if not scale.all() or (self._is_temperature and not step.all()):
            part = "band" if self.band else self.metric
            raise InputError(
                f'In the case "{self.case.name}", the {part} of "{self.signal}" is a percentage, '
                f"but the reference does not step and is {'a temperature' if scale.all() else 0}. "
                f'Give it in the signal\'s unit, as in {part}="{written(0.5, self.unit)}".'
            )


def bind_limits(binding: Binding, case: BoundCase, requirement: Requirement) -> list[Limit]:
    """Return the limits that a requirement sets in a case, or raise for a wrong name or unit."""
    name, period = requirement.signal, binding.task.period
    unit = measured_slot(binding, "A requirement", name).unit or ""
    reference, limits = _reference(binding, requirement), []
    for metric, given in requirement.limits.items():
        what, band = f'The {metric} of "{name}"', None
        if metric == "settling_time":
            number, own = one_quantity(what, given)
            size = Size(number, own or "s", conversion(what, own or "s", "s").scale)
            band = _size(f'The band of "{name}"', requirement.band, unit, may_be_relative=True)
            _require_time_to_settle(what, case, size, period)
        elif metric in ("peak", "effort"):
            size = _level(what, given, unit)
        else:
            size = _size(what, given, unit, may_be_relative=reference is not None)
        limits.append(Limit(case, name, unit, reference, metric, size, band, period))
    return limits


def _reference(binding: Binding, requirement: Requirement) -> str | float | None:
    name, given = requirement.signal, requirement.reference
    what = f'The reference of "{name}"'
    if given is None:
        return None
    if not (isinstance(given, str) and requirement.follows_signal):
        return float(read_value(binding, what, name, given))
    unit, own = measured_slot(binding, what, given).unit, binding.slot_of(name).unit
    if given == name:
        raise InputError(f"{what} is that signal itself. Name its target, or give a value.")
    if unit and own and not parse_unit(what, unit).same_as(parse_unit(what, own)):
        raise InputError(
            f'{what} is "{given}", in "{unit}", but "{name}" is in "{own}". Name its target, and '
            "give both one unit in the task's signals."
        )
    return given


def _size(what: str, given: Amount, unit: str, *, may_be_relative: bool) -> Size:
    """Return a distance between two values of a signal, to which no unit's offset applies."""
    number, own = one_quantity(what, given)
    if own in PERCENT and may_be_relative:
        return Size(number, "%", 0.01, is_relative=True)
    if own is None and unit and not (unit in PERCENT and may_be_relative):
        share = f' or "{number:g}%"' * may_be_relative
        raise InputError(f'{what} has no unit. Write "{written(number, unit)}"{share}.')
    if own in PERCENT and parse_unit(what, unit).dimensions:
        raise InputError(
            f"{what} is a percentage, but there is no reference for it to be a share of. Give it "
            f'in the signal\'s unit, as in "{written(0.5, unit)}".'
        )
    return Size(number, own or "", conversion(what, own or unit, unit).scale)


def _level(what: str, given: Amount, unit: str) -> Size:
    """Return a limit on a signal's own value, which a temperature takes on its own scale."""
    size = _size(what, given, unit, may_be_relative=False)
    if (convert := conversion(what, size.unit or unit, unit)).offset:
        raise InputError(
            f'{what} is {size}, but the signal is in "{unit}". Write '
            f'"{written(convert(size.number), unit, 6)}" if it is a temperature, or '
            f'"{written(size.number * size.factor, unit, 6)}" if it is a difference of two.'
        )
    return size


def _require_time_to_settle(what: str, case: BoundCase, size: Size, period: float) -> None:
    room = period * min(metrics.steady_from(each.stop - each.first) for each in case.responses)
    if size.number * size.factor > room * (1 + _ROUNDING):
        raise InputError(
            f'{what} may be {size}, but the case "{case.name}" can show at most '
            f"{written_time(room)}, as a signal must stay settled for the last fifth of a "
            "response. Give the case a longer duration, or confine the requirement to other cases."
        )
