"""The decision step: from signals to an observation, and from an action to commands and rewards.

It keeps no state, so the live loop and the replay environments share it. Other folders reach most
of it through `logic.TaskLogic`, which is where to start reading.
"""
