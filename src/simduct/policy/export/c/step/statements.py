"""Prints the statements of a controller's step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from simduct.policy.export.c.body import Body
from simduct.policy.export.c.interface import Field, Interface, type_of
from simduct.policy.export.c.step import helpers
from simduct.policy.export.c.step.lowering import lowered
from simduct.policy.export.c.step.plan import Plan
from simduct.policy.export.c.step.rule import UNROLLED
from simduct.policy.export.c.step.rules import RULES
from simduct.policy.export.c.syntax import INT32, Expression, Index, Type, unary
from simduct.program.program import Operation, Program

_Place: TypeAlias = Callable[[Index], str]
"""Returns the element of a variable or a field at a flat index."""


def write_step(program: Program, interface: Interface) -> Body:
    """Return the body of `NAME_step`."""
    program = lowered(program, interface.real.dtype)
    body = _Step(program, interface, ()).write()
    if body.names & body.helpers.keys():  # A user's variable would hide a helper.
        return _Step(program, interface, body.helpers).write()
    return body


class _Step:
    """Prints a lowered program. It is the `Code` that the rules of operators see."""

    def __init__(self, program: Program, interface: Interface, reserved: Iterable[str]) -> None:
        self.operations: Sequence[Operation] = program.operations
        self.body = Body(interface.name, interface.real, [*interface.reserved, *reserved])
        self._program, self._interface, self._plan = program, interface, Plan(program)
        self._places: dict[int, _Place] = {}
        self._inputs = {
            program.inputs[field.key].position: (struct, field)
            for struct in ("inputs", "state")
            for field in interface.structs[struct]
            if field.key in program.inputs
        }
        self._arrays: dict[int, str] = {}
        self._spare_arrays: dict[object, list[str]] = defaultdict(list)

    def write(self) -> Body:
        results = {self._result(each): each for each in reversed(self._interface.outputs)}
        expiring, section = self._expiring(), ""
        for position in self._plan.stored:
            if (own := self.operations[position].section.strip()) not in ("", section):
                self.body.heading(section := own)
            self._store(position, results.get(position))
            for done in expiring[position]:
                if done in self._arrays:
                    self._spare_arrays[self._array_key(done)].append(self._arrays[done])
        self._write_outputs(results)
        self._write_state()
        return self.body

    def type_of(self, operation: Operation) -> Type:
        return type_of(operation.kind, self.body.real)

    def element(self, position: int, index: Index) -> Expression:
        own = self.operations[position]
        index = index if own.size > 1 else Index()
        if position in self._places:
            return Expression(self._places[position](index))
        if own.operator == "input":
            struct, field = self._inputs[position]
            value = Expression(field.element(f"{struct}->", index))
            return unary(f"({self.body.real.name})", value) if field.type is INT32 else value
        if own.operator != "constant":
            return RULES[own.operator].element(self, own, index)
        values = np.asarray(own.data)
        if not index.terms:
            return self.type_of(own).literal(values[index.offset])
        return self.body.table(own.name or "table", self.type_of(own), values).read(index)

    def entry(
        self,
        position: int,
        shape: tuple[int, int],
        row: Index,
        column: Index,
        *,
        by_columns: bool = False,
    ) -> Expression:
        own = self.operations[position]
        if own.operator != "constant" or 1 in shape or not (row.terms or column.terms):
            return self.element(position, row * shape[1] + column)
        values = np.reshape(np.asarray(own.data), shape)
        values, indices = (values.T, (column, row)) if by_columns else (values, (row, column))
        return self.body.table(own.name or "matrix", self.type_of(own), values).read(*indices)

    def _store(self, position: int, output: Field | None) -> None:
        """Compute an operation into a variable, or into the output that is its result."""
        own = self.operations[position]
        if own.size == 1:
            name = own.name or (output.port.name if output else "")
            self._places[position] = self._copy(position, name)
            return
        if output and output.type == self.type_of(own):
            place = _place_of(output, "outputs")
        else:
            spare = self._spare_arrays[self._array_key(position)]
            array = spare.pop() if spare else self.body.array(own.name, self.type_of(own), own.size)
            self._arrays[position], place = array, _place_in(array)
        self._assign(place, position)
        self._places[position] = place

    def _copy(self, position: int, name: str) -> _Place:
        """Compute an operation into a new variable."""
        own = self.operations[position]
        if own.size == 1:
            variable = self.body.variable(name, self.type_of(own), self.element(position, Index()))
            return lambda _: variable.text
        place = _place_in(self.body.array(name, self.type_of(own), own.size))
        self._assign(place, position)
        return place

    def _assign(self, place: _Place, position: int, start: int = 0, whole: bool = False) -> None:
        """Assign an operation's elements, from the index `start` of the place on."""
        own, is_computed = self.operations[position], position not in self._places
        if own.operator == "join" and is_computed:
            for part in own.operands:
                self._assign(place, part, start, whole)
                start += self.operations[part].size
            return
        is_long = is_computed and position in self._plan.with_loop
        self._fill(
            lambda at: place(at + start),
            lambda at: self.element(position, at),
            own.size,
            whole,
            is_long,
        )

    def _fill(
        self,
        place: _Place,
        value: Callable[[Index], Expression],
        size: int,
        whole: bool,
        is_long: bool = False,
    ) -> None:
        def assign(index: Index) -> None:
            own = self.body.call(helpers.TO_INT32, value(index)) if whole else value(index)
            self.body.line(f"{place(index)} = {own};")
            self.body.printed += 1

        if size > UNROLLED or is_long:
            with self.body.loop(size) as index:
                assign(index)
        else:
            for at in range(size):
                assign(Index(at))

    def _write_outputs(self, results: dict[int, Field]) -> None:
        def is_written(field: Field) -> bool:
            position = self._result(field)
            is_in_place = position in self._places and position not in self._arrays
            return is_in_place and field.port.size > 1 and results[position] is field

        if remaining := [each for each in self._interface.outputs if not is_written(each)]:
            self.body.heading("The outputs")
        for field in remaining:
            self._assign(
                _place_of(field, "outputs"), self._result(field), whole=field.type is INT32
            )

    def _write_state(self) -> None:
        """Assign the next state. A part that reads what is overwritten earlier goes by a copy."""
        if not (fields := self._interface.state):
            return
        self.body.heading("The state for the next step")
        overwritten, copies = set[int](), {}
        for field in fields:
            result, terminal = self._result(field), self._program.inputs.get(field.key)
            old = terminal.position if terminal else -1
            if any(
                source in overwritten or (source == old and not is_aligned and field.port.size > 1)
                for source, is_aligned in self._reads(result)
            ):
                copies[field.key] = self._copy(result, f"next_{field.port.name}")
            overwritten.add(old)
        for field in fields:
            place, whole = _place_of(field, "state"), field.type is INT32
            if copy := copies.get(field.key):
                self._fill(place, _reader(copy), field.port.size, whole)
            else:
                self._assign(place, self._result(field), whole=whole)

    def _result(self, field: Field) -> int:
        return self._program.outputs[field.key].position

    def _reads(self, result: int) -> Iterable[tuple[int, bool]]:
        """Return what the assignment of a result reads, as `Plan.sources` does."""
        is_ready = result in self._plan.stored or not self.operations[result].operands
        return [(result, True)] if is_ready else self._plan.sources(result)

    def _expiring(self) -> dict[int, list[int]]:
        """Return, for each variable, the variables that nothing reads after it is computed."""
        last = {source: at for at in self._plan.stored for source, _ in self._plan.sources(at)}
        for result, _ in self._program.outputs.values():
            last |= {source: -1 for source, _ in self._reads(result)}
        expiring = defaultdict(list)
        for source, reader in last.items():
            expiring[reader].append(source)
        return expiring

    def _array_key(self, position: int) -> object:
        """Results with the same key take turns in one array, as the layers in a guard do."""
        own = self.operations[position]
        return own.name, own.kind, own.size


def _place_of(field: Field, struct: str) -> _Place:
    return lambda index: field.element(f"{struct}->", index)


def _place_in(array: str) -> _Place:
    return lambda index: f"{array}[{index}]"


def _reader(place: _Place) -> Callable[[Index], Expression]:
    return lambda index: Expression(place(index))
