"""Follows each key from event to event: its features, its memory and its commands in force.

`tracker` computes the features of a whole batch at once, with the arithmetic in `scans`. `states`
adds what decisions leave behind, and `rounds` decides on a batch with both. All of them, and the
fail-safe, keep their numbers in the table in `keys`. Start reading at `tracker`.
"""
