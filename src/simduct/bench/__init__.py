"""The project's targets, measured: speeds as ratios to a peer in the same run.

Only `simduct bench` uses this package. Start at `listing`, which names every benchmark. Each is a
function that yields `Figure`s, and `timing` has the means to measure them.
"""
