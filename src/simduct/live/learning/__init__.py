"""Online learning from a running loop's ledger, in a process of its own.

The loop uses only `process`, which starts `learner`. Start reading at `learner`.
"""
