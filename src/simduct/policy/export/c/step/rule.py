"""Defines `Rule`, which prints one operator in C, and the `Code` that a rule may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from simduct.policy.export.c.body import Body
from simduct.policy.export.c.syntax import Expression, Index, Type
from simduct.program.program import Operation

UNROLLED = 3  # Vectors and sums of at most this many elements are printed without a loop.


class Code(Protocol):
    """The function that is being printed. A position is that of an operation."""

    @property
    def body(self) -> Body: ...

    @property
    def operations(self) -> Sequence[Operation]: ...

    def type_of(self, operation: Operation) -> Type: ...

    def element(self, position: int, index: Index) -> Expression:
        """Return an element of a result. A result with one element gives it for every index."""

    def entry(
        self,
        position: int,
        shape: tuple[int, int],
        row: Index,
        column: Index,
        *,
        by_columns: bool = False,
    ) -> Expression:
        """Return an entry of a matrix. `by_columns` prints a constant one transposed."""


Element: TypeAlias = Callable[[Code, Operation, Index], Expression]
Sizes: TypeAlias = Sequence[int]


def _same_size(operation: Operation, sizes: Sizes) -> Sequence[bool]:
    return [size == operation.size for size in sizes]


@dataclass(frozen=True)
class Rule:
    """How an operator is printed. The defaults suit an elementwise one.

    Attributes:
        element: Returns one element of the result. It may first add statements to the body, such
            as the loop of a sum. It must read every operand, and count its work.
        read_once: Given the operands' sizes, says of each whether none of its elements is read
            twice. Such an operand needs no array, because it can be computed where it is read.
        terms: Given the operands' sizes, says over how many terms each element is summed.
    """

    element: Element
    read_once: Callable[[Operation, Sizes], Sequence[bool]] = _same_size
    terms: Callable[[Operation, Sizes], int] = lambda _operation, _sizes: 1


def elementwise(write: Callable[..., Expression]) -> Rule:
    """Return the rule for a function of the `Body` and of one element of each operand."""
    return Rule(
        lambda code, own, at: write(code.body, *(code.element(n, at) for n in own.operands))
    )
