"""The program that a worker runs: it holds environments and serves the parent's requests."""

import contextlib
import dataclasses
import io
import os
import pickle
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import IO, Any, NoReturn

import gymnasium
import psutil

from simduct.core.errors import InputError, SilentPeerError, SimulatorError
from simduct.faults.failure import Failure
from simduct.io.forks import Owner
from simduct.workers.messages import (
    DEADLINES,
    Attributes,
    EnvDescription,
    EpisodeStart,
    Raised,
    ReplayScript,
    read_request,
)
from simduct.workers.parent_context import ParentContext
from simduct.workers.pickling import pickled, pickled_answer, unpickled
from simduct.workers.process.affinity import CpuAffinity
from simduct.workers.process.randomness import read_rng, set_rng
from simduct.workers.results import NonFiniteResultError, ResultBuffer
from simduct.workers.transport import sharing
from simduct.workers.transport.channel import Channel
from simduct.workers.transport.status import CLOSING, DEADLINE, INSTANCE, WorkerStatus

_BAD_INPUT = (InputError, gymnasium.error.DependencyNotInstalled)
_BAD_ARGUMENT = (ValueError, TypeError, LookupError, AssertionError)


class EnvHost:
    """The environments of one worker, with a method for each operation of a request.

    Each such method takes an instance's index and its argument. `reset` and `step` answer with the
    fields of a `StepExtras`, and write the rest into the result buffer.
    """

    def __init__(
        self, context: ParentContext, status: WorkerStatus, results_file: IO[bytes]
    ) -> None:
        self.envs: dict[int, gymnasium.Env[Any, Any]] = {}
        self._context = context
        self._fields = status.fields
        self._results_file = results_file
        self._results: ResultBuffer
        self._owner = Owner("This worker")

    def serve(self, channel: Channel, affinity: CpuAffinity) -> None:
        """Receive one request, carry it out for each of its instances, and send the reply."""
        operation, indices, arguments = read_request(channel.receive())
        affinity.before(operation)
        work, seconds = getattr(self, operation), self._context.timeouts[DEADLINES[operation]]
        fields, answers, now = self._fields, {}, time.monotonic
        packed, began = isinstance(arguments, dict), now()
        for index in indices:
            fields[INSTANCE], fields[DEADLINE] = index, now() + seconds
            try:
                argument = unpickled(arguments[index]) if packed else arguments[index]
                if (answer := work(index, argument)) is not None:
                    answers[index] = pickled_answer(answer)
            except BaseException as error:
                if not self._owner.is_here:  # The environment has forked, and its child is ending.
                    _exit_with(error, sys.stderr.buffer if isinstance(error, Exception) else None)
                if not isinstance(error, Exception):
                    raise
                channel.send(pickle.dumps((index, _failure(error, operation))))
        channel.send(pickle.dumps(answers) if answers else b"")
        affinity.after(operation, now() - began)

    def open(self, index: int, argument: tuple[bytes, Attributes]) -> EnvDescription:
        """Make an environment from its pickled factory, set its attributes, and describe it."""
        factory, attributes = argument
        env = unpickled(factory)()
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"A function gave {env!r:.80}, which is no gymnasium.Env. Wrap an old Gym "
                "environment as in shimmy.GymV21CompatibilityV0(env=env)."
            )
        self.envs[index] = env
        # Not set_wrapper_attr, which would misplace an attribute that only a reset creates.
        for assignment, depth in attributes.values():
            setattr(_layers(env)[depth], *unpickled(assignment))
        spaces = env.observation_space, env.action_space
        return EnvDescription(*spaces, env.metadata, env.render_mode, _spec(env), read_rng(env))

    def reset(self, index: int, argument: Sequence[Any]) -> tuple[Any, ...]:
        env, start = self.envs[index], EpisodeStart(*argument)
        if not hasattr(self, "_results"):
            self._results = ResultBuffer(
                env.observation_space, self._context.count, self._results_file
            )
            self._results.with_digests = self._context.checked
        if start.rng is not None:
            set_rng(env, start.rng)
        observation, info = env.reset(seed=start.seed, options=start.options)
        return _as_info(info), self._results.write(index, observation, 0.0, False, False)

    def step(self, index: int, action: Any) -> tuple[Any, ...] | None:
        env = self.envs[index]
        observation, reward, terminated, truncated, info = env.step(action)
        objects = self._results.write(index, observation, reward, terminated, truncated)
        if terminated or truncated:
            final = observation if self._context.finals else None
            return _as_info(info), objects, read_rng(env), final
        return (_as_info(info), objects) if objects or info != {} else None

    def replay(self, index: int, script: ReplayScript) -> int | None:
        """Run an episode again, and return the first step whose result differs, if one does."""
        events, timeouts = list(reversed(script.events)), self._context.timeouts
        self.reset(index, script.start)
        for step, digest in enumerate(script.digests):
            if step:
                self._fields[DEADLINE] = time.monotonic() + timeouts["step"]
                self.step(index, unpickled(script.actions[step - 1]))
            if self._results.digests[index] != digest:
                return step
            while events and events[-1][0] == step:
                _, operation, argument = events.pop()
                self._fields[DEADLINE] = time.monotonic() + timeouts[DEADLINES[operation]]
                getattr(self, operation)(index, unpickled(argument))
        return None

    def call(
        self, index: int, argument: tuple[str, Sequence[Any], Mapping[str, Any]]
    ) -> tuple[bytes, bool] | Raised:
        """Return an attribute or the result of calling it, pickled, and whether it was called."""
        name, arguments, keywords = argument
        try:
            found = self.envs[index].get_wrapper_attr(name)
            value = found(*arguments, **keywords) if callable(found) else found
            return pickled(f'The value of "{name}"', value), callable(found)
        except Exception as error:
            return Raised(_portable(error))

    def assign(self, index: int, argument: tuple[str, Any]) -> int | Raised:
        """Set an attribute, and return how many wrappers deep the value went."""
        try:
            self.envs[index].set_wrapper_attr(*argument)
            layers = enumerate(_layers(self.envs[index]))
            return next((depth for depth, layer in layers if hasattr(layer, argument[0])), 0)
        except Exception as error:
            return Raised(_portable(error))

    def get_rng(self, index: int, _: None) -> Any:
        return read_rng(self.envs[index])

    def close(self, index: int, _: None = None) -> None:
        if (env := self.envs.pop(index, None)) is not None:
            try:
                env.close()
            except Exception:  # The environment is gone anyway, so the error is only printed.
                traceback.print_exc()


def main(numbers: Sequence[int], cpu: int | None, spin: bool) -> None:
    """Serve requests until the parent disconnects. `LocalWorker` passes the arguments."""
    stream, (status_file, results_file) = sharing.inherit(numbers)
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):  # On Windows, a pipe would refuse most of Unicode.
            output.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = WorkerStatus(status_file)
    channel = Channel(stream, (status.requests, status.replies) if spin else None)
    status.record_stacks()
    try:
        context: ParentContext = pickle.loads(channel.receive())
    except (EOFError, OSError):
        return
    context.unpack()
    host, affinity = EnvHost(context, status, results_file), CpuAffinity(cpu)
    try:
        while True:
            host.serve(channel, affinity)
    except (EOFError, OSError):
        _shut_down(host, status, context.timeouts["close"])
    except BaseException as error:  # A normal exit would wait for the simulator's threads.
        _exit_with(error, status.file)


def _exit_with(error: BaseException, log: IO[bytes] | None) -> NoReturn:
    """End this process at once, with the status that Python would give for `error`."""
    if log:
        log.write(_format_error(error).encode(errors="replace"))
    code = error.code if isinstance(error, SystemExit) else 1
    os._exit(code if isinstance(code, int) else int(code is not None))


def _shut_down(host: EnvHost, status: WorkerStatus, seconds: float) -> None:
    """Close every environment, each under a deadline, and terminate the child processes."""
    if not status.fields[CLOSING]:  # The parent is dead, and printing to it would raise.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    for index in list(host.envs):
        status.fields[CLOSING] = time.monotonic() + seconds
        host.close(index)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.terminate()


def _layers(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _as_info(info: object) -> dict[str, Any]:
    if not isinstance(info, Mapping):
        raise TypeError(f"info must be a dictionary, not {info!r:.80}.")
    return dict(info)


def _spec(env: gymnasium.Env[Any, Any]) -> str | None:
    """Return the environment's spec as JSON, or None if that would not make it again.

    A wrapper need not record its arguments, and the arguments need not be JSON.
    """
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if (spec := env.spec) and all(each.kwargs is not None for each in spec.additional_wrappers):
            module = getattr(creator := spec.entry_point, "__module__", "")
            name = getattr(creator, "__qualname__", "")
            if getattr(sys.modules.get(module), name, None) is creator:  # An importable class.
                spec = dataclasses.replace(spec, entry_point=f"{module}:{name}")
            return spec.to_json()
    return None


def _failure(error: Exception, operation: str) -> Failure:
    """Return the failure that describes an exception raised during `operation`."""
    if isinstance(error, NonFiniteResultError):
        signal, value = error.args
        return Failure("diverged", f"{signal} is {value}.", signal=signal)
    kind = "timeout" if isinstance(error, SilentPeerError) else "error"
    refusals = _BAD_ARGUMENT if operation == "reset" else _BAD_INPUT
    return Failure(kind, _format_error(error), bad_input=isinstance(error, refusals))


def _format_error(error: BaseException) -> str:
    """Return a known error's message, or else the traceback without the worker's own frames."""
    if isinstance(error, (*_BAD_INPUT, SimulatorError)):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _portable(error: Exception) -> Exception:
    """Return a copy of an exception that survives pickling, with its traceback as a note."""
    note = f"In the worker:\n{_format_error(error)}"
    try:
        copy: Exception = unpickled(pickled("", error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return copy
