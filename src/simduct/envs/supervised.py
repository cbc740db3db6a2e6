"""Runs any Gymnasium environments in supervised workers, as a `VectorEnv`."""

import copy
import functools
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from simduct.core import errors
from simduct.core.errors import InputError, require_count
from simduct.core.values import Flags, Floats
from simduct.envs.autoreset import Autoreset
from simduct.envs.infos import Infos
from simduct.envs.options import Seed, list_seeds, not_ready, read_mask
from simduct.envs.target_names import factory_target
from simduct.faults.counting import FaultLog, ReportsFaults
from simduct.faults.failure import FAULTS, Failure
from simduct.faults.incidents import Incident
from simduct.io.forks import Owner
from simduct.io.tagged_json import Unknown
from simduct.workers.episode_log import Actions
from simduct.workers.instances import Factory
from simduct.workers.messages import EpisodeStart, Replies
from simduct.workers.pickling import pickled, unpickled
from simduct.workers.pool import Pool
from simduct.workers.results import ARRAY_SPACES, ResultBuffer
from simduct.workers.supervision import Supervision

Step = tuple[Any, Floats, Flags, Flags, Infos]

MOST_INSTANCES = 65_536
_MOST_REFUSALS = 3  # A reset's options are blamed after this many; the last has a new seed.
_LARGEST_KEPT = 8192  # The most bytes of an observation that an incident keeps.
_REPLAY_ADVICE = (
    "simduct: the other instances in that worker lose their episodes too, which count as faults. "
    "If the environment repeats from its seed, replay=True or --replay saves them."
)


class SupervisedEnv(vector.VectorEnv[Any, Any, Any], ReportsFaults):
    """A batch of Gymnasium environments in worker processes, as `simduct.supervise` returns it.

    Without faults, its results are those of Gymnasium's `SyncVectorEnv`. A crash, a hang, an
    exception or a non-finite value truncates the episode of its instance, and `info["fault"]` names
    the kind.
    """

    def __init__(
        self,
        env_fns: Iterable[Factory],
        supervision: Supervision,
        autoreset_mode: AutoresetMode | str,
        fault_log: FaultLog,
    ) -> None:
        self.env_fns = list(env_fns) if isinstance(env_fns, Iterable) else []
        if not self.env_fns or not all(map(callable, self.env_fns)):
            raise InputError(
                "supervise takes a list of functions that each make an environment, as in "
                f'[lambda: gymnasium.make("Pendulum-v1")] * 8, not {env_fns!r:.80}.'
            )
        self.num_envs = require_count("The number of instances", len(self.env_fns), MOST_INSTANCES)
        self._autoreset = Autoreset(autoreset_mode)
        self.autoreset_mode = self._autoreset.mode
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._fault_log = fault_log
        self._timeouts = supervision.timeouts
        self._advice = None if supervision.replay else _REPLAY_ADVICE
        # The pool must not keep this alive, or a dropped batch would keep its workers for a while.
        report = functools.partial(_report, weakref.ref(self))
        self._pool = Pool(self.env_fns, supervision, fault_log.limit, report, finals=same_step)

        first = self._pool.descriptions[0]
        self.metadata = {**first.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = first.render_mode
        self.single_observation_space = first.observation_space
        self.single_action_space = first.action_space
        self.observation_space = batch_space(first.observation_space, self.num_envs)
        self.action_space = batch_space(first.action_space, self.num_envs)
        # A private copy of the last valid results, which no failing worker can overwrite.
        self._latest = ResultBuffer(first.observation_space, self.num_envs)
        self._plain_actions = isinstance(first.action_space, ARRAY_SPACES)
        self._resets = [0] * self.num_envs
        self._ready = False
        self._owner = Owner("This supervised batch")

    def __reduce__(self) -> tuple[Any, ...]:
        raise InputError(
            "A supervised batch cannot be copied, because its environments are in workers. Copy "
            "the functions that make them, and call supervise again."
        )

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def origins(self, indices: Sequence[int]) -> list[Infos]:
        """Return what each instance's episode began from: a seed, or else a generator state."""
        starts = (self._pool.episode_log.episodes[index].start for index in indices)
        return [
            {"seed": start.seed} if start.seed is not None else {"rng": start.rng}
            for start in starts
        ]

    def reset(self, *, seed: Seed = None, options: Infos | None = None) -> tuple[Any, Infos]:
        """Start new episodes in all instances, or only in those of `options["reset_mask"]`."""
        self._owner.require()
        seeds, chosen = list_seeds(seed, self.num_envs), list(range(self.num_envs))
        if options is not None:
            pickled("The options", options)
            options = copy.deepcopy(dict(options))  # The episode log keeps them.
            if "reset_mask" in options:
                mask = read_mask(options.pop("reset_mask"), self.num_envs)
                chosen = np.flatnonzero(mask).tolist()
        if self.closed or (not self._ready and len(chosen) < self.num_envs):
            raise not_ready(self.closed)
        self._ready = False
        infos = self._start({index: EpisodeStart(seeds[index], options) for index in chosen})
        return self._latest.observations(), self._batched(infos.items())

    def step(self, actions: Any) -> Step:
        """Step every instance, and return observations, rewards, both end flags and infos."""
        self._owner.require()
        if not self._ready:
            raise not_ready(self.closed)
        due = self._autoreset.before_step()
        waiting: list[int] = [] if due is None else np.flatnonzero(due).tolist()
        actions, latest = self._packed(actions), self._latest
        running = sorted(set(range(self.num_envs)).difference(waiting)) if waiting else None
        self._ready = False  # In case the step is interrupted, or the faults are too many.
        replies = self._pool.step(running, actions)
        if waiting or replies.answers or replies.failures:  # An episode's end is always an answer.
            return self._finish_step(running, waiting, replies)
        latest.take(self._pool.results, None)
        self._ready = True
        return latest.observations(), *latest.outcomes(), {}

    def render(self) -> tuple[Any, ...]:
        """Return each instance's frame."""
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each instance's attribute `name`, or the result of calling it if callable."""
        return tuple(self.call_some(range(self.num_envs), name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return each instance's attribute `name`. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute on every instance, to one value or to its entry of a list or tuple.

        The value is set again whenever an environment is made anew, as after a crash.
        """
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise InputError(
                f"A list of values needs one for each of {self.num_envs} instances, "
                f"not {len(values)}."
            )
        self.assign_some(name, dict(enumerate(values)))

    def call_some(
        self, indices: Sequence[int], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Any]:
        """Do what `call` does, for the instances `indices` only."""
        if self.closed:
            raise not_ready(closed=True)
        return self._pool.call(indices, name, args, kwargs)

    def assign_some(self, name: str, values: Mapping[int, Any]) -> None:
        """Do what `set_attr` does, for the instances whose indices are the keys of `values`."""
        if self.closed:
            raise not_ready(closed=True)
        self._pool.assign(name, values)

    def close_extras(self, **kwargs: Any) -> None:
        self._ready = False
        self._pool.close()

    def _finish_step(self, running: list[int] | None, waiting: list[int], replies: Replies) -> Step:
        """Build the result of a step that has infos, endings, resets or faults."""
        latest = self._latest
        infos = {index: outcome.info for index, outcome in replies.answers.items() if outcome.info}
        if replies.failures:
            running = sorted(set(range(self.num_envs)).difference(waiting, replies.failures))
        latest.take(self._pool.results, running)
        for index, failure in sorted(replies.failures.items()):
            latest.rewards[index], latest.terminated[index], latest.truncated[index] = 0, 0, 1
            infos[index] = {"fault": failure.kind}
            self._record(index, failure)
        if waiting:
            infos |= self._start(dict.fromkeys(waiting, EpisodeStart()))
        rewards, terminated, truncated = latest.outcomes()
        entries = []
        if self._autoreset.after_step(terminated | truncated):
            ended = np.flatnonzero(terminated | truncated).tolist()
            for index in ended:
                info, failed = infos.pop(index, {}), index in replies.failures
                final = latest.observation(index) if failed else replies.answers[index].final
                # The fault stays visible at the top level, beside the new episode's info.
                shown = {"fault": info["fault"]} if _reports_fault(info) else {}
                entries.append((index, {**shown, "final_obs": final, "final_info": info}))
            infos |= self._start(dict.fromkeys(ended, EpisodeStart()))
        self._ready = True
        batched = self._batched([*entries, *infos.items()], bool(replies.failures)) if infos else {}
        return latest.observations(), rewards, terminated, truncated, batched

    def _start(self, starts: Mapping[int, EpisodeStart]) -> dict[int, Infos]:
        """Reset instances until each succeeds, and return their infos.

        An instance that faults gets the same start once more, and after that new ones.
        """
        infos: dict[int, Infos] = {}
        attempts, tries = dict(starts), 0
        refusals = Counter[int]()
        while attempts:
            replies = self._pool.reset(attempts)
            self._latest.take(self._pool.results, list(replies.answers))
            infos |= {index: outcome.info for index, outcome in replies.answers.items()}
            for index in attempts:
                self._resets[index] += 1
            episodes, attempts = self._pool.episode_log.episodes, {}
            for index, failure in sorted(replies.failures.items()):
                options = starts[index].options
                refusals[index] += bool(options) and failure.bad_input
                if refusals[index] == _MOST_REFUSALS:
                    raise InputError(
                        f"Instance {index} refuses the options {options!r:.200} of reset:\n"
                        f"{failure.account}"
                    )
                self._record(index, failure)
                attempts[index] = EpisodeStart(options=options) if tries else episodes[index].start
            tries += 1
        self._autoreset.after_reset(list(starts))
        self._ready = True
        return dict(sorted(infos.items()))

    def _packed(self, actions: Any) -> Actions:
        """Return a copy of the actions that gives each instance just what `SyncVectorEnv` would."""
        packed: Actions
        plain = self._plain_actions and type(actions) is np.ndarray
        if plain and actions.ndim and actions.dtype.kind in "biuf":
            packed = actions.copy()
        else:
            try:
                each = list(iterate(self.action_space, actions))
            except (TypeError, LookupError, ValueError) as error:
                raise InputError(f"The actions do not fit {self.action_space}: {error}") from None
            packed = [pickled("An action", action) for action in each]
        if len(packed) != self.num_envs:
            raise InputError(f"There are {self.num_envs} instances, but {len(packed)} actions.")
        return packed

    def _batched(self, entries: Iterable[tuple[int, Infos]], faults: bool = False) -> Infos:
        """Merge infos in the order of the instances, since a key's first value fixes its type."""
        infos: Infos = {}
        for index, info in sorted(entries, key=lambda entry: entry[0]):
            if info:
                infos = self._add_info(infos, _without_own_fault(info) if faults else info, index)
        return infos

    def _record(self, index: int, failure: Failure, operation: str = "step") -> None:
        """Count a failure in the fault log, and have the pool prepare the instance to go on."""
        log = self._fault_log
        episode, step = self._resets[index], self._pool.episode_log.length(index)
        if failure.bystander:
            log.add_bystander(index, episode, step, failure)
            if advice := self._advice:
                self._advice = None
                errors.log.warning(advice)
            return
        incident = functools.partial(self._incident, index, failure, operation)
        ready, self._ready = self._ready, False  # In case the faults are too many.
        streak = log.add(index, episode, step, failure.kind, incident)
        if operation == "step":
            self._pool.recover(index, streak)
        self._ready = ready

    def _incident(self, index: int, failure: Failure, operation: str) -> Incident:
        episode_log = self._pool.episode_log
        episode, actions = episode_log.episodes[index], episode_log.actions(index)
        step, target = episode_log.length(index), factory_target(self.env_fns[index])
        small = self._latest.bytes.shape[1] <= _LARGEST_KEPT
        seen = self._latest.observation(index) if small and step else Unknown("a large observation")
        forms = {None if type(each) is bytes else (each.dtype, each.shape) for each in actions}
        stacks = len(forms) == 1 and None not in forms
        return Incident.of(
            failure,
            operation=operation,
            instance=index,
            step=step,
            target=target,
            spec=None if target else self._pool.descriptions[index].spec,
            seed=episode.start.seed,
            rng=episode.start.rng,
            options=episode.start.options,
            attributes={
                name: [unpickled(each)[1], depth]
                for name, (each, depth) in episode.attributes.items()
            },
            events=[(after, what, unpickled(argument)) for after, what, argument in episode.events],
            actions=np.stack(actions) if stacks else list(map(unpickled, actions)),
            signals={"observation": seen} if step else {},
            timeouts=self._timeouts,
        )


def _report(
    owner: "weakref.ref[SupervisedEnv]", index: int, operation: str, failure: Failure
) -> None:
    """Pass a fault that the pool reports to the batch, if that still exists."""
    if (envs := owner()) and hasattr(envs, "_pool"):  # While it starts, any failure raises anyway.
        envs._record(index, failure, operation)


def _reports_fault(info: Infos) -> bool:
    """Return whether an info names a fault: a worker's, or one of a simduct environment in it."""
    return isinstance(kind := info.get("fault"), str) and kind in FAULTS[1:]


def _without_own_fault(info: Infos) -> Infos:
    """Return an info without the environment's own "fault", unless that is a string.

    A value of another type could not share an array with the kinds of fault.
    """
    kept = {key: each for key, each in info.items() if key != "fault" or isinstance(each, str)}
    if "final_info" in kept:
        kept["final_info"] = _without_own_fault(kept["final_info"])
    return kept
