"""The project's targets, measured: speeds as ratios to a peer in the same run."""

from collections.abc import Callable, Iterator

from simduct.bench import (
    baselines,
    circuits,
    datasets,
    fmus,
    footprint,
    gazebo,
    guard,
    live,
    offline,
    robots,
    soak,
    stepping,
    surrogates,
    training,
    workers,
)
from simduct.bench.timing import Figure

BENCHMARKS: dict[str, Callable[[], Iterator[Figure]]] = {
    "cartpole": stepping.cartpole,
    "c": stepping.hand_written_c,
    "pendulum": stepping.pendulum,
    "pmsm": stepping.pmsm,
    "threads": stepping.threads,
    "frames": stepping.frames,
    "memory": footprint.memory,
    "start": footprint.start,
    "workers": workers.cheap_steps,
    "slow-steps": workers.slow_steps,
    "idle": workers.idle,
    "spice": circuits.spice,
    "fmu": fmus.fmu,
    "gazebo": gazebo.gazebo,
    "surrogate": surrogates.surrogate,
    "record": datasets.record,
    "replay": live.replay,
    "ledger": live.ledger,
    "pending": live.pending,
    "ppo": training.ppo,
    "ant": robots.ant_steps,
    "ant-ppo": robots.ant_ppo,
    "ant-preset": robots.ant_preset,
    "fleet": robots.fleet,
    "presets": baselines.presets,
    "guard": guard.guard,
    "offline": offline.offline,
    "soak": soak.soak,
}
SLOW = ("record", "surrogate", "ant-preset", "fleet", "presets", "guard", "offline", "soak")
