"""Follows each key from event to event: its features, its memory and its commands in force.

`tracker` computes the features of a whole batch at once. `states` adds what decisions leave behind,
and `rounds` decides on a batch with it. The loop and the replay use these three, and the fail-safe
keeps its own columns in `keys`. Start reading at `tracker`.
"""
