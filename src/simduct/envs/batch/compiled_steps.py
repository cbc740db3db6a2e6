"""The native loop in which a compiled policy steps a fused task, and its record of each step."""

from collections.abc import Callable

import numpy as np

from simduct.core.values import Array, Flags, Floats
from simduct.envs.batch.runner import Results
from simduct.envs.steps import CompiledPolicy, Earned, Steps
from simduct.kernel import rows
from simduct.kernel.binding import Binding
from simduct.kernel.cpu.routines import Call, Chain, Routine
from simduct.kernel.history import ActionHistory
from simduct.kernel.state import StateTable

_LAYOUT = rows.LANES, int(rows.STEP), int(rows.FAULT)


def take_compiled_steps(
    policy: CompiledPolicy,
    steps: Steps,
    last: int,
    *,
    binding: Binding,
    table: StateTable,
    history: ActionHistory,
    results: Results,
    step: Call,
    handle_faults: Callable[[], dict[int, str]],
) -> tuple[Earned, Floats]:
    """Take the `steps` before `last`. Return what they earned, and the marks of the outside row.

    `step` takes the policy's actions and fills `results`. It interrupts the loop where an instance
    faults, so that `handle_faults` treats that step like one that Python took.
    """
    first = steps.taken
    ring, position, room = history.reserve(table)
    last = min(last, first + room)
    signals = [binding.slot_of(name) for name in steps.signal_names]
    actions = [binding.slots[name] for name in binding.task.actions if steps.commands.size]
    commands = [(slot, slot.row + k) for slot in actions for k in range(slot.size)]
    outside_row = binding.outside_row or rows.FAULT  # That row is 0 in every transition.
    wanted = [rows.ENDS, outside_row, *(each.row for each in signals), *(r for _, r in commands)]
    wanted += [term.row for term in binding.terms.values()]
    read = np.zeros((len(wanted), *steps.rewards.shape))
    running = np.ones(table.count, np.bool_) if steps.running is None else steps.running
    outcomes = steps.rewards, steps.terminated, steps.truncated
    record = [
        _read_rows.bind(table.state, np.array(wanted, np.int64), *_LAYOUT, steps.valid, read),
        _keep_outcomes.bind(*results[1:], *outcomes, running, steps.running is not None),
    ]
    keep_actions = _keep_actions.bind(policy.actions, ring, position - first)
    chain, stopped = Chain([*policy.operations, keep_actions, step, *record]), False
    while steps.taken < last and not stopped:
        turn, operation = chain.repeat(steps.taken, last)
        reached = turn + (operation in (step, *record))
        history.advance(reached - steps.taken)
        steps.taken, stopped = reached, operation is not None
        if operation is step:
            steps.faulted[turn, list(handle_faults())] = True
            stopped = Chain(record).repeat(turn, reached).operation is not None
    part = slice(first, steps.taken)
    valid, (ends, outside, *values) = steps.valid[part], read[:, part]
    for column, name in enumerate(steps.end_names):
        steps.ends[part, :, column] = ends.astype(np.int64) >> list(binding.ends).index(name) & 1
    for column, slot in enumerate(signals):
        steps.signals[part, :, column] = np.where(valid, slot.to_task(values[column]), 0.0)
    for column, (slot, _) in enumerate(commands):
        applied = slot.to_task(values[len(signals) + column])
        steps.commands[part, :, column] = np.where(valid, applied, 0.0)
    sums = [float(each.sum()) for each in values[len(signals) + len(commands) :]]
    return (int(valid.sum()), dict(zip(binding.terms, sums, strict=True))), outside


@Routine
def _keep_actions(index: int, actions: Array, ring: Array, offset: int) -> None:
    row = (index + offset) % len(ring)
    for k in range(len(actions)):
        ring[row, k] = actions[k]


@Routine
def _read_rows(
    index: int,
    state: Floats,
    wanted: Array,
    lanes: int,
    step_row: int,
    fault_row: int,
    valid: Flags,
    read: Floats,
) -> None:
    """Mark the instances that made a transition, and copy the `wanted` rows of their state."""
    for block in range(len(state)):
        first = block * lanes
        for i in range(min(lanes, valid.shape[1] - first)):
            if state[block, step_row, i] != 0 and state[block, fault_row, i] == 0:
                valid[index, first + i] = True
                for k in range(len(wanted)):
                    read[k, index, first + i] = state[block, wanted[k], i]


@Routine
def _keep_outcomes(
    index: int,
    rewards: Floats,
    terminated: Flags,
    truncated: Flags,
    all_rewards: Floats,
    all_terminated: Flags,
    all_truncated: Flags,
    running: Flags,
    until_ended: int,
) -> int:
    """Copy a step's outcomes. With `until_ended`, stop once no instance is `running`."""
    left = 0
    for i in range(len(rewards)):
        all_rewards[index, i] = rewards[i]
        all_terminated[index, i], all_truncated[index, i] = terminated[i], truncated[i]
        running[i] &= not (terminated[i] | truncated[i])
        left += running[i]
    return 1 if until_ended and not left else 0
