"""Finds out whether one model is another with its clock running at a different rate."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from simduct.core.errors import FaultError, quietly
from simduct.core.signal import Signal
from simduct.core.task import Task
from simduct.core.values import Floats
from simduct.envs.episodes import PlayedEpisode, first_episodes
from simduct.envs.make import make_vec
from simduct.kernel.binding import Binding
from simduct.targets.simulated import SimulatedTarget

_INSTANCES = 4
_STEPS = 200
_RATES = np.geomspace(1 / _STEPS, _STEPS, 2001)  # Half a percent apart.
_MOST_UNEXPLAINED = 0.02  # The share of the squared gap that a rate may leave unexplained.
_NOTICEABLE = 1.03


def clock_rate(
    first: SimulatedTarget,
    second: SimulatedTarget,
    played: Sequence[PlayedEpisode],
    names: Sequence[str],
    seed: int,
) -> float | None:
    """Return how many times as fast the second model runs, if that explains their difference.

    Both models start alike, and every input is held at a value that occurred in `played`. If only
    their clocks differ, the second's signals at a time t are the first's at the rate times t. The
    task's end conditions and slew limits are lifted for this, so it is never tried on a model that
    may be a real device.
    """
    if any(target.chosen.interface.wall_clock for target in (first, second)):
        return None
    episodes = [episode for episode in sorted(played, key=len)[-_INSTANCES:] if len(episode)]
    if not episodes:
        return None
    binding = Binding(first.task, first.chosen)

    def held(episode: PlayedEpisode, task: Task) -> Floats:
        return np.hstack([episode.signals[n][len(episode) // 2 + 1].ravel() for n in task.actions])

    def response(target: SimulatedTarget) -> list[Floats]:
        task = _open_loop_task(binding, target, names, episodes[0])
        starts = {
            name: np.array([episode.signals[name][0] for episode in episodes])
            for name in (*task.actions, *task.start)
        }
        actions = np.array([held(episode, task) for episode in episodes])
        options: dict[str, Any] = {"compile": False, "incidents": False, "fault_limit": _STEPS}
        options |= target.supervision
        with closing(make_vec(task, target.chosen, len(episodes), **options)) as envs, quietly():
            runs = first_episodes(envs, lambda _: actions, seed, _STEPS, starts)
        return [np.hstack([r.signals[n].reshape(len(r) + 1, -1) for n in names]) for r in runs]

    try:
        ones, others = response(first), response(second)
    except FaultError:
        return None
    spread = np.ptp(np.vstack(ones), axis=0)
    ones, others = ([e / np.where(spread > 0, spread, np.inf) for e in r] for r in (ones, others))
    unexplained = [_unexplained(ones, others, rate) for rate in _RATES.tolist()]
    rate = float(_RATES[np.argmin(unexplained)])
    explains = min(unexplained) < _MOST_UNEXPLAINED
    return rate if explains and max(rate, 1 / rate) > _NOTICEABLE else None


def _open_loop_task(
    binding: Binding, target: SimulatedTarget, names: Sequence[str], episode: PlayedEpisode
) -> Task:
    """Return a task whose actions are the model's inputs, with no delay or feedback between."""
    task, interface = binding.task, target.chosen.interface
    given = [n for n in interface.settable if n in {*task.actions, *task.start, *task.derived}]
    slots = Binding(task, target.chosen).slots
    declared = {**task.signals, **task.observations}

    def signal(name: str, **more: Any) -> Signal:
        slot, sane = binding.slots[name], getattr(declared.get(name), "sane", None)
        return Signal(slot.unit, shape=slot.shape, scaled=False, sane=sane, **more)

    def action(name: str) -> Signal:
        limits = interface.signals.get(name, Signal(shape=binding.slots[name].shape))
        to_task = slots[name].to_task
        low, high = (to_task(limits.flat(end)).reshape(limits.shape) for end in ("low", "high"))
        return signal(name, low=low, high=high, safe=np.clip(episode.signals[name][0], low, high))

    driven = [name for name in given if name in interface.inputs] or list(task.actions)
    actions = {name: action(name) for name in driven}
    return Task(
        period=task.period,
        horizon=_STEPS,
        actions=actions,
        observations={name: signal(name) for name in (*names, *given, *driven)},
        start={name: episode.signals[name][0] for name in given if name not in actions},
        rewards=[lambda: 0.0],
        dtype="float64",
    )


def _unexplained(ones: Sequence[Floats], others: Sequence[Floats], rate: float) -> float:
    """Return the squared gap after rescaling time by `rate`, as a share of the gap without."""
    with_rate = without = 0.0
    for slow, quick in zip(*((ones, others) if rate >= 1 else (others, ones)), strict=True):
        times = np.arange(len(quick)) * max(rate, 1 / rate)
        times = times[times <= len(slow) - 1]
        rescaled = np.column_stack([np.interp(times, range(len(slow)), each) for each in slow.T])
        with_rate += float(np.square(quick[: len(times)] - rescaled).sum())
        without += float(np.square(quick[: len(times)] - slow[: len(times)]).sum())
    return with_rate / without if without > 0 else np.inf
