"""Decides which operations get a variable. The others are computed where they are read."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from simduct.policy.export.c.step.rule import UNROLLED
from simduct.policy.export.c.step.rules import RULES
from simduct.program.program import Operation, Program

# The most operations in one expression. A vector may have more, because its variable is an array.
_LONGEST_SCALAR, _LONGEST_VECTOR = 10, 20
_CHOICE = 4  # What a choice counts for, because nested ones are hard to read.


class _Use(NamedTuple):
    """The operation that reads a result, or None for an output, and whether it does so once."""

    reader: Operation | None
    is_once: bool


class Plan:
    """The variables of a lowered program.

    Attributes:
        stored: The positions of the operations that get one, in order.
        with_loop: The positions of those whose elements each take a loop.
    """

    def __init__(self, program: Program) -> None:
        self._operations = operations = program.operations
        uses = self._uses(program)
        self.stored: dict[int, None] = {}
        self.with_loop: set[int] = set()
        lengths: dict[int, int] = {}
        for position in sorted(uses):
            own = operations[position]
            if not own.operands:
                continue
            inner = [each for each in own.operands if each in lengths]
            terms = (
                1 if own.operator == "join" else RULES[own.operator].terms(own, self._sizes(own))
            )
            if terms > UNROLLED or self.with_loop.intersection(inner):
                self.with_loop.add(position)
            weight = _CHOICE if own.operator == "where" else 1
            length = (terms if terms <= UNROLLED else 1) * (weight + sum(lengths[n] for n in inner))
            if own.operator in ("take", "join"):  # They add no text, but must not nest endlessly.
                length = max((lengths[each] + 1 for each in inner), default=0)
            is_long = length > (_LONGEST_SCALAR if own.size == 1 else _LONGEST_VECTOR)
            if is_long or _needs_variable(own, uses[position]):
                self.stored[position] = None
            else:
                lengths[position] = length

    def sources(self, position: int, is_aligned: bool = True) -> Iterator[tuple[int, bool]]:
        """Yield the inputs, constants and variables from which an operation is computed.

        With each comes whether every element of the result reads only the element in its own place.
        """
        own = self._operations[position]
        is_aligned &= own.operator not in ("take", "join", "lookup") and own.data is None
        for operand in own.operands:
            still = is_aligned and self._operations[operand].size == own.size
            if operand in self.stored or not self._operations[operand].operands:
                yield operand, still
            else:
                yield from self.sources(operand, still)

    def _sizes(self, operation: Operation) -> list[int]:
        return [self._operations[each].size for each in operation.operands]

    def _uses(self, program: Program) -> dict[int, list[_Use]]:
        """Return the uses of each operation on which an output depends."""
        uses: dict[int, list[_Use]] = defaultdict(list)
        for position, _ in program.outputs.values():
            uses[position].append(_Use(None, True))
        for position, own in reversed([*enumerate(program.operations)]):
            if position in uses and own.operands:
                if own.operator == "join":
                    once = [True] * len(own.operands)
                else:
                    once = [*RULES[own.operator].read_once(own, self._sizes(own))]
                for operand, is_once in zip(own.operands, once, strict=True):
                    uses[operand].append(_Use(own, is_once))
        return uses


def _needs_variable(operation: Operation, uses: list[_Use]) -> bool:
    if operation.operator == "take":  # It only changes an index.
        return bool(operation.name) and operation.size == 1
    (reader, is_once), *others = uses
    if others or not is_once:
        return True
    if reader is None:
        return bool(operation.name) and operation.size == 1
    if operation.name or (operation.operator == "join" and reader.operator != "join"):
        return True
    # An operation stays under the heading of its own section, unless it is a mere check.
    return operation.section != reader.section and operation.operator != "isfinite"
