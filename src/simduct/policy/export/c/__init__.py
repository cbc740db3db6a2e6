"""Prints a controller program as readable C99, and runs that C to verify it.

Start at `sources`, which assembles NAME.h and NAME.c. `interface` describes the structs, `header`
prints them, and `step` prints the program. `recorded` chooses the cases that `self_test` prints,
and `resources` estimates sizes. `body`, `syntax`, `names` and `prelude` know C and nothing of
controllers. `printer` verifies the result, for which `compiling` calls the compiler.
"""
