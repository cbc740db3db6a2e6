"""Calls the user's policy in a thread, so that the loop can go on if it never returns."""

import contextvars
import queue
import threading
import weakref
from typing import Any

from simduct.core.errors import FaultError
from simduct.core.values import Array
from simduct.envs.episodes import Play

Mail = queue.SimpleQueue[Any]


class NoAction(FaultError):
    """A policy has stalled, or returned what is no action."""


class WithDeadline:
    """A call that was given up is left to end. Until it has, the policy is not called again."""

    def __init__(self, play: Play, seconds: float) -> None:
        self._seconds, self._owed = seconds, False
        self._questions, self._answers = Mail(), Mail()
        given = _serve, play, self._questions, self._answers
        threading.Thread(target=contextvars.copy_context().run, args=given, daemon=True).start()
        weakref.finalize(self, self._questions.put, None)

    def __call__(self, observations: Array) -> Any:
        try:
            if self._owed:
                self._answers.get_nowait()
            self._owed = True
            self._questions.put(observations)
            actions, error = self._answers.get(timeout=self._seconds)
        except queue.Empty:
            raise NoAction(f"it gave no answer in {self._seconds:g} s") from None
        self._owed = False
        if error:
            raise error
        return actions


def _serve(play: Play, questions: Mail, answers: Mail) -> None:
    while (observations := questions.get()) is not None:
        try:
            answers.put((play(observations), None))
        except BaseException as error:  # It is raised in the loop's thread.
            answers.put((None, error))
