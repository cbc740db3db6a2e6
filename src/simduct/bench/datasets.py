"""Recording: its rate against Minari's `DataCollector`, and its memory."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import gymnasium
import psutil

from simduct.bench.isolation import in_new_process
from simduct.bench.scratch import scratch_folder
from simduct.bench.timing import Figure, Work, race, stepping_batch, stepping_one
from simduct.core.errors import require_extra
from simduct.data.reading import read_transitions
from simduct.data.recorder import Recording
from simduct.learn.recording import recorded
from simduct.targets.finding import find_target
from simduct.targets.simulated import require_simulated

_TASKS = {"simduct/Pendulum-v0": "200-step episodes", "simduct/CartPole-v0": "22-step episodes"}
_INSTANCES = 256
_DATASET = "bench-v0"
_MILLION = 10**6
_WARM_UP = 100_000  # Transitions, in which the recorder's buffers grow to their size.
_BATCHES = 13  # Of 16 steps. So each turn holds the end of an episode, and pays for writing it.


def record() -> Iterator[Figure]:
    """Compare recording a dataset with Minari's DataCollector."""
    require_extra("minari", "data", "This benchmark")
    for name, episodes in _TASKS.items():
        with (
            scratch_folder(),
            contextlib.closing(_recording(name)) as ours,
            _collector(name) as peer,
        ):
            work = f"Recording {name}, {episodes}, against DataCollector"
            yield race(work, _whole_episodes(stepping_batch(ours)), stepping_one(peer), 10)
    for name in _TASKS:
        growth, seconds = in_new_process(_million, name)
        yield Figure(f"Memory gained recording 1e6 steps of {name}", growth, "MB", 20, True)
        yield Figure("Reading them", seconds, "s", 10, at_most=True)


def _recording(name: str) -> Recording:
    target = require_simulated(find_target(name))
    return recorded(target, target.make(_INSTANCES, threads=1), _DATASET, policy="random")


def _whole_episodes(work: Work) -> Work:
    return lambda: sum(work() for _ in range(_BATCHES))


def _million(name: str) -> tuple[float, float]:
    """Record a million steps. Return the most MB gained after the warm-up, and the time to read."""
    process = psutil.Process()
    with scratch_folder():
        with contextlib.closing(_recording(name)) as envs:
            work = stepping_batch(envs)
            while envs.writer.steps < _WARM_UP:
                work()
            before = most = process.memory_info().rss
            while envs.writer.steps < _WARM_UP + _MILLION:
                work()
                most = max(most, process.memory_info().rss)
        began = time.perf_counter()
        count = len(read_transitions(_DATASET))
        return (most - before) / 1e6, (time.perf_counter() - began) * _MILLION / count


@contextlib.contextmanager
def _collector(name: str) -> Iterator[gymnasium.Env[Any, Any]]:
    """Yield Minari's DataCollector with its defaults, on the same compiled task.

    Its final `create_dataset` is not timed. It would import JAX for `tree_map` alone, and gets
    `_tree_map` instead, which checks nothing.
    """
    import minari

    tree_util: Any = SimpleNamespace(tree_map=_tree_map)
    stand_ins: Any = {"jax": SimpleNamespace(tree_util=tree_util), "jax.tree_util": tree_util}
    with contextlib.ExitStack() as stack:
        for module in stand_ins.keys() - sys.modules.keys():
            sys.modules[module] = stand_ins[module]
            stack.callback(sys.modules.pop, module)
        yield stack.enter_context(minari.DataCollector(gymnasium.make(name)))


def _tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _tree_map(function, tree[key], *(o[key] for o in others)) for key in tree}
    return function(tree, *others)
