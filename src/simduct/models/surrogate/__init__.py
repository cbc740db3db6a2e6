"""Runs a surrogate, which `simduct fit` has fitted to a slow model. Start at `model`.

`dynamics` defines the stored weights, which `simduct.fit` writes. `formulas` turns them into
functions for the compiled loop, and `units` converts their units.
"""
