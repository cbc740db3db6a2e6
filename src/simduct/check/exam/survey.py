"""Plays the episodes on which all checks stand: at random, at the extremes, idle and scripted."""

import copy
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.check.exam.contract import FlawError
from simduct.check.exam.findings import Ledger
from simduct.check.exam.subject import Player, Subject, Trial
from simduct.check.exam.witness import Facts
from simduct.core.errors import InputError
from simduct.spaces.elements import extremes
from simduct.spaces.nesting import nested
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target

RANDOM, SCRIPTED, IDLE, BANG_BANG = "random", "scripted", "idle", "bang-bang"

_LONGEST = 2000  # Steps of an episode.
_FAR = 100.0  # The extreme of an action that has no limit.
# For each way to play: the fewest episodes, and the most episodes, steps and seconds.
_FEWEST, _EPISODES, _STEPS, _SECONDS = 3, 20, 1000, 1.25
_SHARES, _EXTREME_SHARE = {RANDOM: 2.0, SCRIPTED: 1.0, IDLE: 1.0}, 0.6  # They scale the most.
_EPISODE_SECONDS = 5.0


@dataclass
class Survey:
    """What the checks share. `effort` scales how long each may take.

    `second` is another process, which starts when it is first asked.
    """

    target: Target
    facts: Facts
    new_subject: Callable[[], Subject]
    subject: Subject
    second: Subject
    ledger: Ledger
    seed: int
    effort: float
    trials: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.target.follows_wall_clock(self.facts):  # It is served, or somebody's environment.
            raise InputError(
                f"{self.target.name} follows the wall clock, so it may be a real machine, and a "
                "check plays extreme actions. Check the task on another model."
            )

    @property
    def simulated(self) -> SimulatedTarget | None:
        """The target if it is a simulated task, for the checks that examine a task or its model."""
        return self.target if isinstance(self.target, SimulatedTarget) else None

    def of(self, *players: str) -> list[Trial]:
        """Those that have a step, of these players or of all."""
        return [t for t in self.trials if len(t) and (not players or t.player in players)]

    @property
    def players(self) -> list[str]:
        return list(dict.fromkeys(trial.player for trial in self.of()))

    def affordable(self, trials: list[Trial], seconds: float = _SECONDS) -> list[Trial]:
        """The first, and as many more as can be repeated in that time."""
        spent = itertools.accumulate(trial.seconds for trial in trials)
        return trials[: max(sum(each <= seconds * self.effort for each in spent), 1)]

    @contextmanager
    def guarded(self, doing: str, seed: int, *codes: str) -> Iterator[None]:
        """A flaw is a finding of its own, and the checks that it cut short count as skipped."""
        try:
            yield
        except FlawError as flaw:
            code, evidence = flaw.args
            self.ledger.add(code, f"While {doing}: {evidence}", seed)
            self.ledger.skip(codes, f'it met the error "{code}"')


def play_all(survey: Survey) -> None:
    """The first random episode is that of a new instance, and the second has no seed of its own."""
    longest = min(survey.facts.horizon or 10**12, round(_LONGEST * max(survey.effort, 1)))
    for name, new_player in _players(survey).items():
        scale = survey.effort * _SHARES.get(name, _EXTREME_SHARE)
        began, steps = time.perf_counter(), 0
        starts = ((survey.seed + k, True) for k in itertools.count(1))
        firsts = [(survey.seed, True), *[(survey.seed, False)] * (name == RANDOM)]
        for number, (seed, seeded) in enumerate(itertools.chain(firsts, starts), 1):
            survey.trials.append(trial := Trial(name, seed, seeded))
            _play(survey, trial, new_player(seed if seeded else 2**31 + seed), longest)
            if {"hang", "api"} & survey.ledger.found.keys():
                return
            steps += len(trial)
            enough = number >= _EPISODES * scale or (steps >= _STEPS * scale and number >= _FEWEST)
            if trial.broken or enough or time.perf_counter() - began > _SECONDS * scale:
                break


def _play(survey: Survey, trial: Trial, player: Player, longest: int) -> None:
    try:
        survey.subject.play(trial, player, longest, _EPISODE_SECONDS * max(survey.effort, 1))
    except FlawError as flaw:
        code, evidence = flaw.args
        action = f", with the action {_shown(trial.actions[-1])}" if trial.actions else ""
        gap = "\n" if "\n" in evidence else " "
        survey.ledger.add(
            code, f"At {trial.moment(len(trial.actions))}{action}:{gap}{evidence}", trial.seed
        )
    for step, seen in enumerate(trial.steps):
        for code, evidence in seen.flaws.items():
            survey.ledger.add(code, f"At {trial.moment(step)}: {evidence}", trial.seed)


def _shown(action: Any) -> str:
    return f"{action.tolist() if isinstance(action, np.ndarray | np.generic) else action!r:.120}"


def _players(survey: Survey) -> dict[str, Callable[[int], Player]]:
    """Each makes the player of an episode from its seed."""
    target, space = survey.target, survey.facts.action_space

    def random(seed: int) -> Player:
        (own := copy.deepcopy(space)).seed(seed)
        return lambda _: own.sample()

    def extreme(high: float) -> Callable[[int], Player]:
        def new(seed: int) -> Player:
            (own := copy.deepcopy(space)).seed(seed)
            return lambda _: _extreme(own, high)

        return new

    def idle(_: int) -> Player:
        action = target.idle_action(space)
        return lambda _: action

    def scripted(_: int) -> Player:
        policy = target.scripted_policy()
        return lambda observation: policy(observation[None])[0]

    players = {
        RANDOM: random,
        "lowest": extreme(0),
        "highest": extreme(1),
        BANG_BANG: extreme(0.5),
    }
    if target.has_signals or target.is_live:
        players[IDLE] = idle
    return players | ({SCRIPTED: scripted} if target.has_scripted else {})


def _extreme(space: spaces.Space[Any], high: float) -> Any:
    """Each element is at its high with that probability, and else at its low."""
    return nested(space, lambda _, leaf: _extreme_part(leaf, high))


def _extreme_part(space: spaces.Space[Any], high: float) -> Any:
    if not (ends := extremes(space, _FAR)):
        return space.sample()
    action = np.where(space.np_random.random(space.shape) < high, ends[1], ends[0])
    return action[()] if isinstance(space, spaces.Discrete) else action
