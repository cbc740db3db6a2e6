"""Algorithms that learn from a dataset alone, with TorchRL's losses.

Other packages use `OfflineLearner` in `learner`, which is the place to start, and `settings`.
"""
