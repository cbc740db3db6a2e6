"""Scores policies on the same episodes, with confidence intervals.

Start with `scoring`, which plays the episodes. `held_out` chooses a live task's unseen period,
`leads` compares a policy with a rival and `comparison` runs with each other, `chatter` counts the
actions' moves, and `intervals` and `blocks` hold the statistics. Other packages may use every
module.
"""
