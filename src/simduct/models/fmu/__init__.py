"""Functional mock-up units, loaded through FMPy. Start at `model`.

`archive` and `description` read the file. `variables`, `units` and `timing` decide what its
declarations mean for a task. In a worker, `simulator` holds an instance, which `stepping` advances.
"""
