"""How well BC, IQL and CQL learn from recorded play, with their default settings."""

from collections.abc import Iterator, Sequence

from simduct.bench.scratch import scratch_folder
from simduct.bench.timing import Figure
from simduct.bench.training import PENDULUM, SEEDS, listed
from simduct.core.errors import require_extra
from simduct.data.reading import Transitions, read_transitions
from simduct.learn.algorithms.offline.settings import SETTINGS
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.recording import record
from simduct.targets.finding import find_target
from simduct.targets.target import Target

_RECORDED = 100  # Episodes of each player.
_PLAYED = 1000
_SOLVED = 475  # Gymnasium's threshold for CartPole.


def offline() -> Iterator[Figure]:
    """Measure what the offline algorithms learn from imperfect datasets."""
    require_extra("torchrl", "offline", "This benchmark")
    yield from _mixed_pendulum()
    yield from _clumsy_cartpole()


def _mixed_pendulum() -> Iterator[Figure]:
    """Learn Pendulum from a dataset of its own for each seed, and report the worst seed."""
    target = find_target(PENDULUM)
    datasets = [_recorded(target, ("random", "scripted"), seed) for seed in SEEDS]
    data = [_mean_return(each) for each in datasets]
    bc, iql = (
        [_learned(target, algorithm, *pair) for pair in zip(datasets, SEEDS, strict=True)]
        for algorithm in ("bc", "iql")
    )
    for name, rival in {"the data": data, "BC": bc}.items():
        lead = min(ours - theirs for ours, theirs in zip(iql, rival, strict=True))
        work = f"IQL's lead over {name}, on half random and half scripted Pendulums"
        yield Figure(work, lead, "", 0, detail=f"{listed(iql)} against {listed(rival)}")
    cql = _learned(target, "cql", datasets[0], SEEDS[0])
    detail = f"{cql:.1f} against {data[0]:.1f}"
    yield Figure("CQL's lead over the first seed's data", cql - data[0], "", 0, detail=detail)


def _clumsy_cartpole() -> Iterator[Figure]:
    target = find_target("simduct/CartPole-v0")
    transitions = _recorded(target, ("scripted",), 0, noise=0.3)
    detail = f"the data's is {_mean_return(transitions):.1f}"
    for algorithm in SETTINGS:
        work = f"{algorithm.upper()}'s return, from a noisy controller's CartPoles"
        yield Figure(work, _learned(target, algorithm, transitions, 0), "", _SOLVED, detail=detail)


def _recorded(target: Target, players: Sequence[str], seed: int, noise: float = 0.0) -> Transitions:
    name = "bench/offline-v0"
    with scratch_folder():
        for earlier, player in enumerate(players):
            record(target, name, _RECORDED, player, seed=seed, noise=noise, append=earlier > 0)
        return read_transitions(name)


def _mean_return(transitions: Transitions) -> float:
    return float(transitions.rewards.sum()) / len(set(transitions.episodes.tolist()))


def _learned(target: Target, algorithm: str, transitions: Transitions, seed: int) -> float:
    """Return the last policy's mean return. To choose an earlier one would need a simulator."""
    from simduct.learn.algorithms.offline.learner import OfflineLearner
    from simduct.policy.devices import one_thread, usable_device

    with one_thread():
        settings, device = SETTINGS[algorithm], usable_device("cpu")
        learner = OfflineLearner(algorithm, transitions, settings, seed, device)
        for _ in learner.learn():
            pass
    mean = evaluate(target, learner.policy(), _PLAYED, seed)["learned"].mean_return
    assert mean is not None, "These equations never fault."
    return mean
