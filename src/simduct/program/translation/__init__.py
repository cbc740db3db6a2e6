"""Translates a user's Python function into a program. Start at `function`."""
