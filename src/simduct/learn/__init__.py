"""Trains, scores, tunes and exports policies. Only the modules that train need PyTorch.

Start with `training.train`, which runs one training from its plan to its saved policy. `algorithms`
holds the learners, `evaluation` scores policies, `tuning` searches for settings and `export` writes
ONNX. The loose modules play a target for other purposes: `recording` into a dataset, `watching` for
display, and `players` to choose who acts. The commands use them all.
"""
