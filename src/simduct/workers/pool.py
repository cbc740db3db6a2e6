"""Resets, steps and calls environments in workers, whatever happens to those."""

import dataclasses
import pickle
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.workers.cores import usable_cores
from simduct.workers.episode_log import Actions, Attributes, EpisodeLog
from simduct.workers.group import WorkerGroup
from simduct.workers.instances import Factory, Report, Roster
from simduct.workers.messages import EpisodeStart, Outcome, Raised, Replies
from simduct.workers.parent_context import ParentContext
from simduct.workers.pickling import pickled, unpickled
from simduct.workers.ray.driver import join
from simduct.workers.ray.remote_worker import Outposts
from simduct.workers.results import ResultBuffer
from simduct.workers.supervision import Supervision

_NEW_WORKER_EVERY = 5  # Faults of one instance in a row.


class Pool:
    """Opens every instance, or raises. Failures of resets and steps are returned; others reported.

    An instance whose worker dies is lost until it is next needed. It is then restored if it can
    be, and otherwise fails its step as a bystander.

    Args:
        finals: Whether an episode's last `Outcome` has its observation.
        attributes: What to set on every instance when it is made.

    Attributes:
        board: Right after a reset or a step, the results of the instances that did not fail.
    """

    def __init__(
        self,
        factories: Sequence[Factory],
        supervision: Supervision,
        fault_limit: int,
        report: Report,
        *,
        finals: bool = False,
        attributes: Attributes | None = None,
    ) -> None:
        count = len(factories)
        self._replay, self._limit, self._report = bool(supervision.replay), fault_limit, report
        self._everyone = range(count)
        context = ParentContext(count, supervision.timeouts, self._replay, finals)
        if supervision.cluster:
            cores, outposts = join(supervision.cluster), Outposts(context, factories)
            factories = outposts.factories
        else:
            cores, outposts = usable_cores(), None
        self._workers = WorkerGroup(
            context, min(count, supervision.workers or cores), supervision, outposts
        )
        self.episode_log = EpisodeLog(
            count, supervision.replay_steps, attributes or {}, self._replay
        )
        try:
            self._roster = Roster(factories, self._workers, self.episode_log, report)
            self._roster.start()
            self.descriptions = self._roster.descriptions
            self.results = ResultBuffer(
                self.descriptions[0].observation_space, count, self._workers.results_file
            )
        except BaseException:
            self.close()
            raise

    @property
    def outputs(self) -> Array:
        """The board's observations, for instances whose observation is one array."""
        return self.results.columns[()]

    def reset(self, starts: Mapping[int, EpisodeStart]) -> Replies:
        """Each answer is an `Outcome`. A failed instance must be reset again."""
        roster, episodes, done = self._roster, self.episode_log.episodes, Replies()
        due: dict[int, EpisodeStart] = {}
        drawing = [i for i, start in starts.items() if start.seed is None and start.rng is None]
        if cut_short := [index for index in drawing if episodes[index].sequel is None]:
            roster.recall(cut_short)
            roster.restore(i for i in cut_short if i in roster.lost and episodes[i].sequel is None)
            roster.recall(index for index in cut_short if episodes[index].sequel is None)
        roster.move(starts)
        todo = list(starts)
        for _ in range(self._limit + 1):  # Each further round is due to a worker's death.
            lost = {index: roster.lost.pop(index) for index in todo if index in roster.lost}
            done.failures |= {index: each for index, each in lost.items() if not each.bystander}
            done.failures |= roster.open(index for index in todo if index not in done.failures)
            due |= {index: self._aimed(index, starts[index]) for index in todo}
            ready = roster.opened(index for index in todo if index not in done.failures)
            requests = {index: pickled("The options", (*due[index],)) for index in ready}
            done.absorb(roster.ask("reset", ready, requests))
            if not (todo := [i for i in todo if i not in done.answers and i not in done.failures]):
                break
        for index, start in due.items():
            known = episodes[index].sequel if start.seed is None else None
            self.episode_log.begin(
                index, EpisodeStart(start.seed, start.options, start.rng or known)
            )
        for index, outcome in self._outcomes(done).items():
            episodes[index].digest = int(self.results.digests[index])
            roster.adrift.discard(index)
            self._workers.count_episode(index)
            self.results.objects[index] = outcome.objects
        roster.spoil(done.failures)
        if todo:
            raise self._giving_up(done)
        return done

    def step(self, indices: Collection[int] | None, actions: Actions) -> Replies:
        """Step these instances, or all. `actions` has one for each of the batch, and is kept."""
        asked = self._everyone if indices is None else indices
        if self._roster.lost:
            done = self._step_anew(Replies(), asked, actions)
        elif (done := self._roster.ask("step", indices, actions)).orphans:
            self._step_anew(done, [index for index in asked if index in done.orphans], actions)
        self.episode_log.add_step(actions, self.results.digests.copy() if self._replay else None)
        if done.answers:
            for index, outcome in self._outcomes(done).items():
                self.results.objects[index] = outcome.objects
                self.episode_log.episodes[index].sequel = outcome.rng
        if done.failures:
            self._roster.spoil(done.failures)
        return done

    def call(self, indices: Sequence[int], name: str, *request: Any) -> list[Any]:
        """`request` is the arguments and the keywords. An exception is raised here again."""
        argument, rendering = pickled("The arguments", (name, *request)), name == "render"
        answers = self._insist("call", dict.fromkeys(indices, argument), rendering=rendering)
        called = [i for i, each in answers.items() if not isinstance(each, Raised) and each[1]]
        for index in () if rendering else called:
            self.episode_log.add_event(index, "call", argument)
        self._keep_up(called)
        _raise_first(answers)
        return [unpickled(answers[index][0]) for index in indices]

    def assign(self, name: str, values: Mapping[int, Any]) -> None:
        """Set an attribute, now and whenever the instance is opened anew."""
        arguments = {index: pickled("The value", (name, each)) for index, each in values.items()}
        answers = self._insist("assign", arguments, rendering=False)
        for index, depth in answers.items():
            if not isinstance(depth, Raised):
                self.episode_log.assign(index, name, arguments[index], depth)
        self._keep_up(answers)
        _raise_first(answers)

    def notify(self, indices: Sequence[int], name: str) -> None:
        """Call a method of those that are open, once and whatever comes of it."""
        if ready := self._roster.opened(indices):
            request = dict.fromkeys(ready, pickle.dumps((name, (), {})))
            self._roster.lost |= self._roster.ask("call", ready, request).failures

    def reopen(self, indices: Sequence[int]) -> None:
        """Now, and not at their next reset, which will also be the one to report a failure."""
        self._roster.open(indices)

    def recover(self, index: int, streak: int) -> None:
        """Take stronger measures the more episodes of an instance have faulted in a row."""
        self._workers.back_off(streak)
        if streak > 1:
            self.close_instance(index)
        if streak % _NEW_WORKER_EVERY == 0:
            self._workers.retire(index)

    def close_instance(self, index: int) -> None:
        """Close an instance whose episode is over. Its next reset makes it anew."""
        self._roster.close([index])

    def last_output(self, index: int) -> str:
        return home.output.tail() if (home := self._workers.homes.get(index)) else ""

    def close(self) -> None:
        self._workers.stop()
        self._workers.results_file.close()
        vars(self).pop("board", None)

    def _outcomes(self, done: Replies) -> dict[int, Outcome]:
        """They travel as plain tuples, which take a third of the time to pickle."""
        done.answers = {index: Outcome(*answer) for index, answer in done.answers.items()}
        return done.answers

    def _step_anew(self, done: Replies, todo: Collection[int], actions: Actions) -> Replies:
        """Step instances of which some are lost, again and again while workers die over it."""
        roster = self._roster
        while todo:
            roster.restore([index for index in todo if index in roster.lost])
            done.failures |= {i: roster.lost.pop(i) for i in todo if i in roster.lost}
            todo = [index for index in todo if index not in done.failures]
            done.absorb(replies := roster.ask("step", todo, actions))
            todo = [index for index in todo if index in replies.orphans]
        return done

    def _aimed(self, index: int, start: EpisodeStart) -> EpisodeStart:
        """What makes an instance that is adrift begin the episode that is due, or a new one."""
        adrift = index in self._roster.adrift or index not in self._workers.homes
        if not adrift or start.seed is not None or start.rng is not None:
            return start
        if (sequel := self.episode_log.episodes[index].sequel) is not None:
            return start._replace(rng=sequel)
        return start._replace(seed=self.episode_log.fresh_seed(index))

    def _giving_up(self, done: Replies) -> FaultError:
        """Each instance has a budget of its own, but a hundred of them would take too long."""
        for index, failure in done.failures.items():
            self._report(index, "reset", failure)
        return FaultError(
            f"A worker died more than {self._limit} times in one reset, which is the fault_limit. "
            f"The last time, {[*done.failures.values()][-1].account}"
        )

    def _keep_up(self, indices: Collection[int]) -> None:
        """Between two episodes, a call or an assignment may have moved the generator."""
        self._roster.recall(i for i in indices if self.episode_log.episodes[i].sequel is not None)

    def _insist(
        self, operation: str, arguments: Mapping[int, bytes], *, rendering: bool
    ) -> dict[int, Any]:
        """Ask instances that may be closed or lost, and again if that kills their worker.

        One that is not restored gets an episode of no consequence, to have something to show.
        """
        roster, todo = self._roster, list(arguments)
        answers: dict[int, Any] = {}
        while todo:
            roster.restore([index for index in todo if index in roster.lost])
            fit = {i for i in roster.opened(todo) if not (rendering and i in roster.adrift)}
            blank = [index for index in todo if index not in fit]
            failures = roster.open(blank)
            seeds = {i: pickle.dumps((self.episode_log.fresh_seed(i), None, None)) for i in blank}
            failures |= roster.ask("reset", roster.opened(blank), seeds).failures
            ready = roster.opened(index for index in todo if index not in failures)
            replies = roster.ask(operation, ready, arguments)
            answers |= replies.answers
            for index in replies.failures:
                self.episode_log.add_event(index, operation, arguments[index])
            for index, failure in (failures := failures | replies.failures).items():
                self.episode_log.episodes[index].spoilt = True
                roster.lost[index] = dataclasses.replace(failure, bystander=True, counted=True)
                roster.adrift.add(index)
                self._report(index, "call", failure)
            roster.close(failures)
            todo = [index for index in todo if index not in answers]
        return answers


def _raise_first(answers: Mapping[int, Any]) -> None:
    for _, answer in sorted(answers.items()):
        if isinstance(answer, Raised):
            raise answer.error
