"""Generates and runs Python source, for code that is particular to one task or one model."""

import hashlib
import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class SourceWriter:
    """Collects the lines of a generated module, and the objects to which they refer.

    Only names made here and numbers go into the text; whatever a user gave is passed by `refer`.
    """

    def __init__(self, **names: object) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[str, Any] = {"__name__": __name__, **names}

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Write `header`, and indent the lines that are written inside the `with` block."""
        self.line(header)
        before = len(self._lines)
        self._depth += 1
        yield
        if len(self._lines) == before:
            self.line("pass")
        self._depth -= 1

    def refer(self, kind: str, value: object) -> str:
        """Return a name by which the generated code can refer to `value`."""
        for name, known in self._names.items():
            if known is value:
                return name
        return self.define(f"{kind}_{len(self._names)}", value)

    def define(self, name: str, value: object) -> str:
        self._names[name] = value
        return name

    def run(self) -> dict[str, Any]:
        """Execute the module and return its names. Debuggers and tracebacks can show its lines."""
        text = "\n".join(self._lines) + "\n"
        filename = f"<simduct {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
        exec(compile(text, filename, "exec"), self._names)
        return self._names
