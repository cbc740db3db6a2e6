"""Runs functional mock-up units (FMUs) through FMPy. Start at `model`, which holds `Fmu`.

`archive` and `description` read the file. `variables`, `units` and `timing` decide what its
declarations mean for a task. In a worker, `simulator` holds an instance, which `stepping` advances.
"""
