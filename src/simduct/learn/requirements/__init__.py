"""Plays a problem's test cases, and judges the responses by its requirements.

Start at `plan`, which settles the declarations on a model, with `cases`, `limits` and `ranges`.
`trials` plays a case at many points of the tolerances, and `metrics` measures the responses.
`simduct.verify` builds its workflow on these. Training uses `judge` to rank policies, and `points`
to begin episodes where a policy has failed.
"""
