"""Looks for signals that show a policy the future, for `simduct check`.

Other packages use `search.find_look_ahead`; start there. `series` has the statistical tests.
"""
