"""Advances simulators that are safe in this process, in threads."""

import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from simduct.core.errors import InputError, require_count
from simduct.core.model import Model
from simduct.core.values import Floats
from simduct.envs.batch.simulator_env import SimulatorEnv
from simduct.faults.failure import Failure
from simduct.workers.cores import MOST_THREADS, usable_cores
from simduct.workers.messages import EpisodeStart, Replies

_WORTH_A_THREAD = 2e-5  # Seconds of one instance's step. Quicker ones would only queue for the GIL.
_TRIAL = 3  # Steps, which are timed to choose the number of threads.


class Threads:
    """It answers as a `Pool` does. A thread takes whichever instance is next, as costs vary."""

    def __init__(self, model: Model, period: float, count: int, threads: int | None) -> None:
        self._model, self._period = model, period
        self._envs: dict[int, SimulatorEnv] = {}
        signals = model.interface.signals
        self.outputs = np.zeros((count, sum(signals[n].size for n in model.interface.outputs)))
        most = (
            usable_cores() if threads is None else require_count("threads", threads, MOST_THREADS)
        )
        self._most_helpers = min(most, count) - 1
        self._helpers = 0 if threads is None else self._most_helpers
        self._trials: list[float] | None = [] if threads is None else None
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
        if self._trials is not None and chosen:
            self._trials.append((time.perf_counter() - began) / len(chosen))
            if len(self._trials) == _TRIAL:
                self._helpers = self._most_helpers if min(self._trials) > _WORTH_A_THREAD else 0
                self._trials = None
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
