"""Moves bytes between the parent and a worker, through a socket pair and shared memory.

Start with `channel`. These modules know nothing of what the messages mean, and only the `workers`
package may import them.
"""
