"""Implementations of operations with Python's meaning. Start at `selection`, which picks one."""
