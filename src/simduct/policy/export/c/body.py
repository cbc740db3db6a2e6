"""Collects the statements of one C function, with the tables and helpers that they use."""

import math
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from simduct.core.values import Array, Shape
from simduct.policy.export.c.names import variable_name
from simduct.policy.export.c.syntax import (
    INDENT,
    Expression,
    Index,
    Type,
    call,
    comment,
    filled,
    subscripts,
    wrapped,
)

Work: TypeAlias = Literal["multiply_adds", "library_calls", "other_operations"]

_COUNTERS = "ijk"


@dataclass(frozen=True)
class Helper:
    """A static function, or any other definition, that is printed once if it is used.

    Attributes:
        text: Its C. `$real` stands for the type of reals, and `$f` for that type's suffix.
        operations: About how many operations a call takes, apart from `library_calls`.
        needs: The helpers that it uses.
    """

    name: str
    text: str
    operations: int = 1
    library_calls: int = 0
    needs: tuple["Helper", ...] = ()

    def definition(self, real: Type) -> str:
        return string.Template(self.text.strip()).substitute(real=real.name, f=real.suffix)


class Table(NamedTuple):
    """A constant array, which stays in flash."""

    name: str
    type: Type
    values: Array

    def read(self, *indices: Index) -> Expression:
        return call(self.type.reader, self.name + subscripts(indices))

    def definition(self) -> list[str]:
        shape = self.values.shape
        rows = [self.type.initialiser(row, shape[1:]) for row in self.values] if shape[1:] else []
        rows = rows or [", ".join(self.type.literals(self.values))]
        return [
            f"static const {self.type.name} {self.name}{subscripts(shape)} IN_FLASH = {{",
            *(line for row in rows for line in filled(f"{row},", INDENT)),
            "};",
        ]


class Body:
    """The statements of a function. It names variables so that none hides another.

    Attributes:
        work: How many operations of each kind a call of the function takes.
        printed: How many operations its text has, and `loops` how many loops.
        array_bytes: The size of its local arrays, and `variables` the number of its other locals.
        names: Every name that it has given out.
    """

    def __init__(self, prefix: str, real: Type, reserved: Iterable[str] = ()) -> None:
        self.real, self._prefix = real, prefix
        self.lines: list[str] = []
        self.helpers: dict[str, Helper] = {}
        self.tables: dict[object, Table] = {}
        self.names: set[str] = set()
        self.work: Counter[Work] = Counter()
        self.printed = self.loops = self.array_bytes = self.variables = 0
        self._scopes: list[set[str]] = [{*reserved}]
        self._trips: list[int] = []
        self._unnamed = 0

    def line(self, statement: str) -> None:
        self.lines += wrapped(statement, INDENT * len(self._scopes))

    def heading(self, title: str) -> None:
        self.lines += [""] * bool(self.lines) + comment(title, indent=INDENT * len(self._scopes))

    def count(self, work: Work = "other_operations", times: int = 1) -> None:
        """Note an operation that is printed here, and that stands for so many when it runs."""
        self.work[work] += times * math.prod(self._trips)
        self.printed += bool(times)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self._scopes.append(set())
        yield
        self._scopes.pop()
        self.line("}")

    @contextmanager
    def loop(self, trips: int) -> Iterator[Index]:
        """Repeat the statements of the `with` block, and give the loop's counter."""
        if trips == 1:
            yield Index()
            return
        name = self._free(_COUNTERS[min(len(self._trips), len(_COUNTERS) - 1)])
        with self.block(f"for (int {name} = 0; {name} < {trips}; ++{name})"):
            self._scopes[-1].add(name)
            self._trips.append(trips)
            self.loops += 1
            yield Index.of(name)
            self._trips.pop()

    def variable(self, name: str, of: Type, value: Expression, *, const: bool = True) -> Expression:
        """Declare a scalar with a name like `name`, or with a number if that is empty."""
        own = self._claim(name)
        self.variables += 1
        self.line(f"{'const ' * const}{of.name} {own} = {value};")
        return Expression(own)

    def array(self, name: str, of: Type, size: int) -> str:
        own = self._claim(name)
        self.array_bytes += of.size * size
        self.line(f"{of.name} {own}[{size}];")
        return own

    def table(self, name: str, of: Type, values: Array) -> Table:
        """Return the table of those values, which is defined on first use."""
        values = of.converted(values)
        key: tuple[Type, Shape, bytes] = of, values.shape, values.tobytes()
        if key not in self.tables:
            taken = self.names | self._scopes[0]
            own = variable_name(f"{self._prefix}_{name}", taken.__contains__)
            self.names.add(own)
            self._scopes[0].add(own)
            self.tables[key] = Table(own, of, values)
        return self.tables[key]

    def use(self, helper: Helper) -> None:
        for needed in helper.needs:
            self.use(needed)
        self.helpers.setdefault(helper.name, helper)

    def call(self, helper: Helper, *arguments: Expression | str | int) -> Expression:
        self.use(helper)
        self.count("other_operations", helper.operations)
        self.count("library_calls", helper.library_calls)
        return call(helper.name, *arguments)

    def _claim(self, name: str) -> str:
        if not name:
            self._unnamed += 1
            name = f"t{self._unnamed}"
        own = self._free(f"{name}_value" if name.lower() in tuple(_COUNTERS) else name)
        self._scopes[-1].add(own)
        return own

    def _free(self, name: str) -> str:
        own = variable_name(name, lambda each: any(each in scope for scope in self._scopes))
        self.names.add(own)
        return own
