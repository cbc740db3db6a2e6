"""The charts of a case: the players' responses on top of each other, with the limits as a mask."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from simduct.core.values import Array, Floats
from simduct.draw.strips import COLORS
from simduct.learn.requirements.limits import Limit
from simduct.learn.requirements.signals import time_unit
from simduct.verify.traces import Key, last_fifth
from simduct.verify.verification import LEARNED, SCRIPTED, CaseResult, Verification
from simduct.view.charts import Chart, Zone

_PLAYER_COLORS = {LEARNED: COLORS[0], SCRIPTED: COLORS[1]}
_GIVEN_COLOR = "#555555"  # For a reference or a load.
_LEAD_IN = 0.1  # How much is shown before the first step, as a share of what follows it.
_MOST_JUMPS = 20
_HEIGHT = 220  # Points.
_CLOSE_UP = 3, 6  # The least and the most for half the height of a close-up, in bands.

CAPTION = (
    "A line is the nominal trial, and the shade around it holds all trials. A response must stay "
    "out of the grey areas, whose red edges are the limits. Pale red lines limit a mean."
)


def case_charts(verification: Verification, result: CaseResult) -> list[Chart]:
    """Return the charts of the limited signals, then of the actions, and then of the loads."""
    return list(_CaseCharts(verification, result).charts())


class _CaseCharts:
    """Draws one case, over a time axis that all its charts share."""

    def __init__(self, verification: Verification, result: CaseResult) -> None:
        self._plan, self._case, self._traces = verification.plan, result.case, result.traces
        self._own = result.traces[verification.subject]
        # The mask follows from the nominal trial, and is due also after that has stopped.
        self._nominal = {
            name: np.where(np.isnan(each), each[np.isfinite(each)][-1], each)
            for name, each in self._own.nominal.items()
        } | {name: course[:, None] for name, course in result.case.courses.items()}
        period, first = self._plan.task.period, result.case.responses[0].first
        self._time_unit, size = time_unit(result.case.length * period)
        self._period = period / size
        self._times = np.arange(result.case.length + 1) * self._period
        self._shown = slice(max(first - math.ceil(_LEAD_IN * (len(self._times) - first)), 0), None)

    def charts(self) -> Iterator[Chart]:
        limits, case = self._plan.limits[self._case.name], self._case
        actions = [name for name, signal in self._plan.task.actions.items() if not signal.shape]
        for name in dict.fromkeys([*(each.signal for each in limits), *actions]):
            own = [each for each in limits if each.signal == name]
            yield self._whole(name, own)
            masked = [each for each in own if each.band or each.metric == "overshoot"]
            for reference in dict.fromkeys(each.reference for each in masked):
                yield from self._close_up([each for each in masked if each.reference == reference])
            if steady := [each for each in own if each.metric in ("steady_error", "ripple")]:
                yield self._last_fifth(max(steady, key=lambda each: each.metric == "steady_error"))
        shown = {name for each in limits for name in (each.signal, each.reference)}
        for name in (each for each in case.courses if each not in shown):
            curves = {name: _held(self._times[self._shown], case.courses[name][self._shown])}
            axes, title = (self._time_label, self._label(name)), f"{name}, as the case drives it"
            yield Chart(*axes, curves, colors={name: _GIVEN_COLOR}, title=title, height=_HEIGHT)

    def _whole(self, name: str, limits: Sequence[Limit]) -> Chart:
        """Return a signal with its reference, and with the mask if all trials have the same one."""
        zones, given = [], {}
        for limit in limits:
            if limit.metric == "peak":
                top, start = limit.size.number * limit.size.factor, self._case.responses[0].first
                is_negative = any(
                    (each[name].low < -top / 2).any() for each in self._traces.values()
                )
                zones += _outside(
                    self._times[start], self._times[-1], -top if is_negative else -math.inf, top
                )
            elif limit.reference is not None:
                reference = limit.reference_in(self._nominal)[:, 0]
                given[limit.reference if isinstance(limit.reference, str) else "reference"] = (
                    reference
                )
                zones += self._mask(limit, reference) if self._is_steady(limit) else []
        title = f"{name}, the action" if name in self._plan.task.actions else name
        return self._chart(name, self._shown, title, self._label(name), given, zones=zones)

    def _close_up(self, limits: Sequence[Limit]) -> Iterator[Chart]:
        """Yield the distance from one reference on the scale of its band, if that shows more."""
        name, zeros = limits[0].signal, np.zeros_like(self._times)
        zones = [zone for limit in limits for zone in self._mask(limit, zeros)]
        edges = [abs(y) for zone in zones for y in (zone.low, zone.high) if math.isfinite(y)]
        if not edges:
            return
        least, most = (bands * min(edges) for bands in _CLOSE_UP)
        reach = float(np.clip(1.25 * max(edges), least, most))
        traces = (each[name] for each in self._traces.values())
        ends = np.concatenate([end[self._shown] for t in traces for end in (t.low, t.high)])
        if not self._is_steady(limits[0]) or (np.abs(ends - ends[0]) > 2 * reach).any():
            yield self._error(limits[0], self._shown, "close up", zones=zones, view=(-reach, reach))

    def _last_fifth(self, limit: Limit) -> Chart:
        """Return the end of the last response, on a scale that is no finer than the limit."""
        part, last = last_fifth(self._case), self._case.responses[-1]
        _, scale = limit.step_and_scale(self._nominal, last)
        bound = limit.size.number * limit.size.one(scale).item()
        traces = [each[self._key(limit)] for each in self._traces.values()]
        ends = np.concatenate([[bound], *(end[part] for t in traces for end in (t.low, t.high))])
        reach = 1.1 * float(np.fmax.reduce(np.abs(ends), initial=limit.size.factor * 1e-9))
        lines = [-bound, bound] if limit.metric == "steady_error" else []
        return self._error(limit, part, "in the last fifth", limits=lines, view=(-reach, reach))

    def _error(self, limit: Limit, part: slice, title: str, **options: Any) -> Chart:
        """Return a chart of a signal's distance from the limit's reference, or from its mean."""
        name = limit.signal
        source = limit.reference if isinstance(limit.reference, str) else "reference"
        source = "its mean" if limit.metric == "ripple" else source
        axis = self._label(name, f"{name} \N{MINUS SIGN} {source}")
        return self._chart(self._key(limit), part, f"{name}, {title}", axis, **options)

    def _key(self, limit: Limit) -> Key:
        limits = self._plan.limits[self._case.name]
        return next(place for place, each in enumerate(limits) if each is limit)

    def _mask(self, limit: Limit, reference: Floats) -> list[Zone]:
        """Return the areas around `reference` that a limit on overshoot or settling forbids."""
        zones = []
        for response in self._case.responses if limit.band or limit.metric == "overshoot" else ():
            step, scale = (float(v.item()) for v in limit.step_and_scale(self._nominal, response))
            size, level = limit.band or limit.size, reference[response.first]
            reach = size.number * float(size.one(scale))
            low, high = level - reach, level + reach
            start, end = (
                response.first * self._period,
                min(response.stop, self._case.length) * self._period,
            )
            if limit.band:
                start += limit.size.number * limit.size.factor / limit.period * self._period
            elif step:
                low, high = (-math.inf, high) if step > 0 else (low, math.inf)
            zones += _outside(start, end, low, high)
        return zones

    def _is_steady(self, limit: Limit) -> bool:
        """Return whether a reference has one value throughout each response of all trials."""
        if not isinstance(limit.reference, str):
            return True
        trace = self._own[limit.reference]
        parts = (slice(each.first, each.stop) for each in self._case.responses)
        ends = (np.concatenate([trace.low[part], trace.high[part]]) for part in parts)
        return not any((np.abs(each - each[0]) > 0).any() for each in ends)

    def _chart(
        self,
        key: Key,
        part: slice,
        title: str,
        axis: str,
        given: dict[str, Floats] | None = None,
        **options: Any,
    ) -> Chart:
        times, given = self._times[part], given or {}
        traces = {player: each[key] for player, each in reversed(list(self._traces.items()))}
        curves = {label: _held(times, each[part]) for label, each in given.items()}
        curves |= {player: (times, each.nominal[part]) for player, each in traces.items()}
        return Chart(
            self._time_label,
            axis,
            curves,
            dashed=list(given),
            envelopes={
                player: (each.low[part], each.high[part]) for player, each in traces.items()
            },
            colors=dict.fromkeys(given, _GIVEN_COLOR) | _PLAYER_COLORS,
            title=title,
            height=_HEIGHT,
            **options,
        )

    @property
    def _time_label(self) -> str:
        return f"time ({self._time_unit.replace('us', 'µs')})"

    def _label(self, name: str, text: str = "") -> str:
        unit = self._plan.binding.slot_of(name).unit
        return (text or name) + f" ({unit})" * bool(unit)


def _held(times: Array, values: Array) -> tuple[Array, Array]:
    """Return the points of a signal that jumps, with upright edges. Any other is left as it is."""
    jumps = np.flatnonzero(np.diff(values)) + 1
    if len(jumps) > _MOST_JUMPS:
        return times, values
    corners = np.sort([0, *(jumps - 1), *jumps, len(values) - 1])
    return times[np.sort([0, *jumps, *jumps, len(values) - 1])], values[corners]


def _outside(start: float, end: float, low: float, high: float) -> list[Zone]:
    """Return the areas below `low` and above `high`, of which an infinite end has none."""
    zones = Zone(start, end, -math.inf, low), Zone(start, end, high, math.inf)
    return [zone for zone in zones if zone.low < zone.high]
