"""Follows signals through a user's function, without running it, to find mistakes of units.

A mistake is reported only if the function is sure to make it. Whatever cannot be followed is taken
to be right. Start at `checks`, which is what the rest of simduct calls. `bytecode` walks a
function, `operations` says what its operators and calls do, and `values` what they work on.

The method is abstract interpretation: each variable holds a description of its value. For
`sin(2 * angle)`, the argument `angle` is a `TermSum` of one `Term` in degrees. The product with
`Known(2)` doubles that term's factor. The call of `sin` then finds a term that is still in degrees,
and adds a `Mistake` to the `Notes`.
"""
