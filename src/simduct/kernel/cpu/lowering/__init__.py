"""Translates simduct's own part of a kernel, the loop and the generated stages, into LLVM's IR.

Numba would need seconds for this code, which has only numbers, arrays of known types and simple
loops. This package needs milliseconds, so only users' functions go through Numba.

Start at `functions`, which walks a function's syntax tree and says what Python it accepts.
`instructions` writes the operations on numbers and arrays, `library` holds the compiled versions of
the functions that such code may call, and `entries` makes the result callable from Python.
"""
