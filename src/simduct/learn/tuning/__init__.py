"""Searches for good settings of an algorithm, and for good constants of a scripted controller.

For settings, which Optuna searches, start with `study`, whose `tune` the command calls with a
search space from `space`. `trials` runs each trial, on this machine or on a Ray cluster.

For a controller, start with `controller`, which searches the ranges from `constants` with CMA-ES.
`candidates` plays many sets of constants in one batch.
"""
