"""Fits a surrogate model to recordings of a slow simulator, or to a logged CSV file.

Start with `fit`, which runs the whole procedure. The command gets its `Recordings` from `excite` or
`logs`, checks a residual with `prior`, and shows the result with `report`. `identify` and
`regression` train the networks, and `rollouts` measures their error.
"""
