"""Trains a surrogate's networks on recordings: first over single steps, then over rollouts."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from simduct.core.errors import InputError
from simduct.core.values import Floats
from simduct.fit.prior import Prior
from simduct.fit.recordings import Recordings
from simduct.fit.regression import Regression
from simduct.models.surrogate.dynamics import Network, size

MOST_FEATURES = 256
MEMORIES = (0, 1, 2, 4)

_STAGES = {1: 400, 8: 200, 64: 300}  # The iterations for each length of rollout, in order.
_GOOD_ENOUGH = 0.01  # An error, in standard deviations, that needs no more memory.
_REQUIRED_GAIN = 0.7  # More memory must bring the error down to this share.
_FAR = 100.0  # Standard deviations. A rollout is held within them, so that its gradient is finite.


def _features(past: Sequence[Tensor], parameters: Tensor) -> Tensor:
    """Return the network's inputs: the newest row, the parameters, and the changes before it."""
    changes = (new - old for new, old in itertools.pairwise(past))
    return torch.cat([past[0], parameters, *changes], dim=1)


class _RolloutData:
    """Recorded steps as tensors, from any of which a rollout can start."""

    def __init__(self, recordings: Recordings, base: Prior | None, depth: int) -> None:
        stretches, outputs = recordings.stretches, recordings.outputs
        history = np.vstack([s.history(outputs, recordings.inputs, depth) for s in stretches])
        self.outputs = size(outputs)
        self.history = torch.from_numpy(history)
        self.parameters, self.after = (
            torch.from_numpy(np.vstack([s.table(part)[s.first + 1 :] for s in stretches]))
            for part in (recordings.parameters, outputs)
        )
        self.before = self.history[:, 0, : self.outputs]
        self.expected = self.before
        self.slopes: Tensor | None = None
        if base:
            self.expected, self.slopes = map(torch.from_numpy, base(recordings))
        self.taken = np.concatenate([np.arange(len(s)) for s in stretches])
        self.left = np.concatenate([np.arange(len(s), 0, -1) for s in stretches])

    def error(
        self, network: Regression, memory: int, spread: Tensor, length: int
    ) -> Callable[[], Tensor]:
        """Return a function for the mean squared error of rollouts that cover each step once.

        Equations cannot be differentiated, so they are linearised about each recorded step.
        """
        firsts = np.flatnonzero(self.taken % length == 0)
        rows = [(firsts + k)[self.left[firsts] > k] for k in range(min(length, self.left.max()))]
        # With the longest rollouts first, those that go on are always the first few.
        rows = [row[np.argsort(-self.left[row], kind="stable")] for row in rows]
        start = list(self.history[rows[0], : memory + 1].unbind(1))
        given = self.history[:, 0, self.outputs :]
        columns = given, self.parameters, self.before, self.expected, self.after
        steps = [[column[row] for column in columns] for row in rows]
        slopes = [None if self.slopes is None else self.slopes[row] for row in rows]

        def measure() -> Tensor:
            now, past, total = start[0][:, : self.outputs], start[1:], torch.zeros(())
            for (inputs, parameters, before, expected, after), slope in zip(
                steps, slopes, strict=True
            ):
                now, past = now[: len(after)], [each[: len(after)] for each in past]
                past.insert(0, torch.cat([now, inputs], dim=1))
                drift = now - before
                drift = drift if slope is None else (slope @ drift[..., None])[..., 0]
                gap = (expected + drift + network(_features(past, parameters)) - after) / spread
                gap = gap.clamp(-_FAR, _FAR)
                total, now = total + gap.square().sum(), after + gap * spread
                past.pop()
            return total / self.after.numel()

        return measure


def identify_step(
    fitted: Recordings,
    chosen: Recordings,
    base: Prior | None,
    memory: int | None,
    width: int,
    seed: int,
    on_memory: Callable[[int], None],
) -> tuple[Network, int]:
    """Train the network that predicts one step, and return it with its length of memory.

    If `memory` is None, the shortest is chosen that is about as accurate as any longer one.
    `fitted` are the recordings to train on, and `chosen` those to validate on.
    """
    moving = size(fitted.outputs) + size(fitted.inputs)
    tried = MEMORIES if memory is None else (memory,)
    memories = [m for m in tried if moving * (m + 1) + size(fitted.parameters) <= MOST_FEATURES]
    if not memories:
        raise InputError(
            f"A surrogate can read {MOST_FEATURES} numbers, memory included. This one has "
            f"{moving + size(fitted.parameters):,} in each step."
        )
    training, validation = (_RolloutData(part, base, memories[-1]) for part in (fitted, chosen))
    spread = training.after.std(dim=0)
    spread = torch.where(spread > 0, spread, 1.0)
    best: tuple[float, Network, int] | None = None
    for depth in memories:
        on_memory(depth)
        features = _features(training.history[:, : depth + 1].unbind(1), training.parameters)
        changes = (training.after - training.expected).numpy()
        network = Regression(features.numpy(), changes, width, seed)
        for length, iterations in _STAGES.items():
            # A single step's error is weighed against what there is to learn in one.
            unit = network.scale if length == 1 else spread
            loss = training.error(network, depth, unit, length)
            validation_loss = validation.error(network, depth, unit, length)
            error = network.optimise(loss, validation_loss, iterations) ** 0.5
        if best and not error < _REQUIRED_GAIN * best[0]:
            if depth > best[2] + 1:
                break
            continue
        best = error, network.frozen(), depth
        if error < _GOOD_ENOUGH:
            break
    assert best
    return best[1:]


def identify_start(training: Recordings, validation: Recordings, width: int, seed: int) -> Network:
    """Train the network that predicts the first values of the outputs that are not states."""
    given = [*training.states, *training.inputs, *training.parameters]
    others = [name for name in training.outputs if name not in training.states]

    def starts(recordings: Recordings) -> list[Floats]:
        """Return the features and the targets, with a row for each stretch."""
        stretches = recordings.stretches
        return [np.array([s.table(names)[0] for s in stretches]) for names in (given, others)]

    def error(features: Floats, targets: Floats) -> Tensor:
        gaps: Tensor = network(torch.from_numpy(features)) - torch.from_numpy(targets)
        return (gaps / network.scale).square().mean()

    features, targets = starts(training)
    network = Regression(features, targets, width if others else 1, seed)
    if others:
        held = starts(validation)
        network.optimise(lambda: error(features, targets), lambda: error(*held), _STAGES[1])
    return network.frozen()
