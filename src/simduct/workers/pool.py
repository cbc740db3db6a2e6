"""Resets, steps and calls a batch of environments in workers, and recovers when a worker dies."""

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.workers.cores import usable_cores
from simduct.workers.episode_log import Actions, EpisodeLog
from simduct.workers.group import WorkerGroup
from simduct.workers.instances import Factory, Instances, Report
from simduct.workers.messages import Attributes, EpisodeStart, Raised, Replies, StepExtras
from simduct.workers.parent_context import ParentContext
from simduct.workers.pickling import pickled, pickled_environment, unpickled
from simduct.workers.ray.driver import ActorFactory, join
from simduct.workers.ray.remote_worker import NodeWorker
from simduct.workers.ray.shipping import Shipment
from simduct.workers.results import ResultBuffer
from simduct.workers.supervision import Supervision

_NEW_WORKER_EVERY = 5  # An instance gets a new worker after this many faults in a row.


class Pool:
    """A batch of environments in supervised workers. Making one opens every instance, or raises.

    The failures of resets and steps are returned, and those of other operations go to `report`.
    When a worker dies, its other instances are lost until they are next needed. Each is then
    restored by a replay if possible, and otherwise fails its step as a bystander.

    Args:
        fault_limit: How often workers may die during one reset.
        finals: Whether the `StepExtras` of an episode's last step hold its observation.
        attributes: What to set on every instance when it is made.

    Attributes:
        results: Right after a reset or a step, the results of the instances that did not fail.
        episode_log: The start and the actions of each instance's present episode.
        descriptions: The spaces and metadata of each environment.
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
        self._all_indices = range(count)
        context = ParentContext(count, supervision.timeouts, self._replay, finals)
        if supervision.cluster:
            cores, shipment = join(supervision.cluster), Shipment(context)
            pickles = _pickle_each(factories, shipment.pack)
            actors = ActorFactory(shipment, NodeWorker)
        else:
            cores, actors = usable_cores(), None
            pickles = _pickle_each(factories, pickled_environment)
        size = min(count, supervision.workers or cores)
        self._workers = WorkerGroup(context, size, supervision, actors)
        self._states = self._workers.states
        self.episode_log = EpisodeLog(
            count, supervision.replay_steps, attributes or {}, self._replay
        )
        self._instances = Instances(pickles, self._workers, self.episode_log, report)
        self.descriptions = self._instances.descriptions
        try:
            self._instances.start()
            self.results = ResultBuffer(
                self.descriptions[0].observation_space, count, self._workers.results_file
            )
        except BaseException:
            self.close()
            raise

    @property
    def outputs(self) -> Array:
        """The batch's latest observations, for environments whose observation is one array."""
        return self.results.columns[()]

    def reset(self, starts: Mapping[int, EpisodeStart]) -> Replies:
        """Reset these instances. Each answer is a `StepExtras`.

        An instance that fails must be reset again. Raises `FaultError` if workers die more often
        than the fault limit allows.
        """
        instances, states, done = self._instances, self._states, Replies()
        due: dict[int, EpisodeStart] = {}
        self._find_next_rngs(i for i, s in starts.items() if s.seed is None and s.rng is None)
        instances.close(self._workers.due_to_move(starts))
        todo = list(starts)
        for _ in range(self._limit + 1):  # Each further round is due to a worker's death.
            lost = states.take_losses(todo)
            done.failures |= {index: each for index, each in lost.items() if not each.bystander}
            done.failures |= instances.open(index for index in todo if index not in done.failures)
            due |= {index: self._reset_request(index, starts[index]) for index in todo}
            ready = states.opened(index for index in todo if index not in done.failures)
            requests = {index: pickled("The options", (*due[index],)) for index in ready}
            done.merge(self._workers.ask("reset", ready, requests))
            if not (todo := [i for i in todo if i not in done.answers and i not in done.failures]):
                break
        for index, start in due.items():
            known = states[index].next_rng if start.seed is None else None
            self.episode_log.begin(index, start._replace(rng=start.rng or known))
            states[index].begin_episode(succeeded=index in done.answers)
        for index in self._unpack_answers(done):
            self.episode_log.confirm_reset(index, int(self.results.digests[index]))
        instances.fail(done.failures)
        if todo:
            raise self._too_many_deaths(done)
        return done

    def step(self, indices: Collection[int] | None, actions: Actions) -> Replies:
        """Step these instances, or all of them if `indices` is None.

        `actions` has an entry for every instance of the batch. It goes into the episode log without
        being copied, so the caller must not change it afterwards.
        """
        asked = self._all_indices if indices is None else indices
        if self._states.lost:
            done = self._step_with_recovery(Replies(), asked, actions)
        elif (done := self._workers.ask("step", indices, actions)).bystanders:
            self._step_with_recovery(
                done, [index for index in asked if index in done.bystanders], actions
            )
        self.episode_log.add_step(actions, self.results.digests.copy() if self._replay else None)
        if done.answers:
            for index, extras in self._unpack_answers(done).items():
                self._states[index].note_rng(extras.rng)
        if done.failures:
            self._instances.fail(done.failures)
        return done

    def call(self, indices: Sequence[int], name: str, *request: Any) -> list[Any]:
        """Return each instance's attribute `name`, or the result of calling it if it is a method.

        `request` is the positional arguments and the keywords. An exception that the method raises
        is raised again here.
        """
        argument, rendering = pickled("The arguments", (name, *request)), name == "render"
        answers = self._ask_until_answered(
            "call", dict.fromkeys(indices, argument), rendering=rendering
        )
        called = [i for i, each in answers.items() if not isinstance(each, Raised) and each[1]]
        for index in () if rendering else called:
            self.episode_log.add_event(index, "call", argument)
        self._refresh_rngs(called)
        _raise_first(answers)
        return [unpickled(answers[index][0]) for index in indices]

    def assign(self, name: str, values: Mapping[int, Any]) -> None:
        """Set an attribute on these instances, now and whenever one is opened again."""
        arguments = {index: pickled("The value", (name, each)) for index, each in values.items()}
        answers = self._ask_until_answered("assign", arguments, rendering=False)
        for index, depth in answers.items():
            if not isinstance(depth, Raised):
                self.episode_log.assign(index, name, arguments[index], depth)
        self._refresh_rngs(answers)
        _raise_first(answers)

    def notify(self, indices: Sequence[int], name: str) -> None:
        """Call a method once on those of these instances that are open, and ignore its result.

        A fault is not retried. It makes the instance lost, and so shows at its next reset or step.
        """
        if ready := self._states.opened(indices):
            request = dict.fromkeys(ready, pickle.dumps((name, (), {})))
            self._states.lose(self._workers.ask("call", ready, request).failures)

    def reopen(self, indices: Sequence[int]) -> None:
        """Open closed instances now, instead of at their next reset.

        A failure is not reported here; it is left for that reset to meet.
        """
        self._instances.open(indices)

    def recover(self, index: int, streak: int) -> None:
        """Prepare an instance to go on after `streak` of its episodes have faulted in a row.

        From the second fault on, its environment is made anew after a growing pause. After every
        fifth, its worker is replaced too.
        """
        self._workers.back_off(streak)
        if streak > 1:
            self.close_instance(index)
        if streak % _NEW_WORKER_EVERY == 0:
            self._workers.retire(index)

    def close_instance(self, index: int) -> None:
        """Close an instance whose episode is over. Its next reset makes it anew."""
        self._instances.close([index])

    def last_output(self, index: int) -> str:
        """Return the last lines that an instance's worker printed, or "" if it has no worker."""
        return worker.output.tail() if (worker := self._states[index].worker) else ""

    def close(self) -> None:
        """End every worker, and release the shared memory."""
        self._workers.stop()
        self._workers.results_file.close()
        vars(self).pop("results", None)

    def _unpack_answers(self, done: Replies) -> dict[int, StepExtras]:
        """Turn the answers into `StepExtras`, in place, keep their objects, and return them.

        They travel as plain tuples, which take a third of the time to pickle.
        """
        for index, answer in done.answers.items():
            done.answers[index] = extras = StepExtras(*answer)
            self.results.objects[index] = extras.objects
        return done.answers

    def _step_with_recovery(
        self, done: Replies, todo: Collection[int], actions: Actions
    ) -> Replies:
        """Restore the lost instances of `todo` and step them all, again whenever a worker dies."""
        while todo:
            self._instances.restore(todo)
            done.failures |= self._states.take_losses(todo)
            todo = [index for index in todo if index not in done.failures]
            done.merge(replies := self._workers.ask("step", todo, actions))
            todo = [index for index in todo if index in replies.bystanders]
        return done

    def _reset_request(self, index: int, start: EpisodeStart) -> EpisodeStart:
        """Return the request that resets an instance, given what the caller asked for.

        A reset without a seed continues the environment's generator. If the environment is new or
        has faulted, the request carries the saved generator state instead, or else a fresh seed.
        """
        state = self._states[index]
        if state.rng_in_place or start.seed is not None or start.rng is not None:
            return start
        if state.next_rng is not None:
            return start._replace(rng=state.next_rng)
        return start._replace(seed=self.episode_log.fresh_seed(index))

    def _too_many_deaths(self, done: Replies) -> FaultError:
        """Report the failures of a reset that is being given up, and return the error to raise.

        Each instance has a fault limit of its own, but waiting for a hundred instances to reach
        theirs would take too long.
        """
        for index, failure in done.failures.items():
            self._report(index, "reset", failure)
        return FaultError(
            f"A worker died more than {self._limit} times in one reset, which is the fault_limit. "
            f"The last time, {[*done.failures.values()][-1].account}"
        )

    def _refresh_rngs(self, indices: Collection[int]) -> None:
        """Save generator states again, as a call or assignment between episodes may move them."""
        self._instances.save_rngs(i for i in indices if self._states[i].next_rng is not None)

    def _find_next_rngs(self, indices: Iterable[int]) -> None:
        """Learn the generator states of instances that are reset without a seed in mid-episode.

        A lost instance is restored first, since only its replayed episode leads to that state.
        """

        def unknown(among: Iterable[int]) -> list[int]:
            return [index for index in among if self._states[index].next_rng is None]

        if cut_short := unknown(indices):
            self._instances.save_rngs(cut_short)
            self._instances.restore(unknown(cut_short))
            self._instances.save_rngs(unknown(cut_short))

    def _ask_until_answered(
        self, operation: str, arguments: Mapping[int, bytes], *, rendering: bool
    ) -> dict[int, Any]:
        """Send a call or an assignment until every instance has answered, and return the answers.

        An instance that is closed, or lost and not restored, is first opened and given a throwaway
        episode, so that it has something to show. A fault is reported, and the request is repeated.
        """
        instances, states, todo = self._instances, self._states, list(arguments)
        answers: dict[int, Any] = {}
        while todo:
            instances.restore(todo)
            usable = {i for i in states.opened(todo) if states[i].rng_in_place or not rendering}
            unusable = [index for index in todo if index not in usable]
            failures = instances.open(unusable)
            seeds = {
                i: pickle.dumps((self.episode_log.fresh_seed(i), None, None)) for i in unusable
            }
            failures |= self._workers.ask("reset", states.opened(unusable), seeds).failures
            ready = states.opened(index for index in todo if index not in failures)
            replies = self._workers.ask(operation, ready, arguments)
            answers |= replies.answers
            for index in replies.failures:
                self.episode_log.add_event(index, operation, arguments[index])
            for index, failure in (failures := failures | replies.failures).items():
                states[index].fail_call(failure)
                self._report(index, "call", failure)
            instances.close(failures)
            todo = [index for index in todo if index not in answers]
        return answers


def _pickle_each(factories: Sequence[Factory], pack: Callable[[object], bytes]) -> list[bytes]:
    """Return the pickle of each factory. One that several instances share is pickled once."""
    distinct = {id(factory): factory for factory in factories}
    pickles = {key: pack(factory) for key, factory in distinct.items()}
    return [pickles[id(factory)] for factory in factories]


def _raise_first(answers: Mapping[int, Any]) -> None:
    for _, answer in sorted(answers.items()):
        if isinstance(answer, Raised):
            raise answer.error
