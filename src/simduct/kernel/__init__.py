"""Writes the loop for a task on a model, and compiles it."""
