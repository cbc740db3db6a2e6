"""What Python's operators, builtins, `math` and NumPy do to the objects of a translation.

Start at `dispatch`, which chooses how a call is made. A call on constants is made by `constants`.
Any other goes to a handler, which takes the `State` and then the function's own arguments, and
composes the function of a program's operators. The other modules are tables of such handlers.
"""
