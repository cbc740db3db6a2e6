"""Resets and steps environments in workers, and brings back those that a neighbour took down."""

import dataclasses
import logging
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import gymnasium

from simduct.core.errors import FaultError, InputError
from simduct.engine.cores import usable_cores
from simduct.engine.workers.board import Board
from simduct.engine.workers.crew import Crew, account_of
from simduct.engine.workers.journal import Actions, Journal
from simduct.engine.workers.messages import (
    Arguments,
    Description,
    Failure,
    Raised,
    Replies,
    Start,
    pickled,
)
from simduct.engine.workers.parcel import Parcel
from simduct.engine.workers.supervision import Supervision

Factory = Callable[[], gymnasium.Env[Any, Any]]

_NEW_WORKER_EVERY = 5  # Faults of one instance in a row.
_INTERRUPTED = Failure("crash", "its worker was stopped by an interruption.", bystander=True)

_log = logging.getLogger("simduct")


class Pool:
    """Opens every instance, or raises. Later failures are returned, for the caller to count.

    An instance whose worker dies is lost until it is next needed. It is then restored if it can
    be, and otherwise fails its step as a bystander.

    Attributes:
        board: Right after a reset or a step, the results of the instances that did not fail.
    """

    def __init__(
        self,
        factories: Sequence[Factory],
        supervision: Supervision,
        fault_limit: int,
        *,
        finals: bool = False,
    ) -> None:
        count = len(factories)
        distinct = {id(factory): factory for factory in factories}
        contents = {key: pickled("The environment", each) for key, each in distinct.items()}
        self._factories = [contents[id(factory)] for factory in factories]
        self._replay = bool(supervision.replay)
        size = min(count, supervision.workers or usable_cores())
        parcel = Parcel(count, supervision.timeouts, self._replay, finals)
        self._crew = Crew(parcel, size, supervision, fault_limit)
        self._everyone = range(count)
        self._lost: dict[int, Failure] = {}
        self._adrift: set[int] = (
            set()
        )  # Their generators are not where their next reset needs them.
        self.journal = Journal(count, supervision.replay_steps)
        self.descriptions: dict[int, Description] = {}
        try:
            self._start()
            self.board = Board(self.descriptions[0].observation_space, count, self._crew.board_file)
        except BaseException:
            self.close()
            raise

    def reset(self, starts: Mapping[int, Start]) -> Replies:
        """Each answer is an `Outcome`. A failed instance must be reset again."""
        done = Replies()
        due: dict[int, Start] = {}
        self._move(self._crew.movers(starts))
        while todo := [i for i in starts if i not in done.answers and i not in done.failures]:
            if lost := [index for index in todo if index in self._lost]:
                self._restore(i for i in lost if self._needs_replay(i, starts[i]))
                left = {index: self._lost.pop(index) for index in lost if index in self._lost}
                done.failures |= {
                    i: failure for i, failure in left.items() if not failure.bystander
                }
            wanted = {i: self.journal.attributes[i] for i in todo if i not in done.failures}
            done.failures |= self._open(wanted)
            due |= {index: self._aimed(index, starts[index]) for index in todo}
            ready = [i for i in todo if i in self._crew.homes and i not in done.failures]
            requests = {index: pickled("The options", (*due[index],)) for index in ready}
            done.absorb(self._ask("reset", ready, requests))
        for index, (seed, options, rng) in due.items():
            if index in done.answers:
                _, _, rng, _ = done.answers[index]
            elif seed is None:
                rng = rng or self.journal.episodes[index].sequel
            self.journal.begin(index, Start(seed, options, rng))
        for index, (_, objects, _, _) in done.answers.items():
            episode, self.board.objects[index] = self.journal.episodes[index], objects
            episode.digest = int(self.board.digests[index])
            self._adrift.discard(index)
            if home := self._crew.homes.get(index):
                home.episodes[index] += 1
        self._spoil(done.failures)
        return done

    def step(self, indices: Collection[int] | None, actions: Actions) -> Replies:
        """Step these instances, or all. `actions` has one for each of the batch, and is kept."""
        if self._lost:
            done = self._step_anew(
                Replies(), self._everyone if indices is None else indices, actions
            )
        elif (done := self._ask("step", indices, actions)).orphans:
            asked = self._everyone if indices is None else indices
            self._step_anew(done, [index for index in asked if index in done.orphans], actions)
        self.journal.add_step(actions, self.board.digests.copy() if self._replay else None)
        for index, (_, objects, rng, _) in done.answers.items():
            self.board.objects[index], self.journal.episodes[index].sequel = objects, rng
        if done.failures:
            self._spoil(done.failures)
        return done

    def call(self, indices: Sequence[int], name: str, *request: Any) -> list[Any]:
        """`request` is the arguments and the keywords. An exception is raised here again."""
        argument = pickled("The arguments", (name, *request))
        answers = self._insist("call", dict.fromkeys(indices, argument), name == "render")
        for index, answer in answers.items():
            if self._replay and name != "render" and not isinstance(answer, Raised) and answer[1]:
                self.journal.add_event(index, "call", argument)
        _raise_first(answers)
        return [pickle.loads(answers[index][0]) for index in indices]

    def assign(self, name: str, values: Mapping[int, Any]) -> None:
        """Set an attribute, now and whenever the instance is opened anew."""
        arguments = {index: pickled("The value", (name, each)) for index, each in values.items()}
        answers = self._insist("assign", arguments, False)
        for index in arguments.keys() - answers.keys():
            self.journal.assign(index, name, arguments[index])
        _raise_first(answers)

    def distrust(self, index: int, streak: int) -> None:
        """Take stronger measures the more episodes of an instance have faulted in a row."""
        self._crew.back_off(streak)
        if streak > 1:
            self._close([index])
        if streak % _NEW_WORKER_EVERY == 0:
            self._crew.retire(index)

    def last_output(self, index: int) -> str:
        return home.output.tail() if (home := self._crew.homes.get(index)) else ""

    def close(self) -> None:
        self._crew.stop()
        self._crew.board_file.close()
        vars(self).pop("board", None)

    def _start(self) -> None:
        if failures := self._open(dict.fromkeys(self._everyone, {})):  # noqa: RUF024
            index, failure = min(failures.items())
            kind = InputError if failure.bad_input else FaultError
            raise kind(f"Instance {index} could not be started: {account_of(failure)}")
        self._adrift.clear()
        for index, description in self.descriptions.items():
            self.journal.episodes[index].sequel = description.rng

    def _ask(self, operation: str, indices: Iterable[int] | None, arguments: Arguments) -> Replies:
        try:
            replies = self._crew.ask(operation, indices, arguments)
        except BaseException:
            self._lost = dict.fromkeys(self._everyone, _INTERRUPTED)
            raise
        if replies.orphans:
            self._lost = replies.orphans | self._lost
        return replies

    def _step_anew(self, done: Replies, todo: Collection[int], actions: Actions) -> Replies:
        """Step instances of which some are lost, again and again while workers die over it."""
        while todo:
            self._restore([index for index in todo if index in self._lost])
            done.failures |= {index: self._lost.pop(index) for index in todo if index in self._lost}
            todo = [index for index in todo if index not in done.failures]
            done.absorb(replies := self._ask("step", todo, actions))
            todo = [index for index in todo if index in replies.orphans]
        return done

    def _spoil(self, failures: Mapping[int, Failure]) -> None:
        for index in failures:
            episode = self.journal.episodes[index]
            episode.spoilt, episode.sequel = True, None
            self._adrift.add(index)
            self._lost.pop(index, None)
        self._close([index for index, failure in failures.items() if failure.kind == "error"])

    def _needs_replay(self, index: int, start: Start) -> bool:
        """Whether only a replay can put the generator where this reset expects it."""
        return start.seed is None and start.rng is None and not self.journal.episodes[index].sequel

    def _aimed(self, index: int, start: Start) -> Start:
        """What makes an instance that is adrift begin the episode that is due, or a new one."""
        if index not in self._adrift or start.seed is not None or start.rng is not None:
            return start
        if (sequel := self.journal.episodes[index].sequel) is not None:
            return start._replace(rng=sequel)
        return start._replace(seed=self.journal.fresh_seed(index))

    def _open(self, attributes: Mapping[int, Mapping[str, bytes]]) -> dict[int, Failure]:
        """Open those of these instances that are not open. A neighbour's failure may undo that."""
        if not (closed := [index for index in attributes if index not in self._crew.homes]):
            return {}
        self._crew.house(closed)
        self._adrift.update(closed)
        requests = {i: pickle.dumps((self._factories[i], attributes[i])) for i in closed}
        replies = self._ask("open", closed, requests)
        for index, description in sorted(replies.answers.items()):
            if cause := _mismatch(self.descriptions.get(0, description), description):
                replies.failures[index] = Failure("error", cause, bad_input=True)
            else:
                self.descriptions[index] = description
        self._close(replies.failures)
        return replies.failures

    def _close(self, indices: Iterable[int]) -> Replies:
        if not (closing := [index for index in indices if index in self._crew.homes]):
            return Replies()
        replies = self._ask("close", closing, dict.fromkeys(closing, pickle.dumps(None)))
        self._crew.evict(closing)
        for index, failure in replies.failures.items():
            _log.warning("simduct: instance %d did not close: %s", index, account_of(failure))
        return replies

    def _move(self, indices: Collection[int]) -> None:
        """Close instances between two episodes, so that they go on in another worker."""
        for index, rng in self._close(indices).answers.items():
            if index not in self._adrift:
                self.journal.episodes[index].sequel = rng

    def _restore(self, indices: Iterable[int]) -> None:
        """Replay the episodes of lost instances. Those that come out the same are lost no more."""
        if not self._replay:
            return
        scripts = {i: self.journal.script(i) for i in indices if self._lost[i].bystander}
        requests = {i: pickled("The episode", script) for i, script in scripts.items() if script}
        while requests:
            self._open({index: self.journal.episodes[index].attributes for index in requests})
            ready = [index for index in requests if index in self._crew.homes]
            replies = self._ask("replay", ready, requests)
            for index in requests.keys() - replies.orphans.keys():
                del requests[index]
                if index in replies.failures:
                    self._lost[index] = replies.failures[index]
                elif index in replies.answers:
                    _warn_of_mismatch(index, replies.answers[index])
                elif index in ready:
                    del self._lost[index]
                    self._adrift.discard(index)
                    continue
                self.journal.episodes[index].spoilt = True

    def _insist(
        self, operation: str, arguments: Mapping[int, bytes], draws: bool
    ) -> dict[int, Any]:
        """Ask instances that may be closed or lost, and ask again if that kills their worker.

        One that is not restored gets an episode of no consequence, to have something to show.
        """
        answers: dict[int, Any] = {}
        todo, blamed = list(arguments), set()
        while todo:
            self._restore([index for index in todo if index in self._lost])
            blank = [i for i in todo if i not in self._crew.homes or (draws and i in self._adrift)]
            failures = self._open({index: self.journal.attributes[index] for index in blank})
            seeds = {i: pickle.dumps(Start(self.journal.fresh_seed(i))) for i in blank}
            failures |= self._ask(
                "reset", [i for i in blank if i in self._crew.homes], seeds
            ).failures
            ready = [i for i in todo if i in self._crew.homes and i not in failures]
            replies = self._ask(operation, ready, arguments)
            answers |= replies.answers
            for index, failure in (failures | replies.failures).items():
                self._lost[index] = dataclasses.replace(failure, bystander=False)
                self._adrift.add(index)
                if index in blamed:
                    raise FaultError(f"Instance {index} cannot answer: {account_of(failure)}")
                blamed.add(index)
            self._close(failures | replies.failures)
            served = set(ready) - replies.failures.keys() - replies.orphans.keys()
            todo = [index for index in todo if index not in served]
        return answers


def _mismatch(first: Description, other: Description) -> str | None:
    for kind in ("observation_space", "action_space"):
        ours, theirs = getattr(first, kind), getattr(other, kind)
        # A space of the user's own need not define equality.
        if ours != theirs and pickled(kind, ours) != pickled(kind, theirs):
            return f"its {kind} is {theirs}, but that of instance 0 is {ours}. They must be equal."
    return None


def _warn_of_mismatch(index: int, step: int) -> None:
    _log.warning(
        "simduct: instance %d is truncated, because %s came out differently when replayed. "
        "It depends on something besides its seed, np_random and actions.",
        *(index, f"step {step}" if step else "its reset"),
    )


def _raise_first(answers: Mapping[int, Any]) -> None:
    for _, answer in sorted(answers.items()):
        if isinstance(answer, Raised):
            raise answer.error
