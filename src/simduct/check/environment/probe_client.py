"""The parent's side of a check: it plays episodes in a worker, which may die during any of them."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simduct.check.environment.contract import FlawError
from simduct.check.environment.probe_env import EnvProperties, ProbeEnv, StepRecord
from simduct.core.errors import FaultError
from simduct.faults.failure import Failure
from simduct.spaces.elements import elements
from simduct.workers.instances import Factory
from simduct.workers.messages import EpisodeStart
from simduct.workers.pickling import pickled
from simduct.workers.pool import Pool
from simduct.workers.supervision import Supervision

Player = Callable[[Any], Any]

_OWN_FRAMES = re.compile(r'(?m)^  File ".*environment.probe_env\.py", line .*\n(?:    .*\n)*')


@dataclass
class ProbedEpisode:
    """One episode that a check has played. `steps[0]` is its reset.

    Attributes:
        player: The name of the way in which it was played, such as "random".
        seeded: If false, it followed the episode of `seed` through a reset without a seed.
        whole: Whether it reached its end or the limit of steps, without a flaw and within its time.
        broken: Whether a flaw stopped it.
        seconds: How long it took to play.
    """

    player: str
    seed: int
    seeded: bool = True
    actions: list[Any] = field(default_factory=list)
    steps: list[StepRecord] = field(default_factory=list)
    whole: bool = False
    broken: bool = False
    seconds: float = 0.0

    def __len__(self) -> int:
        return max(len(self.steps) - 1, 0)

    @property
    def rewards(self) -> list[float]:
        return [step.reward for step in self.steps[1:]]

    @property
    def terminated(self) -> bool:
        return bool(self.steps) and self.steps[-1].terminated

    def moment(self, step: int) -> str:
        """Return a phrase that names one of its steps, for a finding's evidence."""
        episode = f"seed {self.seed}" if self.seeded else f"the episode after seed {self.seed}'s"
        return f"{f'step {step:,}' if step else 'the reset'} of {episode}, under {self.player} play"


class ProbeClient:
    """Controls a `ProbeEnv`, which holds instances of the checked environment in one worker.

    The worker starts at the first request, with instance 0 open. It starts anew after each flaw
    that ends an episode.
    """

    def __init__(self, factory: Factory, supervision: Supervision, *, has_signals: bool) -> None:
        self._make_probe = functools.partial(ProbeEnv, factory, has_signals)
        self._supervision = supervision
        self._pool: Pool | None = None

    def open(self, index: int = 0, factory: Factory | None = None) -> EnvProperties:
        """Return an instance's properties, after making it anew if there is a `factory`."""
        properties: EnvProperties = self.ask("open", index, factory, slow=True)
        return properties

    def ask(self, method: str, *arguments: Any, slow: bool = False) -> Any:
        """Call a method of the `ProbeEnv` and return its result, or raise `FlawError`.

        The call has the deadline of a reset if `slow` is true, and otherwise that of a step.
        """
        try:
            if self._pool is None:
                self._pool = Pool([self._make_probe], self._supervision, 1, lambda *_: None)
                self._pool.reset({0: EpisodeStart(0, {"request": ("open", (0, None))})})
        except FaultError as error:
            hung = "_timeout of" in str(error)
            raise FlawError("hang" if hung else "crash", str(error).partition(": ")[2]) from None
        if slow:
            replies = self._pool.reset({0: EpisodeStart(0, {"request": (method, arguments)})})
        else:
            replies = self._pool.step(None, [pickled("An action", (method, arguments))])
        failure = replies.failures.get(0)
        info = {"flaw": _flaw_of(failure)} if failure else replies.answers[0].info
        if "flaw" in info:
            self.close()
            raise FlawError(*info["flaw"])
        return info["answer"]

    def play(self, episode: ProbedEpisode, player: Player, longest: int, seconds: float) -> None:
        """Play an episode on instance 0 and record it, for at most `longest` steps and `seconds`.

        If this raises, the last of `episode.actions` is the action that caused it.
        """
        began, episode.broken = time.perf_counter(), True
        episode.steps.extend(self.repeat(episode, actions=()))  # Only the reset.
        while not episode.whole and episode.seconds < seconds:
            episode.actions.append(player(episode.steps[-1].observation))
            episode.steps.append(record := self.ask("advance", 0, episode.actions[-1]))
            episode.whole = record.terminated or record.truncated or len(episode) >= longest
            episode.seconds = time.perf_counter() - began
        episode.broken = False

    def repeat(
        self, episode: ProbedEpisode, index: int = 0, actions: Sequence[Any] | None = None
    ) -> Iterator[StepRecord]:
        """Play an episode again from its start, and yield the reset and each step.

        It takes `actions`, by default the episode's own, until they run out or the episode ends.
        """
        yield self.ask("start", index, episode.seed if episode.seeded else None, slow=True)
        for action in episode.actions[: len(episode)] if actions is None else actions:
            yield (record := self.ask("advance", index, action))
            if record.terminated or record.truncated:
                return

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None


def _flaw_of(failure: Failure) -> tuple[str, str]:
    """Return the code and the evidence of the finding that a worker's failure amounts to."""
    log = f"\nIts last output:\n{failure.log}" * bool(failure.log)
    frames = [line for line in failure.cause.splitlines() if line.startswith('  File "')]
    # A Gymnasium wrapper fails to unpack a wrong tuple before the probe can see it.
    if frames and "gymnasium" in frames[-1] and "values to unpack" in failure.cause:
        return "api", failure.cause
    cause = _OWN_FRAMES.sub("", failure.cause)
    return "hang" if failure.kind == "timeout" else "crash", f"{cause}{log}"


def first_difference(episode: ProbedEpisode, again: Iterable[StepRecord]) -> tuple[int, str] | None:
    """Return the first step at which a repeat differs from `episode`, and how, if it does."""
    for step, (one, other) in enumerate(zip(episode.steps, again, strict=False)):
        if one.outcome != other.outcome:
            first, second = _numbers(one), _numbers(other)
            name = next((name for name in first if first[name] != second.get(name)), None)
            if name is None or name not in second:
                return step, "the observation differs"
            return step, f"{name} is {second[name]!r} where it was {first[name]!r}"
    return None


def _numbers(record: StepRecord) -> dict[str, float]:
    ended = record.terminated or record.truncated
    return elements(
        {"observation": record.observation, "the reward": record.reward, "the end": ended}
    )
