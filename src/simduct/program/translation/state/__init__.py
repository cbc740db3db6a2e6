"""What the translator knows at one point of a function. Start at `objects`, and then read `state`.

`heap` holds what can change, and converts between objects and a program's values. `state` adds
branches and failures, `merging` joins two branches, and `bounds` proves checks to be needless.
"""
