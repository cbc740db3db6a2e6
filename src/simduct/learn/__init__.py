"""Trains, scores, tunes and exports policies. Plain PPO needs no PyTorch.

Start with `training.train`, which runs one training from its plan to its saved policy. `algorithms`
holds the learners and `networks` PPO's networks. `evaluation` scores policies, `tuning` searches
for settings and `export` writes C, FMUs and ONNX. The loose modules play a target: `playing` for
rollouts and scores, `recording` into a dataset, and `watching` for display. `players` chooses who
acts.
"""
