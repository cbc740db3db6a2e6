"""Finds out what is wrong with an environment, an incident or a pair of models.

Each of three commands has its entry point here: `environment.examine` for `simduct check`, `replay`
for `simduct replay`, and `compare` for `simduct compare`. Other packages use those and `reports`.
`rerun`, `solver` and `trust` serve the replay, `clock` serves the comparison, and `recurrences`
serves the check of a controller's memory.
"""
