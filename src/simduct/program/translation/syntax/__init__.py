"""Evaluates a function's syntax tree. Start at `calls`, which inlines a function.

`source` finds the tree, `scopes` finds what a name means, `attributes` reads a user's objects, and
`expressions` and `statements` evaluate the nodes.
"""
