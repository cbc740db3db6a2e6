"""Writes the whole controller of a task, which keeps its own memory.

If an input is NaN or beyond 1e30, which is a fault in an environment too, or if a function fails
where Python would raise, the step is not valid. Every action then moves toward its safe value, and
the memory of the signals holds. The time goes on. An inner loop follows the action for as long as
it can be computed, and else gives its own safe value.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from simduct.core.values import Floats
from simduct.policy.controller.deciders import Decider
from simduct.policy.controller.interface import (
    FLAGS,
    OUTPUTS,
    STATE,
    ControllerProgram,
    Port,
    UniqueNames,
    unbounded_port,
)
from simduct.policy.controller.ports import ActuatorPort, PolicyPorts, fields_of_signal
from simduct.policy.controller.scope import Scope
from simduct.policy.controller.signals import Signals
from simduct.policy.controller.stateless import commanded, observed
from simduct.policy.controller.translated import TranslatedTask
from simduct.policy.wiring import TaskWiring, as_json
from simduct.program.builder import Builder, Operand, Value
from simduct.spaces.scaling import write_slew

OBSERVATION, ACTION, MEMORY = "observation", "action", "memory "

_MEANINGS = FLAGS | {
    "valid": "Whether every input was a number within 1e30, and every function had a result."
}


@dataclass(frozen=True)
class TaskController:
    """All that is needed to write a task's whole controller around any decider."""

    task: TranslatedTask
    wiring: TaskWiring
    ports: PolicyPorts
    scope: Scope

    def write(self, decider: Decider, *, opened: bool = False) -> ControllerProgram:
        """Return the controller.

        Args:
            opened: Open the chain behind the decider, to test the two halves. The program then
                gives the `OBSERVATION` and the `ACTION` too, and commands the input `ACTION`. It
                also gives what the decider had kept, as `MEMORY` and each name.
        """
        code, scope = Builder(), self.scope
        signals = Signals(code, self.task, self.wiring, scope)
        present = [signals.now(name) for name in (*scope.inputs, *scope.functions)]
        seen = [signals.now(sensor.name) for sensor in self.ports.sensors]
        with code.section("The observation"):
            pairs = zip(self.ports.sensors, seen, strict=True)
            observation = code.join([observed(sensor, each.value) for sensor, each in pairs])
        memory = {name: signals.memory(name) for name in decider.memory_names}
        decision = decider.write(observation.named("observation"), memory)
        action = code.input(ACTION, decision.action.shape) if opened else decision.action

        results: dict[str, Operand] = {}
        with code.section("The commands"):
            conditions = [
                each for signal in (*present, *seen) for each in signal.conditions.values()
            ]
            valid = code.all([*conditions, decision.succeeded]).named("valid")
            parts = code.split(action, [actuator.size for actuator in self.ports.actuators])
            for name, actuator, part in zip(
                self.wiring.actions, self.ports.actuators, parts, strict=True
            ):
                results[name] = command = _command(signals, name, actuator, part, valid)
                signals.send(name, command)
        for name in scope.drives:
            value, own = signals.after_action(name)
            with code.section(f'The command "{name}"'):
                valid &= (is_computed := code.all(own.values()))
                safe = self._safe(name).reshape(value.shape)
                results[name] = command = code.where(is_computed, value, safe)
                signals.send(name, command)

        names, outputs = UniqueNames(), self._commands()
        for name in results:
            names.claim(name)
        with code.section("The memory for the next step"):
            flags = {
                "valid": valid,
                **{name: each & valid for name, each in decision.flags.items()},
            }
            for flag, value in flags.items():
                results[name := names.claim(flag, "is_")] = value
                outputs.append(unbounded_port(name, (), _MEANINGS[flag], is_flag=True))
            updates = signals.next_state(valid, decision.memory)
        state = signals.state.ports
        program = code.program(
            {
                **{OUTPUTS + name: value for name, value in results.items()},
                **{STATE + port.name: updates[key] for key, port in state.items()},
                **({OBSERVATION: observation, ACTION: decision.action} if opened else {}),
                **{MEMORY + name: each for name, each in memory.items() if opened},
            }
        )
        inputs = [Port(**fields_of_signal(n, self.task.signals[n], {})) for n in scope.inputs]
        return ControllerProgram(program, inputs, outputs, [*state.values()], self.wiring.period)

    def _safe(self, drive: str) -> Floats:
        return self.task.signals[drive].rest

    def _commands(self) -> list[Port]:
        actions = zip(self.wiring.actions, self.ports.actuators, strict=True)
        ports: list[Port] = [dataclasses.replace(port, name=name) for name, port in actions]
        for name in self.scope.drives:
            signal = self.task.signals[name]
            about = {"safe": as_json(self._safe(name), signal.shape), "action": None}
            ports.append(Port(**fields_of_signal(name, signal, about)))
        return ports


def _command(
    signals: Signals, name: str, actuator: ActuatorPort, action: Value, valid: Value
) -> Value:
    code = action.builder
    command = code.where(valid, commanded(actuator, action), actuator.safe)
    if np.isfinite(actuator.stride).any():
        last = signals.last_command(name).reshape(-1)
        command = write_slew(code, command, last, actuator.stride)
    return command.reshape(*actuator.shape).named(name)
