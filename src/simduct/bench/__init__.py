"""The benchmarks, which measure simduct against its targets. A speed is a ratio to a peer's.

Only `simduct bench` uses this package. Start at `listing`, which names every benchmark. Each is a
function that yields `Figure`s, and `timing` has the means to measure them.
"""
