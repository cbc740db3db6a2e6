"""Searches for good settings of an algorithm, with Optuna.

Start with `study`, whose `tune` the command calls with a search space from `space`. `trials` runs
each trial, on this machine or on a Ray cluster.
"""
