"""Runs a search's trials, here or on a cluster. Each gives the returns of its validations."""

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
from simduct.learn.training.plan import Plan
from simduct.learn.training.trainee import open_trainee
from simduct.learn.training.validation import Validation, passes_mark
from simduct.workers.cluster import ActorFactory, ActorHandle, NodeError, Shipment, join
from simduct.workers.parent_context import ParentContext

MOST_AT_ONCE = 256

_USUAL_AT_ONCE = 8  # With more, the sampler would choose most trials blindly.
_PLACING = 600.0  # Seconds for Ray to start a trial's actor.
_ATTEMPTS = 3  # Of a trial whose nodes die.


class Mark(NamedTuple):
    """A validation, counted through all of a trial's runs, and the mean of those runs' returns."""

    number: int
    mean_return: float


class Bench(Protocol):
    """A place for one trial after another."""

    def begin(self, settings: Settings) -> None: ...

    def next_mark(self) -> Mark:
        """Raises `FaultError` if the trial has failed."""

    def go_on(self) -> None:
        """The trial's next mark will be wanted."""

    def close(self) -> None: ...


def benches(plan: Plan, seeds: int, incidents: Path, count: int | None) -> list[Bench]:
    assert plan.target
    supervision = dict(plan.target.supervision)
    if not (address := supervision.pop("cluster", None)):
        return [LocalBench(plan, seeds, incidents)]
    processors = join(address)
    shipment = Shipment(ParentContext(0, {}, checked=False, finals=False))
    there = dataclasses.replace(
        plan, target=dataclasses.replace(plan.target, supervision=supervision)
    )
    name = plan.target.name.encode()  # As bytes, it is no path to be moved.
    actors = ActorFactory(shipment, shipment.pack(functools.partial(_Visitor, there, seeds, name)))
    count = min(count or _USUAL_AT_ONCE, processors)
    return [RemoteBench(actors, incidents) for _ in range(count)]


class LocalBench:
    def __init__(self, plan: Plan, seeds: int, incidents: Path) -> None:
        self._plan, self._seeds, self._incidents = plan, seeds, incidents
        self._validation = Validation(plan, incidents)
        self._marks: Generator[Mark] | None = None

    def begin(self, settings: Settings) -> None:
        self._stop()
        self._marks = self._run(dataclasses.replace(self._plan, settings=settings))

    def next_mark(self) -> Mark:
        assert self._marks
        return next(self._marks)

    def go_on(self) -> None:
        pass

    def close(self) -> None:
        with closing(self._validation):
            self._stop()

    def _stop(self) -> None:
        if self._marks:
            self._marks.close()

    def _run(self, plan: Plan) -> Generator[Mark]:
        ends: list[float] = []
        for run in range(self._seeds):
            with closing(self._validations(dataclasses.replace(plan, seed=plan.seed + run))) as own:
                for number, mean in own:
                    yield Mark(run * plan.validations + number, statistics.fmean([*ends, mean]))
            ends.append(mean)

    def _validations(self, plan: Plan) -> Generator[tuple[int, float]]:
        before, total = 0, plan.settings.steps
        with open_trainee(plan, self._incidents) as trainee:
            for progress in trainee.learner.learn():
                if passes_mark(before, progress.steps, plan, plan.validations):
                    score = self._validation.played(trainee.learner.policy()).score
                    if (mean := score.mean_return) is None:
                        raise FaultError("Too many episodes of a validation ended in a fault.")
                    if progress.steps >= total and (over := broken(plan.budgets, score.costs)):
                        raise FaultError(f'It ended over the budget of "{over[0]}".')
                    yield min(progress.steps, total) * plan.validations // total, mean
                before = progress.steps


class RemoteBench:
    """It works towards its next mark while the others are asked. A trial whose node dies
    begins again on another.
    """

    def __init__(self, actors: ActorFactory, incidents: Path) -> None:
        self._actors, self._incidents = actors, incidents
        self._actor: ActorHandle | None = None
        self._settings: Settings | None = None
        self._given = 0  # The number of the last mark.

    def begin(self, settings: Settings) -> None:
        self._settings, self._given = settings, 0
        self._ask(settings)

    def next_mark(self) -> Mark:
        for attempt in itertools.count(1):
            assert self._actor
            try:
                mark, files = self._actor.finish(None)
                break
            except NodeError as error:
                self._actor.kill()
                self._actor = None
                if attempt == _ATTEMPTS:
                    raise
                log.warning("simduct: a trial begins again, because %s", error)
                self._ask(self._settings)
        for name, content in files.items():
            self._incidents.mkdir(parents=True, exist_ok=True)
            write_atomically(self._incidents / name, content)
        if isinstance(mark, str):
            raise FaultError(mark)
        self._given = mark.number
        return mark  # type: ignore[no-any-return]

    def go_on(self) -> None:
        self._ask(None)

    def close(self) -> None:
        if self._actor and self._actor.busy:
            self._actor.kill()
        elif self._actor:
            self._actor.leave()
            self._actor.kill(5)

    def _ask(self, settings: Settings | None) -> None:
        self._actor = self._actor or ActorHandle(self._actors, _PLACING, _show)
        self._actor.begin("mark_after", self._given, settings)


def _show(name: str, text: str) -> None:
    getattr(sys, name).write(text)


class _Visitor:
    """A bench on a node. Its incidents travel with its marks."""

    def __init__(self, plan: Plan, seeds: int, name: bytes, _: ParentContext) -> None:
        assert plan.target
        plan = dataclasses.replace(
            plan, target=dataclasses.replace(plan.target, name=name.decode())
        )
        self._incidents = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self._bench = LocalBench(plan, seeds, self._incidents)

    def mark_after(
        self, number: int, settings: Settings | None
    ) -> tuple[Mark | str, dict[str, bytes]]:
        """With `settings`, of a new trial. Gives the reason in place of a mark if it fails."""
        if settings:
            self._bench.begin(settings)
        mark: Mark | str
        try:
            while (mark := self._bench.next_mark()).number <= number:
                pass
        except FaultError as error:
            mark = str(error)
        files = {file: file.read_bytes() for file in self._incidents.glob("*.json")}
        for file in files:
            file.unlink()
        return mark, {file.name: content for file, content in files.items()}

    def close(self) -> None:
        self._bench.close()
