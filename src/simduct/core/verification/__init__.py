"""What a problem declares for `simduct verify`: test cases, requirements and tolerances.

Start at `cases` and `requirements`. These check only their own form, as names and units need a
model: `learn/requirements/plan.py` settles those. `prepared` is how a case reaches the kernel.
"""
