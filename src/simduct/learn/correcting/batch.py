"""Plays an embedded controller for a batch, in a form that can run inside the task's loop."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from gymnasium.vector import VectorEnv

from simduct.core.values import Array, Flags
from simduct.envs.steps import CompiledPolicy
from simduct.kernel.cpu.controller import UncompilableError, compile_controller
from simduct.kernel.cpu.routines import Chain, Operation
from simduct.learn.correcting.routines import add_corrections, build_inputs, copy_memory
from simduct.policy.embedded import EmbeddedController


class BatchController:
    """A controller's arrays for one batch, and the operations on them.

    It runs as machine code if `compiled` and its source is at hand, and else as its program.

    Attributes:
        memory: What it had kept before it saw the `observations`. Proposing leaves that unchanged.
        next_memory: What it keeps after it has seen them.
        operations: They fill `proposed` and `next_memory`, or stop where only Python can.
    """

    def __init__(
        self, controller: EmbeddedController, envs: VectorEnv[Array, Array, Array], compiled: bool
    ) -> None:
        self.controller, rows = controller, envs.num_envs
        seen, acted = envs.single_observation_space, controller.action_space
        self.observations = np.zeros((rows, *(seen.shape or ())), seen.dtype)
        self.proposed = np.zeros((rows, *acted.shape), acted.dtype)
        self.memory, self.next_memory = controller.new_memory(rows), controller.new_memory(rows)
        self.operations = (self._compiled() if compiled else None) or [self._interpret]

    def propose(self, observations: Array) -> None:
        """Fill `proposed` and `next_memory` for these observations."""
        self.observations[...] = observations
        if any(operation(0) for operation in self.operations):
            self._interpret(0)

    def whole_teams(self, marks: Flags) -> Flags:
        """Return the instances in which every agent's row is marked."""
        return np.asarray(np.reshape(marks, (len(self.memory), -1)).all(axis=1))

    def _interpret(self, _: int) -> None:
        results = self.controller.propose(self.observations, self.memory)
        self.proposed[...], self.next_memory[...] = results

    def _compiled(self) -> list[Operation] | None:
        source, rows = self.controller.source, len(self.observations)
        if source and source.may_compile and self.controller.agents == 1:
            with suppress(UncompilableError):  # Scoring the scripted controller reports why.
                scratch = np.zeros_like(self.memory)  # The compiled controller overwrites it.
                unused = (
                    np.zeros(self.proposed.size),
                    np.zeros(rows, np.bool_),
                    np.zeros(1, np.int64),
                )
                arrays = self.observations, scratch, self.next_memory, self.proposed, *unused
                control = compile_controller(source.task, source.formula, *arrays)
                return [copy_memory.bind(self.memory, scratch), control]
        return None


class CompiledCorrectedPolicy:
    """A `CompiledPolicy` that adds the actions of a compiled `network` to those of a controller.

    The operations `afterwards` follow once the controller's memory has advanced.
    """

    def __init__(
        self, batch: BatchController, network: CompiledPolicy, afterwards: Sequence[Operation] = ()
    ) -> None:
        self._batch, proposed, space = batch, batch.proposed, batch.controller.action_space
        self.observations, self.actions = batch.observations, np.zeros(proposed.size)
        corrections, actions = (
            each.reshape(proposed.shape) for each in (network.actions, self.actions)
        )
        correcting: list[Operation] = [
            build_inputs(self.observations, proposed, batch.next_memory, network.observations),
            *network.operations,
            add_corrections(space, proposed, corrections, actions),
            copy_memory.bind(batch.next_memory, batch.memory),
            *afterwards,
        ]
        self.operations, self._correcting = [*batch.operations, *correcting], Chain(correcting)

    def forget(self, restarted: Flags) -> None:
        """Reset the controller's memory to zero for the instances that `restarted` marks."""
        self._batch.memory[self._batch.whole_teams(restarted)] = 0.0

    def __call__(self, observations: Array) -> Array:
        proposed = self._batch.proposed
        self._batch.propose(observations)
        if self._correcting.repeat(0, 1).operation:  # The network's output is not finite.
            return np.full_like(proposed, np.nan)
        return self.actions.reshape(proposed.shape).astype(proposed.dtype)
