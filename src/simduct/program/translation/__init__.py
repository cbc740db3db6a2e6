"""Translates a user's Python function into a program. Start at `function`.

The translator is a partial evaluator. It runs the function's syntax tree once, with the values of
a `Builder` in place of the signals. What depends on no signal is computed as Python computes it,
so loops are unrolled and helpers are inlined. Both sides of a branch are run, and then merged.

`syntax` evaluates statements, expressions and calls. `library` has Python's operators and the
functions of builtins, `math` and NumPy. `state` holds the variables and the path that is being run.
"""
