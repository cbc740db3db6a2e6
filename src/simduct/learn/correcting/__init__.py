"""Learns a correction on top of a scripted controller, for `simduct train --from scripted`.

Start with `envs`, whose wrapper presents the correction as an ordinary task. `batch` plays the
controller for it and for scoring, with the compiled `routines`. `choosing` finds a run's
controller. The result is a `policy.corrected.CorrectedPolicy`. `training.best.selection` makes
sure that it is no worse than the controller.
"""
