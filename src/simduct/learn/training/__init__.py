"""Runs one training, with its checkpoints, validations, curves and report.

Start with `train`. The commands turn their options into a `RunPlan` with `request`, pass it to
`train`, and show the result with `report`. `session` joins a learner to its environments (`online`)
or its dataset (`offline`). `best/` validates its policies, keeps the best and refines it. Tuning
uses both too. `resuming` checks a run that goes on.
"""
