"""Opens and closes a pool's instances, and restores those that are lost by replaying them."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from simduct.core.errors import FaultError, InputError, log
from simduct.faults.failure import Failure
from simduct.workers.episode_log import EpisodeLog
from simduct.workers.group import WorkerGroup
from simduct.workers.messages import Attributes, EnvDescription
from simduct.workers.pickling import pickled

Factory = Callable[[], gymnasium.Env[Any, Any]]
"""A function that makes one environment. It is pickled, and called in a worker."""

Report = Callable[[int, str, Failure], None]
"""A callback for a fault that cannot be returned: index, operation and failure. It may raise."""

_RAISED = ("error", "timeout")  # A simulator on a wire raises its own timeouts.


class Instances:
    """The instances of one pool, with the operations that open, close and restore them.

    `factories` has the pickled `Factory` of each instance.

    Attributes:
        descriptions: What each environment said about itself when it was last opened.
    """

    def __init__(
        self, factories: Sequence[bytes], group: WorkerGroup, episodes: EpisodeLog, report: Report
    ) -> None:
        self._factories, self._episode_log, self._report = factories, episodes, report
        self._states, self._workers = group.states, group
        self._no_arguments = [pickle.dumps(None)] * len(factories)
        self.descriptions: dict[int, EnvDescription] = {}

    def start(self) -> None:
        """Open every instance for the first time, or raise."""
        if failures := self.open(range(len(self._factories))):
            index, failure = min(failures.items())
            kind = InputError if failure.bad_input else FaultError
            raise kind(f"Instance {index} could not be started: {failure.account}")
        for index, description in self.descriptions.items():
            self._states[index].start(description.rng)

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
        replies = self._workers.ask("open", closed, requests)
        for index, description in sorted(replies.answers.items()):
            if cause := _mismatch(self.descriptions.get(0, description), description):
                replies.failures[index] = Failure("error", cause, bad_input=True)
            else:
                self.descriptions[index] = description
        self.close(replies.failures)
        return replies.failures

    def close(self, indices: Iterable[int]) -> None:
        """Close those of these instances that are open, and report any fault in doing so."""
        if closing := self._states.opened(indices):
            failures = self._workers.ask("close", closing, self._no_arguments).failures
            self._workers.release(closing)
            for index, failure in failures.items():
                self._report(index, "close", failure)

    def save_rngs(self, indices: Iterable[int]) -> None:
        """Fetch these instances' generator states, from which new environments can go on."""
        if chosen := [index for index in indices if self._states[index].rng_in_place]:
            replies = self._workers.ask("get_rng", chosen, self._no_arguments)
            for index, rng in replies.answers.items():
                self._states[index].note_rng(rng)
            self._states.lose(replies.failures)

    def fail(self, failures: Mapping[int, Failure]) -> None:
        """End these instances' episodes. One that raised may be corrupt, and so is closed."""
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
            replies = self._workers.ask("replay", ready := states.opened(requests), requests)
            failures |= replies.failures
            states.lose(failures)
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
