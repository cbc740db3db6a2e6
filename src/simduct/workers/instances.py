"""Opens and closes a pool's instances, and restores those that are lost by replaying them."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from simduct.core.errors import FaultError, InputError, log
from simduct.faults.failure import Failure
from simduct.workers.episode_log import EpisodeLog
from simduct.workers.group import WorkerGroup
from simduct.workers.instance_state import InstanceStates
from simduct.workers.messages import Arguments, Attributes, EnvDescription, Replies
from simduct.workers.pickling import pickled

Factory = Callable[[], gymnasium.Env[Any, Any]]
"""A function that makes one environment. It is pickled, and called in a worker."""

Report = Callable[[int, str, Failure], None]
"""A callback for a fault that cannot be returned: index, operation and failure. It may raise."""

_NOTHING = pickle.dumps(None)
_RAISED = ("error", "timeout")  # A simulator on a wire raises its own timeouts.
_INTERRUPTED = Failure("crash", "its worker was stopped by an interruption.", bystander=True)


class Instances:
    """The instances of one pool, with the operations that open, close and restore them.

    Attributes:
        descriptions: What each environment said about itself when it was last opened.
    """

    def __init__(
        self,
        factories: Sequence[Factory],
        states: InstanceStates,
        workers: WorkerGroup,
        episode_log: EpisodeLog,
        report: Report,
    ) -> None:
        distinct = {id(factory): factory for factory in factories}
        contents = {key: pickled("The environment", each) for key, each in distinct.items()}
        self._factories = [contents[id(factory)] for factory in factories]
        self._episode_log, self._report = episode_log, report
        self._states, self._workers = states, workers
        self.descriptions: dict[int, EnvDescription] = {}

    def start(self) -> None:
        """Open every instance for the first time, or raise."""
        if failures := self.open(range(len(self._factories))):
            index, failure = min(failures.items())
            kind = InputError if failure.bad_input else FaultError
            raise kind(f"Instance {index} could not be started: {failure.account}")
        for index, description in self.descriptions.items():
            self._states[index].start(description.rng)

    def ask(self, operation: str, indices: Iterable[int] | None, arguments: Arguments) -> Replies:
        """Send a request to the workers, and mark the bystanders of any that dies as lost."""
        try:
            replies = self._workers.ask(operation, indices, arguments)
        except BaseException:
            self.lose(dict.fromkeys(range(len(self._states)), _INTERRUPTED))
            raise
        if replies.bystanders:
            self.lose(
                {i: each for i, each in replies.bystanders.items() if i not in self._states.lost}
            )
        return replies

    def lose(self, failures: Mapping[int, Failure]) -> None:
        """Mark these instances as lost, each with the failure that its next step will return."""
        for index, failure in failures.items():
            self._states[index].lose(failure)

    def take_losses(self, indices: Iterable[int]) -> dict[int, Failure]:
        """Return the failure of each of these instances that is lost, which then no longer is."""
        return {
            index: self._states[index].take_loss()
            for index in indices
            if index in self._states.lost
        }

    def opened(self, indices: Iterable[int]) -> list[int]:
        """Return those of these instances that a worker holds."""
        return [index for index in indices if self._states[index].worker]

    def open(
        self, indices: Iterable[int], attributes: Mapping[int, Attributes] | None = None
    ) -> dict[int, Failure]:
        """Open those of these instances that are closed, and return the failures.

        An instance stays closed, with no failure here, if another one kills their worker.
        Each gets its `attributes`, or by default all that have been assigned to it so far.
        """
        if not (closed := [index for index in indices if not self._states[index].worker]):
            return {}
        self._workers.place(closed)
        own = self._episode_log.attributes if attributes is None else attributes
        requests = {index: pickle.dumps((self._factories[index], own[index])) for index in closed}
        replies = self.ask("open", closed, requests)
        for index, description in sorted(replies.answers.items()):
            if cause := _mismatch(self.descriptions.get(0, description), description):
                replies.failures[index] = Failure("error", cause, bad_input=True)
            else:
                self.descriptions[index] = description
        self.close(replies.failures)
        return replies.failures

    def close(self, indices: Iterable[int]) -> None:
        """Close those of these instances that are open, and report any fault in doing so."""
        if closing := self.opened(indices):
            failures = self.ask("close", closing, dict.fromkeys(closing, _NOTHING)).failures
            self._workers.release(closing)
            for index, failure in failures.items():
                self._report(index, "close", failure)

    def save_rngs(self, indices: Iterable[int]) -> None:
        """Fetch these instances' generator states, from which new environments can go on."""
        if chosen := [index for index in indices if self._states[index].rng_in_place]:
            replies = self.ask("get_rng", chosen, dict.fromkeys(chosen, _NOTHING))
            for index, rng in replies.answers.items():
                self._states[index].note_rng(rng)
            self.lose(replies.failures)

    def fail(self, failures: Mapping[int, Failure]) -> None:
        """End these instances' episodes. One that raised is closed, as anything may be wrong."""
        for index in failures:
            self._states[index].fail()
        self.close(index for index, failure in failures.items() if failure.kind in _RAISED)

    def restore(self, indices: Iterable[int]) -> None:
        """Replay the episodes of the lost bystanders among these instances, where that is possible.

        An instance whose replay gives the recorded results again is no longer lost.
        """
        states, episodes = self._states, self._episode_log.episodes
        requests = {
            index: pickled("The episode", script)
            for index in indices
            if (loss := states[index].loss) and loss.bystander and states[index].replayable
            if (script := self._episode_log.script(index))
        }
        while requests:
            failures = self.open(requests, {i: episodes[i].attributes for i in requests})
            replies = self.ask("replay", ready := self.opened(requests), requests)
            failures |= replies.failures
            self.lose(failures)
            for index in {*ready, *failures} - replies.bystanders.keys():
                del requests[index]
                if index in replies.answers:
                    _warn_of_mismatch(index, replies.answers[index])
                if index in failures or index in replies.answers:
                    states[index].fail_replay()
                else:
                    states[index].restore()


def _mismatch(first: EnvDescription, other: EnvDescription) -> str | None:
    """Return how an environment's spaces differ from those of the first one, if they do."""
    for kind in ("observation_space", "action_space"):
        ours, theirs = getattr(first, kind), getattr(other, kind)
        # A space of the user's own need not define equality.
        if ours != theirs and pickled(kind, ours) != pickled(kind, theirs):
            return f"its {kind} is {theirs}, but that of instance 0 is {ours}. They must be equal."
    return None


def _warn_of_mismatch(index: int, step: int) -> None:
    log.warning(
        "simduct: instance %d is truncated, because %s came out differently when replayed. "
        "It depends on something besides its seed, np_random and actions.",
        *(index, f"step {step}" if step else "its reset"),
    )
