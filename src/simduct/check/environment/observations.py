"""Checks of the observation: for elements that are constant, clipped, badly scaled or too exact."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.check.environment.context import CheckContext
from simduct.check.environment.findings import abridged
from simduct.check.environment.probe_env import LARGEST_SENT, StepRecord
from simduct.core.task import Task
from simduct.core.values import PREVIOUS, Flags, Floats
from simduct.kernel.binding import Binding
from simduct.spaces.nesting import leaves, name_of, part_at

CODES = ("dead-observation", "clipped-observation", "observation-scale")

_ALWAYS = 0.9  # The share of steps that counts as always, under every way to play.
_LARGE, _SMALL = 100.0, 1e-3
_STARTS = 4  # An element must be the same at this many starts to count as constant.


@dataclass(frozen=True)
class _Element:
    """One number of the observation, over all steps that were played.

    `clipped` says in which steps it was at a limit. Its scale is checked only if it is `real`,
    which means a float.
    """

    name: str
    values: Floats
    clipped: Flags
    real: bool


def check_observations(context: CheckContext) -> None:
    """Report "dead-observation", "clipped-observation" and "observation-scale"."""
    steps = [(episode.player, record) for episode in context.played() for record in episode.steps]
    players, records = np.array([player for player, _ in steps]), [each for _, each in steps]
    if "space" in context.findings.found:
        context.findings.skip(CODES, "its observations do not fit their space")
        return
    elements = list(_elements(context, records))
    if not elements:
        context.findings.skip(CODES, "its observations are images, or no arrays")
    constant, clipped, unscaled = {}, [], []
    for each in elements:
        share = min(each.clipped[players == player].mean() for player in context.players)
        size = float(np.quantile(np.abs(each.values), 0.95))
        least, most = each.values.min(), each.values.max()
        if share >= _ALWAYS:
            clipped.append(f"{each.name} is at a limit in {each.clipped.mean():.0%} of the steps")
        elif least == most:
            constant[each.name] = each.values[0]
        elif each.real and (size > _LARGE or most - least < _SMALL):
            unscaled.append(f"{each.name} goes from {least:.4g} to {most:.4g}")
    varying = _set_by_start(context, records[0]) if constant else set()
    dead = [f"the agent always sees {n} as {v:g}" for n, v in constant.items() if n not in varying]
    during = f"In {len(steps):,} steps"
    if dead:
        context.report_unchanging("dead-observation", f"{during}: {abridged(dead)}.")
    for code, found in zip(CODES[1:], (clipped, unscaled), strict=True):
        if found:
            context.findings.add(code, f"{during}: {abridged(found)}.")


def check_true_values(context: CheckContext) -> None:
    """Report "true-value" if an observation is derived from a noisy signal without its noise."""
    if not context.simulated:
        context.findings.skip(["true-value"], "it is no simulated task")
        return
    task = context.simulated.task
    binding = Binding(task, context.simulated.chosen)
    found = [
        f'"{name}" is computed from "{source}"'
        for name in task.observations
        if name not in task.noisy
        for source in _noisy_sources(binding, name.removeprefix(PREVIOUS))
    ]
    if found:
        context.findings.add("true-value", f"Without the sensor's noise, {abridged(found)}.")


def _noisy_sources(binding: Binding, name: str) -> list[str]:
    """Return the signals that are observed with noise, and whose true values `name` depends on."""
    noisy, found = set(binding.task.noisy), [name]
    readings = {reading for reading, signal in binding.measured.items() if signal in noisy}
    for each in found:
        if each in binding.derived and each not in noisy and each not in binding.drives:
            reads = (read.removeprefix(PREVIOUS) for read in binding.derived[each].reads)
            signals = (binding.measured.get(read, read) for read in reads if read not in readings)
            found += [signal for signal in dict.fromkeys(signals) if signal not in found]
    return [each for each in found[1:] if each in noisy and each not in binding.actuators]


def _set_by_start(context: CheckContext, first: StepRecord) -> set[str]:
    """Return the names of the elements that differ from `first` after resets with new seeds.

    A slow environment has time for few episodes, in which a goal may happen to be the same.
    """
    starts, played = [first], {episode.seed for episode in context.played()}
    with context.guarded("trying other starts", "dead-observation"):
        for seed in sorted({*range(context.seed, context.seed + _STARTS)} - played):
            starts.append(context.probe.ask("start", 0, seed, slow=True))
    fitting = [record for record in starts if "space" not in record.flaws]
    return {each.name for each in _elements(context, fitting) if np.ptp(each.values) > 0}


def _elements(context: CheckContext, records: list[StepRecord]) -> Iterator[_Element]:
    if context.simulated:
        yield from _of_task(context.simulated.task, records)
        return
    for keys, leaf in leaves(context.properties.observation_space):
        values = [part_at(record.observation, keys) for record in records]
        yield from _of_leaf(name_of("observation", keys), leaf, values)


def _of_task(task: Task, records: list[StepRecord]) -> Iterator[_Element]:
    """Yield a task's observed elements. True values tell clipping from merely being at a limit."""
    columns = iter(np.array([each.observation for each in records], np.float64).T)
    for name, signal in task.observations.items():
        true = np.array(
            [np.ravel(each.signals.get(name, np.zeros(signal.size))) for each in records]
        )
        beyond = (true < signal.flat("low")) | (true > signal.flat("high"))
        for k, at in enumerate(np.ndindex(signal.shape)):
            clipped = beyond[:, k] & signal.clipped & (name in records[0].signals)
            yield _Element(f'"{name_of(name, at)}"', next(columns), clipped, True)


def _of_leaf(root: str, space: spaces.Space[Any], values: list[Any]) -> Iterator[_Element]:
    image = space.dtype == np.uint8 and len(space.shape or ()) > 1
    if space.shape is None or image or np.prod(space.shape) > LARGEST_SENT:
        return
    table = np.array(values, np.float64).reshape(len(values), -1)
    real = isinstance(space, spaces.Box) and space.dtype.kind == "f"
    at_limit = np.zeros(table.shape, np.bool_)
    if isinstance(space, spaces.Box) and real:
        at_limit = (table <= space.low.ravel()) | (table >= space.high.ravel())
        is_flag = (space.low.ravel() == 0) & (space.high.ravel() == 1) & at_limit.all(axis=0)
        at_limit &= ~is_flag
    for k, at in enumerate(np.ndindex(space.shape)):
        yield _Element(name_of(root, at), table[:, k], at_limit[:, k], real)
