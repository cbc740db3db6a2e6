"""Checks that each element of the action does something."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.check.environment.context import RANDOM, CheckContext
from simduct.check.environment.contract import digest
from simduct.check.environment.findings import abridged
from simduct.check.environment.probe_env import StepRecord
from simduct.core.values import PREVIOUS
from simduct.spaces.elements import extremes
from simduct.spaces.nesting import Keys, leaves, name_of, nested, part_at

Pin = Callable[[Any, int], Any]
"""A function that returns an action with one element at its low (0) or its high (1)."""

_EPISODES, _SECONDS = 4, 4.0


def check_actions(context: CheckContext) -> None:
    """Report "dead-action" for the elements that change nothing when held at either limit.

    A task's action must move another signal. That it costs effort, or is observed, is no effect.
    """
    target, until = context.simulated, time.perf_counter() + _SECONDS * context.effort
    pins = list(_pins("action", context.properties.action_space))
    owners = [""] * len(pins)
    if target:
        named = [(n, at) for n, s in target.task.actions.items() for at in np.ndindex(s.shape)]
        pins = [(f'"{name_of(*each)}"', pin) for each, (_, pin) in zip(named, pins, strict=True)]
        owners = [name for name, _ in named]
    episodes = context.affordable([t for t in context.played(RANDOM) if t.seeded][:_EPISODES], 1)

    def effect(record: StepRecord, owner: str) -> bytes:
        others = {
            n: each for n, each in record.signals.items() if n.removeprefix(PREVIOUS) != owner
        }
        return digest(others) if owner else record.outcome

    def matters(pin: Pin, owner: str) -> bool:
        for episode, end in ((episode, end) for episode in episodes for end in (0, 1)):
            again = context.probe.repeat(
                episode, 0, [pin(action, end) for action in episode.actions]
            )
            if any(
                effect(a, owner) != effect(b, owner)
                for a, b in zip(episode.steps, again, strict=False)
            ):
                return True
        return False

    dead = []
    with context.guarded("holding an action at a limit", context.seed, "dead-action"):
        for (name, pin), owner in zip(pins, owners, strict=True):
            if not matters(pin, owner):
                dead.append(name)
            if dead and time.perf_counter() > until:
                break
    if dead:
        held = f"Held at either limit over {len(episodes)} episodes,"
        context.findings.add(
            "dead-action", f"{held} these did nothing: {abridged(dead)}.", context.seed
        )
    if not pins:
        context.findings.skip(["dead-action"], "its actions are no arrays")


def _pins(name: str, space: spaces.Space[Any]) -> Iterator[tuple[str, Pin]]:
    """Yield the name of each element of the action, and the function that holds it at a limit."""
    for keys, leaf in leaves(space):
        if not (ends := extremes(leaf)):
            continue
        for at in np.ndindex(leaf.shape or ()):
            pin = functools.partial(_pin_element, at, ends)
            yield name_of(name, keys + at), functools.partial(_pin_part, space, keys, pin)


def _pin_part(space: spaces.Space[Any], keys: Keys, pin: Pin, action: Any, end: int) -> Any:
    pinned = pin(part_at(action, keys), end)
    return nested(space, lambda way, _: pinned if way == keys else part_at(action, way))


def _pin_element(at: tuple[int, ...], ends: tuple[Any, Any], action: Any, end: int) -> Any:
    pinned = np.array(action)
    pinned[at] = np.asarray(ends[end])[at]
    return pinned if isinstance(action, np.ndarray) else pinned[()]
