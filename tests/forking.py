"""Runs functions in forked children."""

import os
import pickle
import signal
import warnings

import pytest

import simduct as sd

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")


def in_child(function):
    """What `function` returns or raises in a forked child. A child that hangs is ended."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(outcome(function), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        content = pipe.read()
    assert os.waitpid(child, 0)[1] == 0
    return pickle.loads(content)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def is_refusal(error):
    return isinstance(error, sd.InputError) and "forked child" in str(error)
