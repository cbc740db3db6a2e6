"""The vocabulary that all other packages share. Nothing here runs a simulation.

Start at `signal`, `task` and `model`, the three nouns. `problem` joins a task to its models and its
training `preset`. `formula` wraps a user's function, `memory/` declares signals with memory,
`verification/` test cases and requirements, `units/` parses and converts units, and `tracing/`
finds mistakes of units in a function. Any package may import any module here, and this package
imports no other part of simduct.
"""
