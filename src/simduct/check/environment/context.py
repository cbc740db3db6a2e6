"""Plays the episodes that all checks use: at random, at the extremes, idle and scripted."""

import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from simduct.check.environment.contract import FlawError
from simduct.check.environment.findings import Findings
from simduct.check.environment.probe_client import Player, ProbeClient, ProbedEpisode
from simduct.check.environment.probe_env import EnvProperties
from simduct.core.errors import InputError
from simduct.spaces.elements import extremes
from simduct.spaces.nesting import nested
from simduct.targets.simulated import SimulatedTarget
from simduct.targets.target import Target
from simduct.workers.instances import Factory

RANDOM, SCRIPTED, IDLE, BANG_BANG = "random", "scripted", "idle", "bang-bang"

_LONGEST = 2000  # The most steps of an episode.
_FAR = 100.0  # The extreme of an action that has no limit.
# For each way to play: the fewest episodes, and the most episodes, steps and seconds.
_FEWEST, _EPISODES, _STEPS, _SECONDS = 3, 20, 1000, 1.25
_SHARES, _EXTREME_SHARE = {RANDOM: 2.0, SCRIPTED: 1.0, IDLE: 1.0}, 0.6  # Factors on the most.
_EPISODE_SECONDS = 5.0


@dataclass
class CheckContext:
    """What the checks share: the target, its workers, the played episodes and the findings.

    Attributes:
        factory: Makes one instance of the environment, in a worker.
        new_probe: Makes a client with a new process of its own.
        probe: The client that plays the episodes.
        second: A client for another process, which starts when it is first asked.
        effort: A factor on how long each check may take.
    """

    target: Target
    factory: Factory
    properties: EnvProperties
    new_probe: Callable[[], ProbeClient]
    probe: ProbeClient
    second: ProbeClient
    findings: Findings
    seed: int
    effort: float
    episodes: list[ProbedEpisode] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A served or a Gymnasium environment says this only once it has been opened.
        if self.target.follows_wall_clock(self.properties):
            raise InputError(
                f"{self.target.name} follows the wall clock, so it may be a real machine, and a "
                "check plays extreme actions. Check the task on another model."
            )

    @property
    def simulated(self) -> SimulatedTarget | None:
        """The target if it is a simulated task, for the checks that examine a task or its model."""
        return self.target if isinstance(self.target, SimulatedTarget) else None

    def played(self, *players: str) -> list[ProbedEpisode]:
        """Return the episodes that have a step, of these players or by default of all."""
        return [t for t in self.episodes if len(t) and (not players or t.player in players)]

    @property
    def players(self) -> list[str]:
        """The ways to play that took a step, in the order in which they were played."""
        return list(dict.fromkeys(episode.player for episode in self.played()))

    def affordable(
        self, episodes: list[ProbedEpisode], seconds: float = _SECONDS
    ) -> list[ProbedEpisode]:
        """Return the first episode, and as many more as can be repeated in `seconds`."""
        spent = itertools.accumulate(episode.seconds for episode in episodes)
        return episodes[: max(sum(each <= seconds * self.effort for each in spent), 1)]

    def timer(self, seconds: float) -> Callable[[], bool]:
        """Return a function that says whether `seconds`, scaled by the effort, have passed."""
        until = time.perf_counter() + seconds * self.effort
        return lambda: time.perf_counter() > until

    def report_at(self, episode: ProbedEpisode, step: int, code: str, evidence: str) -> None:
        """Record a finding that showed at one step of an episode."""
        self.findings.add(code, f"At {episode.moment(step)}: {evidence}", episode.seed)

    def report_unchanging(self, code: str, evidence: str) -> None:
        """Record that something never changed, unless no episode lasted long enough to tell."""
        if all(episode.broken for episode in self.played()):
            self.findings.skip([code], "an error stopped every episode")
        else:
            self.findings.add(code, evidence)

    @contextmanager
    def guarded(self, doing: str, *codes: str) -> Iterator[None]:
        """Turn a `FlawError` in the block into a finding, and skip the checks `codes`."""
        try:
            yield
        except FlawError as flaw:
            code, evidence = flaw.args
            self.findings.add(code, f"While {doing}: {evidence}")
            self.findings.skip(codes, f'it met the error "{code}"')


def play_all(context: CheckContext) -> None:
    """Play some episodes in each way, and record them and their flaws in the context.

    The first random episode is that of a new instance, and the second has no seed of its own.
    """
    longest = min(context.properties.horizon or 10**12, round(_LONGEST * max(context.effort, 1)))
    for name, new_player in _players(context).items():
        share, steps = _SHARES.get(name, _EXTREME_SHARE), 0
        scale, expired = context.effort * share, context.timer(_SECONDS * share)
        starts = ((context.seed + k, True) for k in itertools.count(1))
        firsts = [(context.seed, True), *[(context.seed, False)] * (name == RANDOM)]
        for number, (seed, seeded) in enumerate(itertools.chain(firsts, starts), 1):
            context.episodes.append(episode := ProbedEpisode(name, seed, seeded))
            _play(context, episode, new_player(seed if seeded else 2**31 + seed), longest)
            if {"hang", "api"} & context.findings.found.keys():
                return
            steps += len(episode)
            enough = number >= _EPISODES * scale or (steps >= _STEPS * scale and number >= _FEWEST)
            if episode.broken or enough or expired():
                break


def _play(context: CheckContext, episode: ProbedEpisode, player: Player, longest: int) -> None:
    try:
        context.probe.play(episode, player, longest, _EPISODE_SECONDS * max(context.effort, 1))
    except FlawError as flaw:
        code, evidence = flaw.args
        action = f", with the action {_shown(episode.actions[-1])}" if episode.actions else ""
        gap = "\n" if "\n" in evidence else " "
        context.findings.add(
            code, f"At {episode.moment(len(episode.actions))}{action}:{gap}{evidence}", episode.seed
        )
    for step, record in enumerate(episode.steps):
        for code, evidence in record.flaws.items():
            context.report_at(episode, step, code, evidence)


def _shown(action: Any) -> str:
    return f"{action.tolist() if isinstance(action, np.ndarray | np.generic) else action!r:.120}"


def _players(context: CheckContext) -> dict[str, Callable[[int], Player]]:
    """Return, for each way to play, a function that makes an episode's player from its seed."""
    target, space = context.target, context.properties.action_space

    def drawing(draw: Callable[[spaces.Space[Any]], Any]) -> Callable[[int], Player]:
        def new(seed: int) -> Player:
            (own := copy.deepcopy(space)).seed(seed)
            return lambda _: draw(own)

        return new

    def idle(_: int) -> Player:
        action = target.idle_action(space)
        return lambda _: action

    def scripted(_: int) -> Player:
        policy = target.scripted_policy()
        return lambda observation: policy(observation[None])[0]

    players = {RANDOM: drawing(lambda own: own.sample())}
    for name, high in {"lowest": 0, "highest": 1, BANG_BANG: 0.5}.items():
        players[name] = drawing(functools.partial(_extreme, high=high))
    if target.has_signals or target.is_live:
        players[IDLE] = idle
    return players | ({SCRIPTED: scripted} if target.has_scripted else {})


def _extreme(space: spaces.Space[Any], high: float) -> Any:
    """Return an action in which each element is at its high with probability `high`, else low."""

    def part(_: object, leaf: spaces.Space[Any]) -> Any:
        if not (ends := extremes(leaf, _FAR)):
            return leaf.sample()
        action = np.where(leaf.np_random.random(leaf.shape) < high, ends[1], ends[0])
        return action[()] if isinstance(leaf, spaces.Discrete) else action

    return nested(space, part)
