"""PPO's update of its networks from a rollout (Schulman et al., 2017)."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from simduct.core.values import Array, Floats
from simduct.kernel.cpu.routines import Chain, Operation, Routine
from simduct.learn.algorithms.learner import NonFiniteError
from simduct.learn.algorithms.ppo.advantages import estimate_advantages
from simduct.learn.algorithms.ppo.budgets import excess_costs
from simduct.learn.algorithms.ppo.forecasts import forecast_error, signal_ahead
from simduct.learn.algorithms.ppo.learned import Learned
from simduct.learn.algorithms.ppo.losses import PolicyLoss, log_probabilities, squared_error
from simduct.learn.algorithms.ppo.rollouts import Rollout
from simduct.learn.networks.initial import critic_names
from simduct.learn.networks.network import ACTOR, FORECASTER, Network, predict, take_rows
from simduct.policy.normaliser import LIMIT, normalise

_MAX_IMPORTANCE_WEIGHT = 2.0  # For an action that an earlier version of the policy chose.
_SAMPLES_PER_THREAD = 1024  # With fewer, starting a thread costs more than it saves.
_MEASURES = {
    "losses/actor": "the actor's loss",
    "losses/critic": "the critic's loss",
    "learning/entropy": "the entropy",
    "learning/gradient": "the gradient's norm",
}


class Samples(NamedTuple):
    """A rollout as the losses need it, with a row for each step of each instance.

    Attributes:
        valid: The rows of the transitions to learn from. All others may hold anything.
        log_probabilities: Those of the actions before the update.
        targets: What each critic, and the forecaster, should predict.
    """

    valid: Array
    inputs: Array
    actions: Array
    log_probabilities: Floats
    advantages: Floats
    targets: dict[str, Array]


class Agent:
    """Updates what PPO has `learned`. It needs no environment.

    Separate networks train side by side in up to `threads` threads. Each has its own optimiser and
    clips its own gradient, so they exchange nothing, and the result is the same with any number.
    """

    def __init__(self, learned: Learned, threads: int = 1) -> None:
        self.learned, self.preset, self._threads = learned, learned.preset, threads

    def update(
        self, rollout: Rollout, rate: float, steps: int, *, critics_only: bool = False
    ) -> dict[str, float]:
        """Train on the rollout's valid transitions, and return measurements by TensorBoard tag.

        `rate` is the learning rate. `steps` only says in a `NonFiniteError` how far training came.
        """
        learned, samples = self.learned, self._samples(rollout)
        seed = int(learned.random.integers(2**63))
        jobs = [
            functools.partial(self._train, network, heads, samples, rate, seed)
            for network in learned.networks
            if (heads := [head for head in network.heads if head != ACTOR or not critics_only])
        ]
        histories: defaultdict[str, list[Floats]] = defaultdict(list)
        for history in self._in_parallel(jobs, len(samples.valid) * self.preset.epochs):
            for tag, values in history.items():
                histories[tag].append(values)
        measured = {tag: np.sum(parts, axis=0) for tag, parts in histories.items()}
        measured["learning/gradient"] = np.linalg.norm(histories["learning/gradient"], axis=0)
        if not all(np.isfinite(measured.get(tag, 0.0)).all() for tag in _MEASURES):
            raise NonFiniteError(_explain_non_finite(steps, rollout, samples, measured))
        multipliers = zip(self.preset.budgets, learned.multipliers.values.tolist(), strict=True)
        return {
            **{tag: float(values.mean()) for tag, values in measured.items()},
            "learning/rate": rate,
            **{f"multipliers/{name}": value for name, value in multipliers},
        }

    def log_probabilities(self, inputs: Array, actions: Array) -> Floats:
        """Return the log-probability of each row of `actions` under the current policy."""
        outputs = predict(self.learned.network_of(ACTOR), ACTOR, inputs[: len(actions)])
        rows, found = np.arange(len(actions))[None], np.empty(len(actions))
        log_probabilities(rows, outputs, self.learned.choices, actions, found)()
        return found

    def _samples(self, rollout: Rollout) -> Samples:
        """Compute the log-probability, the advantage and the returns of each transition."""
        preset, learned, valid = self.preset, self.learned, np.flatnonzero(rollout.valid)
        inputs = learned.normaliser()(rollout.observations)
        actions = rollout.actions.reshape(rollout.valid.size, -1)

        # Rewards are scaled so that returns are near unit size; shifting would change the task.
        signals = learned.observe_signals(rollout)
        streams = [np.clip(rollout.rewards / learned.return_moments.deviation, -LIMIT, LIMIT)]
        streams += excess_costs(preset, signals, learned.signal_moments)

        def estimate(critic: str, rewards: Floats) -> tuple[Floats, Floats]:
            values = predict(learned.network_of(critic), critic, inputs)[critic]
            values = values.reshape(len(rewards) + 1, -1)
            stream = dataclasses.replace(rollout, rewards=rewards)
            advantages = estimate_advantages(stream, values, preset.discount, preset.gae_lambda)
            return advantages.ravel(), (values[:-1] + advantages).ravel()

        critics = critic_names(preset)
        log_probabilities, estimates = self._in_parallel(
            [
                lambda: self.log_probabilities(inputs, actions),
                lambda: list(map(estimate, critics, streams)),
            ],
            len(valid),
        )
        by_critic, returns = zip(*estimates, strict=True)
        targets = dict(zip(critics, returns, strict=True))

        # Only the sum is standardised. Standardised on its own, a cost would weigh the same at
        # every level, so no multiplier would have a best policy, and both would oscillate for ever.
        total = np.array([1, *-learned.multipliers.values]) @ np.array(by_critic)
        advantages = (total - total[valid].mean()) / (total[valid].std() + 1e-8)
        if rollout.behaviour is not None:  # The ratio is still clipped about the current policy.
            excess = log_probabilities - rollout.behaviour.ravel()
            advantages *= np.exp(excess.clip(max=math.log(_MAX_IMPORTANCE_WEIGHT)))
        if name := preset.forecast:
            future = signal_ahead(signals[name], rollout.valid, preset.forecast_steps).ravel()
            moments = learned.signal_moments[name]
            targets[FORECASTER] = normalise(future, moments.mean, moments.deviation)
        return Samples(valid, inputs, actions, log_probabilities, advantages, targets)

    def _train(
        self, network: Network, heads: Sequence[str], samples: Samples, rate: float, seed: int
    ) -> dict[str, Floats]:
        """Take a network's gradient steps of all epochs. Return what each measured, by its tag."""
        preset, count = self.preset, len(samples.valid)
        minibatches = math.ceil(count / preset.minibatch)
        rows = np.zeros((minibatches, math.ceil(count / minibatches)), np.int64)
        space = network.workspace(rows.shape[1], heads, training=True)

        losses: list[Operation] = []
        measures: list[tuple[str, Floats]] = [("learning/gradient", norms := np.zeros(minibatches))]
        for head in heads:
            if head == ACTOR:
                taken = samples.actions, samples.log_probabilities, samples.advantages
                policy = PolicyLoss(rows, space, self.learned.choices, preset, taken)
                losses += policy.operations
                measures += [
                    ("losses/actor", policy.losses),
                    ("learning/entropy", policy.entropies),
                ]
                continue
            targets, errors = samples.targets[head], np.zeros(minibatches)
            if head == FORECASTER:
                losses.append(forecast_error(rows, space, targets, preset.forecast_weight, errors))
            else:
                values, gradients = space.outputs[head], space.gradients[head]
                weight = preset.value_weight
                losses.append(squared_error.bind(rows, values, targets, weight, gradients, errors))
            measures.append(("losses/forecast" if head == FORECASTER else "losses/critic", errors))

        gradient_step = Chain(
            [
                take_rows.bind(rows, samples.inputs, space.inputs),
                *space.forward,
                *losses,
                *space.backward,
                network.optimiser_step(rate, preset.max_grad_norm, norms),
            ]
        )
        random, draws = np.random.default_rng(seed), np.empty(count)
        shuffle = _shuffle.bind(samples.valid, draws, rows.reshape(-1))
        history: dict[str, Floats] = {
            tag: np.zeros((preset.epochs, minibatches)) for tag, _ in measures
        }
        for epoch in range(preset.epochs):
            random.random(out=draws)
            shuffle()
            gradient_step.repeat(0, minibatches)
            for tag, values in measures:
                history[tag][epoch] += values
        if ACTOR in heads:
            ratios = policy.ratios.clip(1e-30)
            history["learning/divergence"] = ratios - 1 - np.log(ratios)  # Schulman's estimator.
            history["learning/clipped"] = 1.0 * (np.abs(ratios - 1) > preset.clip)
        return history

    def _in_parallel(self, jobs: Iterable[Callable[[], Any]], samples: int) -> list[Any]:
        first, *others = jobs
        threads = min(self._threads - 1, len(others)) if samples >= _SAMPLES_PER_THREAD else 0
        if not threads or len(self.learned.networks) == 1:
            return [job() for job in (first, *others)]
        with ThreadPoolExecutor(threads, "simduct") as pool:
            futures = [pool.submit(job) for job in others]
            return [first(), *(future.result() for future in futures)]


@Routine
def _shuffle(index: int, valid: Array, draws: Floats, rows: Array) -> None:
    """Put the `valid` rows into `rows` in a random order, given uniform `draws` (Fisher-Yates).

    The last minibatch is filled up with the first rows, so that all minibatches have one size.
    """
    for i in range(len(valid)):
        other = int(draws[i] * (i + 1))
        rows[i] = rows[other]
        rows[other] = valid[i]
    for i in range(len(valid), len(rows)):
        rows[i] = rows[i - len(valid)]


def _explain_non_finite(
    steps: int, rollout: Rollout, samples: Samples, measured: dict[str, Floats]
) -> str:
    """Say where an update first became non-finite, given what each gradient step measured."""
    opening = f"Training became non-finite in the update after step {steps:,}"
    for name, values in (("observation", samples.inputs), ("reward", rollout.rewards.ravel())):
        if len(places := np.argwhere(~np.isfinite(values))):
            element = f"element {places[0][1]} of " if values.ndim == 2 else ""
            return (
                f"{opening}: {element}the {name} is not finite, or too large to normalise. "
                "`simduct check` looks for the cause."
            )
    names = [name for tag, name in _MEASURES.items() if tag in measured]
    table = np.column_stack([measured[tag].ravel() for tag in _MEASURES if tag in measured])
    row, column = np.argwhere(~np.isfinite(table))[0]
    before = dict(zip(names, table[max(row - 1, 0)], strict=True))
    seen = ", ".join(f"{name} {value:.3g}" for name, value in before.items())
    too_random = before.get("the entropy", 0) > 10 * rollout.actions.shape[-1]
    return (
        f"{opening}: first {names[column]}, in gradient step {row + 1}. The observations and "
        f"rewards were finite. {'Just before' if row else 'Then'}: {seen}. Lower the learning_rate"
        + (", or the entropy_weight." if too_random else ".")
    )
