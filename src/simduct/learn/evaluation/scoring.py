"""Measures the returns of policies, each on the same episodes."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from simduct.core.errors import FaultError, InputError, log, require_count
from simduct.core.values import TIME, Array, Floats
from simduct.envs.agents.instances import EachAgent, for_learning
from simduct.envs.episodes import Play
from simduct.faults.incidents import Folder
from simduct.learn.command_reader import CommandReader
from simduct.learn.evaluation.blocks import BlockSums, interval_of_episodes
from simduct.learn.evaluation.chatter import Chatter, ChatterSums, chatter_of
from simduct.learn.evaluation.held_out import on_unseen_events
from simduct.learn.evaluation.intervals import Interval
from simduct.learn.evaluation.leads import ReturnLead, paired_lead
from simduct.learn.learned_players import learned_player
from simduct.learn.playing import Playing
from simduct.learn.seeds import evaluation_seed
from simduct.policy.guard.guard import Guard
from simduct.policy.policy import Policy
from simduct.policy.seen import new_from
from simduct.spaces.elements import OPEN_END
from simduct.spaces.nesting import Space
from simduct.targets.changes import require_same_wiring
from simduct.targets.target import Target

MOST_EPISODES = 1_000_000
LONGEST_ENDLESS_EPISODE = 10_000  # Steps, where the environment states no limit of its own.
RIVALS = "random", "idle", "scripted"

_STEPS_AT_ONCE = 64

Envs = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Score:
    """The statistics of a policy's episodes. Those that faulted count only in `faults`.

    Attributes:
        terminated: The share of episodes that met an end condition.
        unfinished: How many were still going when evaluation cut them off.
        outside: The share of steps that used the model outside its region.
        ends: For a task, the share of episodes that met each of its end conditions.
        interval: The 95% confidence interval of the mean return, over the episodes' seeds. For a
            live task it is over blocks of time, and None if there are too few.
        costs: The mean over all steps, of each signal that was asked for.
        tallies: For a live task, the mean of each paper signal at the end of an episode.
        tally_intervals: Their intervals.
        leads: Its lead over each of the `RIVALS` that was scored before it, unless one of the two
            faulted in every episode.
        chatter: How each element of the action moves, if that was asked for.
    """

    mean_return: float | None
    std_return: float | None
    mean_length: float | None
    terminated: float | None
    episodes: int
    faults: int
    unfinished: int
    outside: float = 0.0
    ends: dict[str, float] = field(default_factory=dict)
    interval: Interval | None = None
    costs: dict[str, float] = field(default_factory=dict)
    tallies: dict[str, float] = field(default_factory=dict)
    tally_intervals: dict[str, Interval | None] = field(default_factory=dict)
    leads: dict[str, ReturnLead] = field(default_factory=dict)
    chatter: dict[str, Chatter] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredEpisodes:
    """A policy's score with its episodes' returns, for a paired comparison with another policy.

    Attributes:
        returns: One for each seed, NaN after a fault; with agents, the mean of theirs.
        deviations: For a live task, how much each block of time adds to the mean return.
    """

    score: Score
    returns: Array
    deviations: Floats | None = None

    def lead_over(self, other: "ScoredEpisodes") -> ReturnLead:
        """Return the paired difference. There must be an episode in which neither faulted."""
        own, theirs = self.deviations, other.deviations
        deviations = None if own is None or theirs is None else own - theirs
        return paired_lead(self.returns, other.returns, deviations)


class _Episodes(NamedTuple):
    """Sums over steps, with a row for each episode. The last four have a column for each name."""

    returns: Floats
    lengths: Floats
    terminated: Floats
    faults: Floats
    unfinished: Floats
    outside: Floats
    ends: Floats
    costs: Floats
    tallies: Floats
    chatter: Floats


class Evaluator:
    """Scores one policy after another on the same episodes. Each agent counts as an episode.

    Args:
        held_out: For a live task, use its `scored` period, and not the one that it trains on.
        costs: The names of signals whose means are to be measured.
        chatter: Whether to count the moves of the actions.
    """

    def __init__(
        self,
        target: Target,
        episodes: int,
        first_seed: int,
        incidents: Folder,
        *,
        held_out: bool = True,
        costs: Collection[str] = (),
        chatter: bool = False,
    ) -> None:
        self._episodes = require_count("The number of episodes", episodes, MOST_EPISODES)
        if held_out and not target.scored:
            target = on_unseen_events(target, [])
        self._target = target
        self._period = target.scored if held_out else None
        self._ends = list(target.end_names)
        self._agents = max(len(target.agent_names), 1)
        count = min(math.ceil(episodes / self._agents), target.traits.widest)
        self._new_batch = functools.partial(
            target.batch, count, incidents, held_out=held_out, details=bool(self._ends)
        )
        self._envs = for_learning(batch := self._new_batch())
        self._counts_chatter = chatter
        self._is_compiled = target.traits.cheap and hasattr(batch, "play_compiled")
        self._costs = [*costs]
        self._tallies = list(target.tally_names) if hasattr(batch, "signals") else []
        self._horizon = target.horizon(batch)
        self._longest = self._horizon or LONGEST_ENDLESS_EPISODE
        rounds = math.ceil(episodes / self._envs.num_envs)
        self._is_running = np.zeros(0, np.bool_)
        self._seeds = [first_seed + number * count for number in range(rounds)]

    def rivals(self) -> dict[str, ScoredEpisodes]:
        """Score the baselines that apply: random, idle and scripted play.

        Random and idle play are left out on the wall clock, unless exploration is allowed. Idle
        play is left out too where it might last for ever on a slow simulator.
        """
        envs, target = self._envs, self._target
        envs.action_space.seed(self._seeds[0])
        played = {}
        if target.allow_exploration or not target.follows_wall_clock(envs):
            played["random"] = self.play(lambda: lambda _: envs.action_space.sample())
            ends_soon = self._horizon or target.traits.cheap or target.is_live
            if ends_soon and target.has_idle_action(envs.single_action_space):
                played |= self._idle()
        if target.has_scripted:
            played["scripted"] = self.play(lambda: _scripted(self._envs, target))
        return played

    def _idle(self) -> dict[str, ScoredEpisodes]:
        """Score idle play. A simulator that cannot take it must not cost the others their score."""
        envs = self._envs
        batch = envs.worlds if isinstance(envs, EachAgent) else envs
        space, count = batch.single_action_space, batch.num_envs
        empty: Any = create_empty_array(space, count)
        idle: Any = concatenate(space, [self._target.idle_action(space)] * count, empty)
        idle = envs.team.split_actions(idle) if isinstance(envs, EachAgent) else idle
        try:
            return {"idle": self.play(lambda: lambda _: idle)}
        except FaultError as error:
            log.warning("simduct: idle play gets no score. %s", error)
            envs.close()
            self._envs = for_learning(self._new_batch())
            return {}

    def require_fit(self, policy: Policy, run: Path | None = None) -> None:
        require_fit(policy, self._envs, self._target, run)

    def require_exploration(self, activity: str, remedy: str) -> None:
        self._target.require_exploration(activity, remedy, self._envs)

    def learned(self, policy: Policy) -> ScoredEpisodes:
        """Score a trained policy, after checking that it fits the target."""
        self.require_fit(policy)
        if (period := self._period) and period.held_out:
            assert new_from(policy.seen_until, period.events) <= period.start, "it is not held out"
        return self.play(lambda: learned_player(policy, self._envs, compiled=self._is_compiled))

    def guarded(self, policy: Policy, guard: Guard) -> tuple[ScoredEpisodes, float]:
        """Score a policy behind a guard, and return the share of actions that it changed too."""
        counts = np.zeros(2)

        def play(player: Play, observations: Any) -> Any:
            taken = guard(observations, proposed := player(observations))
            changed = (taken != proposed).reshape(len(taken), -1).any(axis=1)
            counts[:] += (changed & self._is_running).sum(), self._is_running.sum()
            return taken

        played = self.play(lambda: functools.partial(play, policy.start()))
        return played, float(counts[0] / counts[1])

    def play(self, new_policy: Callable[[], Play]) -> ScoredEpisodes:
        """Score the policy that `new_policy` makes anew for each round, with a fresh memory."""
        blocks = BlockSums(self._period.edges) if self._period else None
        reader = CommandReader(self._envs) if self._counts_chatter else None
        rounds = [self._first_episodes(new_policy(), seed, blocks, reader) for seed in self._seeds]
        played = _Episodes(*map(np.concatenate, zip(*rounds, strict=True)))
        returns = np.where(played.faults, np.nan, played.returns)
        returns = returns.reshape(-1, self._agents).mean(axis=1)
        returns = returns[: math.ceil(self._episodes / self._agents)]
        unfaulted = np.flatnonzero(played.faults[: self._episodes] == 0)
        deviations = blocks.deviations(self._episodes) if blocks else None
        kept = _Episodes(*(each[unfaulted] for each in played))
        score = self._score(kept, returns, deviations)
        if reader:
            score = replace(score, chatter=chatter_of(reader, kept.chatter, kept.lengths))
        return ScoredEpisodes(score, returns, None if deviations is None else deviations[0])

    def close(self) -> None:
        self._envs.close()

    def _first_episodes(
        self, policy: Play, seed: int, blocks: BlockSums | None, reader: CommandReader | None
    ) -> _Episodes:
        """Play each instance's first episode, as the first to finish would be the short ones."""
        count, costs = self._envs.num_envs, slice(len(self._costs))
        names = [*self._costs, *self._tallies, *[TIME] * bool(blocks)]
        playing = Playing(self._envs, seed, names, self._ends, reader)
        moves = ChatterSums(reader.ranges if reader else np.zeros((count, 0)))
        widths = [()] * 6 + [(len(each),) for each in (self._ends, self._costs, self._tallies)]
        sums = _Episodes._make([*(np.zeros((count, *width)) for width in widths), moves.sums])
        running = self._is_running = np.ones(count, np.bool_)
        # The last round may have more instances than there are episodes left.
        wanted = seed - self._seeds[0] + np.arange(count) < self._episodes
        for first in range(0, self._longest, _STEPS_AT_ONCE):
            before = running.copy()
            steps = playing.take(policy, min(_STEPS_AT_ONCE, self._longest - first), running)
            over = np.logical_or.accumulate(steps.terminated | steps.truncated)
            counted = before & ~np.vstack([np.zeros_like(before), over[:-1]])
            counted[steps.taken :] = False
            signals = np.nan_to_num(steps.signals)
            sums.returns[:] += np.where(counted, steps.rewards, 0.0).sum(axis=0)
            sums.lengths[:] += counted.sum(axis=0)
            sums.terminated[:] += (counted & steps.terminated).any(axis=0)
            sums.faults[:] += (counted & steps.faulted).any(axis=0)
            sums.outside[:] += (counted & steps.outside).sum(axis=0)
            sums.ends[:] += (counted[..., None] & steps.ends).any(axis=0)
            sums.costs[:] += (counted[..., None] * signals[..., costs]).sum(axis=0)
            if steps.commands.size:
                moves.add(steps.commands, counted)
            for step in range(steps.taken) if self._tallies or blocks else ():
                now, live = signals[step, :, costs.stop :][:, : len(self._tallies)], counted[step]
                if blocks:
                    gains = np.c_[steps.rewards[step], now - sums.tallies]
                    blocks.add(first + step, signals[step, :, -1], gains, live & wanted)
                sums.tallies[live] = now[live]
            if not running.any():
                break
        sums.unfinished[:] = running
        return sums

    def _score(self, unfaulted: _Episodes, by_seed: Array, deviations: Floats | None) -> Score:
        """Return the `Score` of the episodes that did not fault.

        For a live task, `deviations` holds each time block's effect on the mean: in one row for
        the return, and in one for each tally.
        """
        faults = self._episodes - len(unfaulted.returns)
        if not len(unfaulted.returns):
            return Score(None, None, None, None, 0, faults, 0)
        length = float(unfaulted.lengths.mean())

        def means(names: list[str], columns: Floats) -> dict[str, float]:
            return dict(zip(names, columns.mean(axis=0).tolist(), strict=True))

        def interval(values: Array, row: int) -> Interval | None:
            return interval_of_episodes(values, None if deviations is None else deviations[row])

        return Score(
            mean_return=float(unfaulted.returns.mean()),
            std_return=float(unfaulted.returns.std()),
            mean_length=length,
            terminated=float(unfaulted.terminated.mean()),
            episodes=len(unfaulted.returns),
            faults=faults,
            unfinished=int(unfaulted.unfinished.sum()),
            outside=float(unfaulted.outside.mean() / length),
            ends=means(self._ends, unfaulted.ends),
            interval=interval(by_seed, 0),
            costs=means(self._costs, unfaulted.costs / length),
            tallies=means(self._tallies, unfaulted.tallies),
            tally_intervals={
                name: interval(unfaulted.tallies[:, column], 1 + column)
                for column, name in enumerate(self._tallies)
            },
        )


def default_episodes(target: Target) -> int:
    return 1000 if target.traits.cheap else 100


def evaluate(
    target: Target,
    policy: Policy | None,
    episodes: int,
    seed: int,
    incidents: Folder = True,
    costs: Collection[str] = (),
) -> dict[str, Score]:
    """Return the scores of `Evaluator.rivals` and, as "learned", of `policy`."""
    if not target.scored:
        target = on_unseen_events(target, [policy.seen_until] if policy else [])
    evaluator = Evaluator(
        target, episodes, evaluation_seed(seed), incidents, costs=costs, chatter=True
    )
    with closing(evaluator):
        if policy:
            evaluator.require_fit(policy)
        played = evaluator.rivals() | ({"learned": evaluator.learned(policy)} if policy else {})
    return scores_of(played)


def scores_of(played: Mapping[str, ScoredEpisodes]) -> dict[str, Score]:
    """Return the scores, each with its leads over the rivals before it."""
    scores, rivals = {}, dict[str, ScoredEpisodes]()
    for name, each in played.items():
        leads = {
            rival: each.lead_over(other)
            for rival, other in rivals.items()
            if np.isfinite(each.returns - other.returns).any()
        }
        scores[name] = replace(each.score, leads=leads)
        rivals |= {name: each} if name in RIVALS else {}
    return scores


def _scripted(envs: Envs, target: Target) -> Play:
    if isinstance(envs, EachAgent):
        return envs.team.for_agents(target.scripted_policy_for(envs.worlds.num_envs))
    return target.scripted_policy_for(envs.num_envs)


def require_fit(policy: Policy, envs: Envs, target: Target, run: Path | None = None) -> None:
    """Raise unless `envs` has the spaces, signals and limits that the policy learned on."""
    pairs = {
        kind: (getattr(policy, f"{kind}_space"), getattr(envs, f"single_{kind}_space"))
        for kind in ("observation", "action")
    }

    def refusal(kind: str, remedy: str = "") -> InputError:
        own, other = pairs[kind]
        return InputError(
            f"The policy's {kind} space is {own}, but that of {target.name} is {other}. "
            f"Use it on the task that it was trained on{remedy}."
        )

    for kind, pair in pairs.items():
        if not _alike(*pair):
            raise refusal(kind)
    if run:
        require_same_wiring(run, target)
    for kind, pair in pairs.items():
        if not (target.allow_changed_task or _have_same_limits(*pair)):
            raise refusal(kind, ", or add --allow-changed-task")


def _have_same_limits(own: Space, other: Space) -> bool:
    """Compare only the limits that both spaces state, since an open end says nothing of scale."""
    if not (isinstance(own, spaces.Box) and isinstance(other, spaces.Box)):
        return True
    ours, theirs = (np.array([box.low, box.high], np.float64) for box in (own, other))
    stated = np.maximum(np.abs(ours), np.abs(theirs)) < OPEN_END
    return np.allclose(ours[stated], theirs[stated], rtol=1e-6, atol=0)


def _alike(own: Space, other: Space) -> bool:
    both_boxes = isinstance(own, spaces.Box) and isinstance(other, spaces.Box)
    return own.shape == other.shape if both_boxes else own == other
