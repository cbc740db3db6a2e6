"""Prints a controller program as readable C99, and runs that C to verify it.

Start at `sources`, which assembles NAME.h and NAME.c. `interface` describes the structs, and
`header` prints them. `lowering` and `plan` decide which operations get a variable, and `step`
prints them with the rule of each operator in `rules`. A new operator needs only an entry there.
`body`, `syntax`, `names` and `prelude` know C and nothing of controllers. `recorded` chooses the
cases that `self_test` prints, `resources` estimates sizes, and `compiling` calls the compiler.
"""
