"""Connects environments to `draw`. Start at `batch`, which renders a task's instances."""
