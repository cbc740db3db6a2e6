"""Sends orders to a real executor, behind a circuit breaker."""

import hashlib
import inspect
import json
import queue
import threading
import time
from collections.abc import Callable

from simduct.core.errors import log
from simduct.live.definition.acting import Executor, Order
from simduct.live.ledger.store import SENT, UNKNOWN

FAILED, BLOCKED, STALE = "failed", "blocked", "stale"

_KEY_LENGTH = 32  # Hexadecimal digits.


def idempotency_key(decision_id: int, key: str, moment: float, commands: object) -> str:
    """Return a key that is equal for the same decision on the same event, even in a new ledger."""
    decision = json.dumps([decision_id, key, moment, commands])
    return hashlib.sha256(decision.encode()).hexdigest()[:_KEY_LENGTH]


class Dispatcher:
    """Calls an `Executor` with its timeout, its retries and its circuit breaker."""

    def __init__(self, executor: Executor, clock: Callable[[], float] = time.monotonic) -> None:
        self._executor, self._clock = executor, clock
        self._failures, self._closes = 0, -float("inf")

    def send(self, order: Order) -> tuple[str, str | None]:
        """Send an order, and return its status and any error. A timeout's status is `UNKNOWN`."""
        executor = self._executor
        if executor.oldest is not None and time.time() - order.time > executor.oldest:
            return STALE, None
        status, error = BLOCKED, None
        for _ in range(executor.attempts):
            if self._clock() < self._closes:
                break
            result, error = self._call(order)
            if result == SENT:
                self._failures = 0
                return SENT, None
            status = UNKNOWN if status == UNKNOWN else result
            self._failures += 1
            if self._failures >= executor.failures:
                self._closes = self._clock() + executor.pause
                log.warning(
                    "simduct: the executor has failed %d times in a row (%s). No order is sent "
                    "for %g s.",
                    *(self._failures, error, executor.pause),
                )
        return status, error

    def _call(self, order: Order) -> tuple[str, str | None]:
        answers: queue.SimpleQueue[tuple[str, str | None]] = queue.SimpleQueue()

        def call() -> None:
            try:
                if inspect.isawaitable(self._executor.send(order)):
                    raise TypeError("send returned an awaitable, which nobody awaits")
            except Exception as error:  # The user's client raises what it likes.
                answers.put((FAILED, f"{type(error).__name__}: {error}"[:1000]))
            else:
                answers.put((SENT, None))

        # A daemon, as one that hangs must not block the exit.
        threading.Thread(target=call, daemon=True).start()
        try:
            return answers.get(timeout=self._executor.timeout)
        except queue.Empty:
            return UNKNOWN, f"no answer in {self._executor.timeout:g} s"
