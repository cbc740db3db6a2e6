"""Calls the user's policy in a thread, so that the loop can go on if it never returns."""

import contextvars
import queue
import threading
import weakref
from typing import Any

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.envs.episodes import Play

_Queue = queue.SimpleQueue[Any]


class NoAction(FaultError):
    """Raised when a policy has timed out, or has returned something that is not an action."""


class WithDeadline:
    """Wraps a policy so that a call raises `NoAction` after `seconds`.

    A call that timed out is left to finish. Until it has, the policy is not called again.
    """

    def __init__(self, play: Play, seconds: float) -> None:
        self._seconds, self._outstanding = seconds, False
        self._requests, self._responses = _Queue(), _Queue()
        given = _serve, play, self._requests, self._responses
        threading.Thread(target=contextvars.copy_context().run, args=given, daemon=True).start()
        weakref.finalize(self, self._requests.put, None)

    def __call__(self, observations: Array) -> Any:
        try:
            if self._outstanding:
                self._responses.get_nowait()
            self._outstanding = True
            self._requests.put(observations)
            actions, error = self._responses.get(timeout=self._seconds)
        except queue.Empty:
            raise NoAction(f"it gave no answer in {self._seconds:g} s") from None
        self._outstanding = False
        if error:
            raise error
        return actions


def _serve(play: Play, requests: _Queue, responses: _Queue) -> None:
    while (observations := requests.get()) is not None:
        try:
            responses.put((play(observations), None))
        except BaseException as error:  # It is raised in the loop's thread.
            responses.put((None, error))
