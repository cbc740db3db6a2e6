"""Checks of what the agent gets to see."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.check.exam.findings import some
from simduct.check.exam.survey import Survey
from simduct.check.exam.witness import LARGEST_SENT
from simduct.core.task import Task
from simduct.core.values import Flags, Floats
from simduct.spaces.nesting import leaves, name_of, part_at

CODES = ("dead-observation", "clipped-observation", "observation-scale")

_ALWAYS = 0.9  # Of the steps, under every way to play.
_LARGE, _SMALL = 100.0, 1e-3


@dataclass(frozen=True)
class _Element:
    """`values` and `clipped` are over all steps. Only a `real` one has a scale."""

    name: str
    values: Floats
    clipped: Flags
    real: bool


def check_observations(survey: Survey) -> None:
    steps = [(trial.player, seen) for trial in survey.of() for seen in trial.steps]
    players, seen = np.array([player for player, _ in steps]), [each for _, each in steps]
    if "space" in survey.ledger.found:
        survey.ledger.skip(CODES, "its observations do not fit their space")
        return
    if survey.simulated:
        elements = list(_of_task(survey.simulated.task, seen))
    else:
        elements = list(
            _of_space("observation", survey.facts.observation_space, [s.observation for s in seen])
        )
    if not elements:
        survey.ledger.skip(CODES, "its observations are images, or no arrays")
    dead, clipped, unscaled = [], [], []
    for each in elements:
        share = min(each.clipped[players == player].mean() for player in survey.players)
        size = float(np.quantile(np.abs(each.values), 0.95))
        if share >= _ALWAYS:
            clipped.append(f"{each.name} is at a limit in {each.clipped.mean():.0%} of the steps")
        elif np.ptp(each.values) == 0:
            dead.append(f"the agent always sees {each.name} as {each.values[0]:g}")
        elif each.real and (size > _LARGE or np.ptp(each.values) < _SMALL):
            unscaled.append(
                f"{each.name} goes from {each.values.min():.4g} to {each.values.max():.4g}"
            )
    for code, found in zip(CODES, (dead, clipped, unscaled), strict=True):
        if found:
            survey.ledger.add(code, f"In {len(steps):,} steps: {some(found)}.", survey.seed)


def _of_task(task: Task, seen: list[Any]) -> Iterator[_Element]:
    """Here the true values tell clipping from a value that merely is its limit."""
    columns = iter(np.array([each.observation for each in seen], np.float64).T)
    for name, signal in task.observations.items():
        true = np.array([np.ravel(each.signals.get(name, np.zeros(signal.size))) for each in seen])
        beyond = (true < signal.flat("low")) | (true > signal.flat("high"))
        for k, at in enumerate(np.ndindex(signal.shape)):
            clipped = beyond[:, k] & signal.clipped & (name in seen[0].signals)
            yield _Element(f'"{name_of(name, at)}"', next(columns), clipped, True)


def _of_space(root: str, space: spaces.Space[Any], values: list[Any]) -> Iterator[_Element]:
    for keys, leaf in leaves(space):
        yield from _of_leaf(name_of(root, keys), leaf, [part_at(value, keys) for value in values])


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
