"""The parent's side of a check: it plays episodes in a worker, which may die over any of them."""

import functools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simduct.check.exam.contract import FlawError
from simduct.check.exam.witness import Facts, Seen, Witness
from simduct.core.errors import FaultError
from simduct.faults.failure import Failure
from simduct.spaces.elements import elements
from simduct.workers.instances import Factory
from simduct.workers.messages import EpisodeStart
from simduct.workers.pickling import pickled
from simduct.workers.pool import Pool
from simduct.workers.supervision import Supervision

Player = Callable[[Any], Any]

_OWN_FRAMES = re.compile(r'(?m)^  File ".*exam.witness\.py", line .*\n(?:    .*\n)*')


@dataclass
class Trial:
    """One episode. `steps[0]` is its reset.

    Attributes:
        seeded: If not, it follows the episode of `seed` by a reset without one.
        whole: It reached its end, or the limit of steps, without a flaw and within its time.
    """

    player: str
    seed: int
    seeded: bool = True
    actions: list[Any] = field(default_factory=list)
    steps: list[Seen] = field(default_factory=list)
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
        episode = f"seed {self.seed}" if self.seeded else f"the episode after seed {self.seed}'s"
        return f"{f'step {step:,}' if step else 'the reset'} of {episode}, under {self.player} play"


class Subject:
    """Instance 0 comes with the worker, which starts anew after each flaw that ends an episode."""

    def __init__(self, factory: Factory, supervision: Supervision, *, ours: bool) -> None:
        self._witness, self._supervision = functools.partial(Witness, factory, ours), supervision
        self._pool: Pool | None = None

    def open(self, index: int = 0, factory: Factory | None = None) -> Facts:
        facts: Facts = self.ask("open", index, factory, slow=True)
        return facts

    def ask(self, method: str, *arguments: Any, slow: bool = False) -> Any:
        """Call the witness, under the deadline of a reset if `slow`. Raises `FlawError`."""
        try:
            if self._pool is None:
                self._pool = Pool([self._witness], self._supervision, 1, lambda *_: None)
                self._pool.reset({0: EpisodeStart(0, {"request": ("open", (0, None))})})
        except FaultError as error:
            hung = "_timeout of" in str(error)
            raise FlawError("hang" if hung else "crash", str(error).partition(": ")[2]) from None
        if slow:
            replies = self._pool.reset({0: EpisodeStart(0, {"request": (method, arguments)})})
        else:
            replies = self._pool.step(None, [pickled("An action", (method, arguments))])
        info = (
            {"flaw": self._flaw(replies.failures[0])}
            if replies.failures
            else replies.answers[0].info
        )
        if "flaw" in info:
            self.close()
            raise FlawError(*info["flaw"])
        return info["answer"]

    def play(self, trial: Trial, player: Player, longest: int, seconds: float) -> None:
        """Fill `trial` in. If that raises, it holds the action that was to blame."""
        began, trial.broken = time.perf_counter(), True
        trial.steps.append(self.ask("start", 0, trial.seed if trial.seeded else None, slow=True))
        while not trial.whole and trial.seconds < seconds:
            trial.actions.append(player(trial.steps[-1].observation))
            trial.steps.append(seen := self.ask("advance", 0, trial.actions[-1]))
            trial.whole = seen.terminated or seen.truncated or len(trial) >= longest
            trial.seconds = time.perf_counter() - began
        trial.broken = False

    def repeat(
        self, trial: Trial, index: int = 0, actions: Sequence[Any] | None = None
    ) -> Iterator[Seen]:
        """The same start, and by default the same actions, until they run out or it ends."""
        yield self.ask("start", index, trial.seed if trial.seeded else None, slow=True)
        for action in trial.actions[: len(trial)] if actions is None else actions:
            yield (seen := self.ask("advance", index, action))
            if seen.terminated or seen.truncated:
                return

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def _flaw(self, failure: Failure) -> tuple[str, str]:
        log = f"\nIts last output:\n{failure.log}" * bool(failure.log)
        frames = [line for line in failure.cause.splitlines() if line.startswith('  File "')]
        # A wrapper of Gymnasium's stumbles over a wrong tuple before the witness can see it.
        if frames and "gymnasium" in frames[-1] and "values to unpack" in failure.cause:
            return "api", failure.cause
        cause = _OWN_FRAMES.sub("", failure.cause)
        return "hang" if failure.kind == "timeout" else "crash", f"{cause}{log}"


def first_difference(trial: Trial, again: Iterator[Seen]) -> tuple[int, str] | None:
    """The step at which a repeat parts from `trial`, and how."""
    for step, (one, other) in enumerate(zip(trial.steps, again, strict=False)):
        if one.outcome != other.outcome:
            first, second = _numbers(one), _numbers(other)
            name = next((name for name in first if first[name] != second.get(name)), None)
            if name is None or name not in second:
                return step, "the observation differs"
            return step, f"{name} is {second[name]!r} where it was {first[name]!r}"
    return None


def _numbers(seen: Seen) -> dict[str, float]:
    ended = seen.terminated or seen.truncated
    return elements({"observation": seen.observation, "the reward": seen.reward, "the end": ended})
