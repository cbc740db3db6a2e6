"""Writes the Python code of one instance of a task. It is internal; start at `program`."""
