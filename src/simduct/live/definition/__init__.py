"""What a user declares: a task, with its streams, features, sandbox and outcomes.

These are frozen dataclasses that check their arguments, and every other folder of `live` uses them.
Start reading at `task`.
"""
