"""The driver's end of the pipe, which carries one line of JSON for each request and answer."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn


class GazeboError(Exception):
    """Gazebo did not do what it was asked."""


class Pipe:
    """Reads requests from the standard input, and writes answers to the standard output."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # What Gazebo prints must not mix with the answers.

    def request(self) -> Any:
        if not (line := sys.stdin.readline()).endswith("\n"):
            os._exit(0)  # This is called from within Gazebo's loop, which cannot be left.
        return json.loads(line)

    def answer(self, **reply: object) -> None:
        self._answers.write(json.dumps(reply) + "\n")
        self._answers.flush()

    def guard(self, work: Callable[[], object]) -> None:
        """Call `work`. If it raises, answer with the error and end the process.

        An exception that reached Gazebo would abort the process without a message.
        """
        try:
            work()
        except GazeboError as error:
            self.fail(error=str(error))
        except BaseException:
            self.fail(error=traceback.format_exc())

    def fail(self, **reply: object) -> NoReturn:
        try:
            self.answer(**reply)
        finally:
            os._exit(1)
