"""Prints a program's operations as the statements of `NAME_step`.

Start at `statements`. `lowering` first swaps in cheaper operators, and `plan` decides which results
get a variable. Each operator has a `rule`. All are listed in `rules`, which takes those for int16
from `fixed_point`, and the C functions that they call from `helpers`.
"""
