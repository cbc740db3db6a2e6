"""The guard: a filter that keeps a policy's actions to what a dataset supports.

Start with `guard`, which other packages use. `support` holds its fitted model and runs in NumPy,
and `fitting` trains that model with PyTorch.
"""
