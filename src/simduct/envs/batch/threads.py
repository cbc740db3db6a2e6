"""Advances thread-safe simulators in threads of this process."""

import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from simduct.core.errors import InputError
from simduct.core.model import Model
from simduct.core.values import Floats
from simduct.envs.batch.simulator_env import SimulatorEnv
from simduct.faults.failure import Failure
from simduct.workers.cores import usable_cores
from simduct.workers.messages import EpisodeStart, Replies

_SHORTEST_THREADED_STEP = 2e-5  # Seconds. Quicker steps would only queue for the GIL.
_TIMED_STEPS = 3  # The first steps are timed, to choose the number of threads.


class Threads:
    """Simulators in threads, with the methods of `Pool`.

    Each thread takes whichever instance is next, because the cost of a step varies.
    """

    def __init__(self, model: Model, period: float, count: int, threads: int | None) -> None:
        self._model, self._period = model, period
        self._envs: dict[int, SimulatorEnv] = {}
        signals = model.interface.signals
        self.outputs = np.zeros((count, sum(signals[n].size for n in model.interface.outputs)))
        most = usable_cores() if threads is None else threads
        self._most_helpers = min(most, count) - 1
        self._helpers = 0 if threads is None else self._most_helpers
        self._timings: list[float] | None = [] if threads is None else None
        self._executor = ThreadPoolExecutor(max(self._most_helpers, 1), "simduct")

    def reset(self, starts: Mapping[int, EpisodeStart]) -> Replies:
        replies = Replies()
        for index, (seed, options, _) in starts.items():
            try:
                if index not in self._envs:
                    self._envs[index] = SimulatorEnv(self._model, self._period)
                self.outputs[index] = self._envs[index].reset(seed=seed, options=options)[0]
            except InputError:
                raise
            except Exception as error:
                self._fail(index, error, replies)
        return replies

    def step(self, indices: Sequence[int] | None, inputs: Floats) -> Replies:
        chosen = range(len(inputs)) if indices is None else indices
        waiting, replies, began = iter(chosen), Replies(), time.perf_counter()
        work = waiting, inputs, replies
        helpers = [self._executor.submit(self._advance, *work) for _ in range(self._helpers)]
        try:
            self._advance(*work)
        finally:
            wait(helpers)
        if self._timings is not None and chosen:
            self._timings.append((time.perf_counter() - began) / len(chosen))
            if len(self._timings) == _TIMED_STEPS:
                slow = min(self._timings) > _SHORTEST_THREADED_STEP
                self._helpers = self._most_helpers if slow else 0
                self._timings = None
        return replies

    def last_output(self, index: int) -> str:
        return ""

    def recover(self, index: int, streak: int) -> None:
        if env := self._envs.pop(index, None):
            env.close()

    def close(self) -> None:
        self._executor.shutdown()
        while self._envs:
            self._envs.popitem()[1].close()

    def _advance(self, waiting: Iterator[int], inputs: Floats, replies: Replies) -> None:
        envs, outputs = self._envs, self.outputs
        for index in waiting:
            try:
                outputs[index] = envs[index].advance(inputs[index])
            except Exception as error:
                self._fail(index, error, replies)

    def _fail(self, index: int, error: Exception, replies: Replies) -> None:
        cause = "".join(traceback.format_exception(error, limit=-2)).rstrip()
        replies.failures[index] = Failure("error", cause)
