"""Finds the policy that a run keeps as its best.

Start at `keeper`. `validation` scores a policy, `selection` ranks it against the earlier ones, and
`refining` runs the last stage of training on the winner.
"""
