"""Makes instances, moves them to new workers, and brings back those that are lost."""

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from simduct.core.errors import FaultError, InputError, log
from simduct.faults.failure import Failure
from simduct.workers.episode_log import Attributes, EpisodeLog
from simduct.workers.group import WorkerGroup
from simduct.workers.messages import Arguments, Description, Replies
from simduct.workers.pickling import pickled

Factory = Callable[[], gymnasium.Env[Any, Any]]
Report = Callable[[int, str, Failure], None]
"""Is told of an instance's fault in an operation that returns no failures. It may raise."""

_NOTHING = pickle.dumps(None)
_RAISED = ("error", "timeout")  # A simulator on a wire raises its own timeouts.
_INTERRUPTED = Failure("crash", "its worker was stopped by an interruption.", bystander=True)


class Roster:
    """An instance can be in two kinds of trouble, which are independent of whether it is open.

    Attributes:
        lost: Its episode is gone, and its next step must fail, unless a replay brings that back.
        adrift: Its generator is not where its next reset needs it: it is new, or has faulted.
    """

    def __init__(
        self,
        factories: Sequence[Factory],
        crew: WorkerGroup,
        episode_log: EpisodeLog,
        report: Report,
    ) -> None:
        distinct = {id(factory): factory for factory in factories}
        contents = {key: pickled("The environment", each) for key, each in distinct.items()}
        self._factories = [contents[id(factory)] for factory in factories]
        self._workers, self._episode_log, self._report = crew, episode_log, report
        self.lost: dict[int, Failure] = {}
        self.adrift: set[int] = set()
        self.descriptions: dict[int, Description] = {}

    def start(self) -> None:
        """Open every instance for the first time, or raise."""
        if failures := self.open(range(len(self._factories))):
            index, failure = min(failures.items())
            kind = InputError if failure.bad_input else FaultError
            raise kind(f"Instance {index} could not be started: {failure.account}")
        self.adrift.clear()
        for index, description in self.descriptions.items():
            self._episode_log.episodes[index].sequel = description.rng

    def ask(self, operation: str, indices: Iterable[int] | None, arguments: Arguments) -> Replies:
        try:
            replies = self._workers.ask(operation, indices, arguments)
        except BaseException:
            self.lost = dict.fromkeys(range(len(self._factories)), _INTERRUPTED)
            raise
        if replies.orphans:
            self.lost = replies.orphans | self.lost
        return replies

    def opened(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if index in self._workers.homes]

    def open(
        self, indices: Iterable[int], attributes: Mapping[int, Attributes] | None = None
    ) -> dict[int, Failure]:
        """Open those that are not open. One whose neighbour kills their worker stays closed."""
        if not (closed := [index for index in indices if index not in self._workers.homes]):
            return {}
        self._workers.house(closed)
        self.adrift.update(closed)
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
        if closing := self.opened(indices):
            failures = self.ask("close", closing, dict.fromkeys(closing, _NOTHING)).failures
            self._workers.evict(closing)
            for index, failure in failures.items():
                self._report(index, "close", failure)

    def recall(self, indices: Iterable[int]) -> None:
        """Note where these instances' generators stand, so that a successor could go on there."""
        if sound := [index for index in self.opened(indices) if index not in self.adrift]:
            replies = self.ask("recall", sound, dict.fromkeys(sound, _NOTHING))
            for index, rng in replies.answers.items():
                self._episode_log.episodes[index].sequel = rng
            self.lost |= replies.failures

    def spoil(self, failures: Mapping[int, Failure]) -> None:
        """End these instances' episodes. One that raised is closed, as anything may be wrong."""
        for index in failures:
            episode = self._episode_log.episodes[index]
            episode.spoilt, episode.sequel = True, None
            self.adrift.add(index)
            self.lost.pop(index, None)
        self.close(index for index, failure in failures.items() if failure.kind in _RAISED)

    def restore(self, indices: Iterable[int]) -> None:
        """Replay the episodes of lost bystanders. Those that come out the same are lost no more."""
        episodes = self._episode_log.episodes
        scripts = {i: self._episode_log.script(i) for i in indices if self.lost[i].bystander}
        requests = {i: pickled("The episode", script) for i, script in scripts.items() if script}
        while requests:
            failures = self.open(requests, {i: episodes[i].attributes for i in requests})
            replies = self.ask("replay", ready := self.opened(requests), requests)
            failures |= replies.failures
            self.lost |= failures
            for index in {*ready, *failures} - replies.orphans.keys():
                del requests[index]
                if index in replies.answers:
                    _warn_of_mismatch(index, replies.answers[index])
                if index in failures or index in replies.answers:
                    episodes[index].spoilt = True
                else:
                    del self.lost[index]
                    self.adrift.discard(index)

    def move(self, indices: Collection[int]) -> None:
        """Close those instances whose workers are retiring, before a reset opens them elsewhere."""
        self.close(self._workers.movers(indices))


def _mismatch(first: Description, other: Description) -> str | None:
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
