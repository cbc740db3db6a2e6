"""Describes, counts and stores faults: crashes, hangs, exceptions and non-finite values.

Start with `failure`, which says why an instance has no result. `counting` keeps a batch's tally and
decides when to give up, and `incidents` writes and reads the file from which a fault can be
replayed. Other packages may use all three. Recovery from a fault belongs to `workers` and `envs`.
"""
