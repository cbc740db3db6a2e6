"""The learning algorithms, each behind the `Learner` protocol.

Start with `learner`, which holds that protocol. `ppo` is simduct's own algorithm, `sb3` adapts
those of Stable-Baselines3, and `offline` those of TorchRL. Other packages use `listing` for the
algorithms' names and default settings, `settings` to change those, and each folder's `learner`.
"""
