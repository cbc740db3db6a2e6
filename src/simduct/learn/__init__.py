"""Trains, scores, tunes and exports policies. Plain PPO needs no PyTorch.

Start with `training.train`, which runs one training from its plan to its saved policy. `algorithms`
holds the learners, `networks` PPO's networks, and `correcting` what they need to learn on top of a
scripted controller. `evaluation` scores policies, `tuning` searches for settings and `export`
writes C, FMUs and ONNX. The loose modules play a target: `playing` for rollouts and scores,
`recording` into a dataset, and `watching` for display. `players` chooses who acts.
"""
