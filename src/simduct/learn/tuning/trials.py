"""Runs a search's trials, here or on a cluster. Each reports the returns of its validations."""

import dataclasses
import functools
import itertools
import statistics
import sys
import tempfile
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Protocol

from simduct.core.errors import FaultError, log
from simduct.io.files import write_atomically
from simduct.learn.algorithms.listing import Settings
from simduct.learn.algorithms.ppo.budgets import broken
from simduct.learn.training.best.validation import Validation, passes_mark
from simduct.learn.training.plan import RunPlan
from simduct.learn.training.session import open_session
from simduct.workers.cluster import ActorFactory, ActorHandle, NodeError, Shipment, join
from simduct.workers.parent_context import ParentContext

MOST_AT_ONCE = 256

_USUAL_AT_ONCE = 8  # With more, the sampler would choose most trials blindly.
_START_TIMEOUT = 600.0  # Seconds for Ray to start a trial's actor.
_ATTEMPTS = 3  # Of a trial whose nodes die.


class ValidationResult(NamedTuple):
    """A validation's number, counted over all runs of a trial, and those runs' mean return."""

    number: int
    mean_return: float


class TrialRunner(Protocol):
    """Runs one trial after another, and reports each validation by validation."""

    def begin(self, settings: Settings) -> None: ...

    def next_result(self) -> ValidationResult:
        """Wait for the trial's next validation. Raise `FaultError` if the trial has failed."""

    def request_next(self) -> None:
        """Say that the next result will be wanted, so that work on it can begin."""

    def close(self) -> None: ...


def trial_runners(
    plan: RunPlan, seeds: int, incidents: Path, count: int | None
) -> list[TrialRunner]:
    """Return one local runner or, if the plan names a cluster, up to `count` remote ones."""
    assert plan.target
    supervision = dict(plan.target.supervision)
    if not (address := supervision.pop("cluster", None)):
        return [LocalRunner(plan, seeds, incidents)]
    processors = join(address)
    shipment = Shipment(ParentContext(0, {}, checked=False, finals=False))
    there = dataclasses.replace(
        plan, target=dataclasses.replace(plan.target, supervision=supervision)
    )
    name = plan.target.name.encode()  # As bytes, it is no path to be moved.
    make_actor = functools.partial(_TrialActor, there, seeds, name)
    actors = ActorFactory(shipment, make_actor)
    count = min(count or _USUAL_AT_ONCE, processors)
    return [RemoteRunner(actors, incidents) for _ in range(count)]


class LocalRunner:
    """A runner that trains in this process, while `next_result` is being called."""

    def __init__(self, plan: RunPlan, seeds: int, incidents: Path) -> None:
        self._plan, self._seeds, self._incidents = plan, seeds, incidents
        self._validation = Validation(plan, incidents)
        self._results: Generator[ValidationResult] | None = None

    def begin(self, settings: Settings) -> None:
        self._stop()
        self._results = self._run(dataclasses.replace(self._plan, settings=settings))

    def next_result(self) -> ValidationResult:
        assert self._results
        return next(self._results)

    def request_next(self) -> None:
        pass

    def close(self) -> None:
        with closing(self._validation):
            self._stop()

    def _stop(self) -> None:
        if self._results:
            self._results.close()

    def _run(self, plan: RunPlan) -> Generator[ValidationResult]:
        ends: list[float] = []
        for run in range(self._seeds):
            with closing(self._validations(dataclasses.replace(plan, seed=plan.seed + run))) as own:
                for number, mean in own:
                    overall = statistics.fmean([*ends, mean])
                    yield ValidationResult(run * plan.validations + number, overall)
            ends.append(mean)

    def _validations(self, plan: RunPlan) -> Generator[tuple[int, float]]:
        before, total = 0, plan.settings.steps
        with open_session(plan, self._incidents) as session:
            for progress in session.learner.learn():
                if passes_mark(before, progress.steps, plan, plan.validations):
                    score = self._validation.played(session.learner.policy()).score
                    if (mean := score.mean_return) is None:
                        raise FaultError("Too many episodes of a validation ended in a fault.")
                    if progress.steps >= total and (over := broken(plan.budgets, score.costs)):
                        raise FaultError(f'It ended over the budget of "{over[0]}".')
                    yield min(progress.steps, total) * plan.validations // total, mean
                before = progress.steps


class RemoteRunner:
    """A runner that trains in a Ray actor, in parallel with the other runners.

    A trial whose node dies begins again on another.
    """

    def __init__(self, actors: ActorFactory, incidents: Path) -> None:
        self._actors, self._incidents = actors, incidents
        self._actor: ActorHandle | None = None
        self._settings: Settings | None = None
        self._last_number = 0  # The number of the last result that was returned.

    def begin(self, settings: Settings) -> None:
        self._settings, self._last_number = settings, 0
        self._request(settings)

    def next_result(self) -> ValidationResult:
        for attempt in itertools.count(1):
            assert self._actor
            try:
                result, files = self._actor.finish(None)
                break
            except NodeError as error:
                self._actor.kill()
                self._actor = None
                if attempt == _ATTEMPTS:
                    raise
                log.warning("simduct: a trial begins again, because %s", error)
                self._request(self._settings)
        for name, content in files.items():
            self._incidents.mkdir(parents=True, exist_ok=True)
            write_atomically(self._incidents / name, content)
        if isinstance(result, str):
            raise FaultError(result)
        self._last_number = result.number
        return result  # type: ignore[no-any-return]

    def request_next(self) -> None:
        self._request(None)

    def close(self) -> None:
        if self._actor and self._actor.busy:
            self._actor.kill()
        elif self._actor:
            self._actor.leave()
            self._actor.kill(5)

    def _request(self, settings: Settings | None) -> None:
        self._actor = self._actor or ActorHandle(self._actors, _START_TIMEOUT, _show)
        self._actor.begin("result_after", self._last_number, settings)


def _show(name: str, text: str) -> None:
    getattr(sys, name).write(text)


class _TrialActor:
    """The Ray actor behind a `RemoteRunner`. It sends its incident files back with its results."""

    def __init__(self, plan: RunPlan, seeds: int, name: bytes, _: ParentContext) -> None:
        assert plan.target
        plan = dataclasses.replace(
            plan, target=dataclasses.replace(plan.target, name=name.decode())
        )
        self._incidents = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self._runner = LocalRunner(plan, seeds, self._incidents)

    def result_after(
        self, number: int, settings: Settings | None
    ) -> tuple[ValidationResult | str, dict[str, bytes]]:
        """Return the first result after `number`, or why the trial failed, and new incidents.

        With `settings`, a new trial is begun first.
        """
        if settings:
            self._runner.begin(settings)
        result: ValidationResult | str
        try:
            while (result := self._runner.next_result()).number <= number:
                pass
        except FaultError as error:
            result = str(error)
        files = {file: file.read_bytes() for file in self._incidents.glob("*.json")}
        for file in files:
            file.unlink()
        return result, {file.name: content for file, content in files.items()}

    def close(self) -> None:
        self._runner.close()
