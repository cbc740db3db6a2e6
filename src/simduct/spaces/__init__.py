"""Builds, walks and encodes Gymnasium's spaces. Other packages may use every module.

Start at `signals`, which makes a task's spaces, and `scaling`, which holds the formulas between
physical and scaled values. `nesting` and `elements` walk Dict and Tuple spaces. `coding` converts
to and from a network's vectors and JSON.
"""
