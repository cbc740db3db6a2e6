"""The runner whose model is inside the compiled loop."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from simduct.core.errors import require_count
from simduct.core.values import Array, Flags
from simduct.envs.batch.runner import Results
from simduct.faults.failure import Failure
from simduct.kernel.binding import Binding
from simduct.kernel.loop import Entries
from simduct.kernel.state import Table
from simduct.workers.cores import MOST_THREADS, usable_cores

_WORK_PER_THREAD = 32_768  # Solver steps. With less, waking a thread costs more than it saves.


class FusedRunner:
    """Runs the loop that has the model inside it, in several threads if the batch is large."""

    def __init__(self, binding: Binding, table: Table, loop: Entries, threads: int | None) -> None:
        self._state = table.state
        self._step = loop["step"]
        blocks = len(table.state)
        if threads is None:
            work = table.count * (binding.substeps + 1)
            threads = max(1, min(usable_cores(), work // _WORK_PER_THREAD))
        threads = min(require_count("threads", threads, MOST_THREADS), blocks)
        cuts = [blocks * thread // threads for thread in range(threads + 1)]
        self._own, *self._others = itertools.pairwise(cuts)
        self._pool = ThreadPoolExecutor(threads - 1, "simduct") if self._others else None

    def start(self, mask: Flags) -> None:
        """A fused model has no state but its signals."""

    def step(self, actions: Array, taped: Array, results: Results, horizon: float) -> int:
        if self._pool is None:
            return self._step(self._state, actions, taped, *results, horizon, *self._own)  # type: ignore[no-any-return]
        arguments = (self._state, actions, taped, *results, horizon)
        others = [self._pool.submit(self._step, *arguments, *span) for span in self._others]
        faults: int = self._step(*arguments, *self._own)
        return faults + sum(other.result() for other in others)

    def explain(self, index: int) -> Failure | None:
        return None

    def recover(self, index: int, streak: int) -> None:
        """A reset leaves nothing of a fault."""

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
