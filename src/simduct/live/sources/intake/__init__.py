"""Merges the readers' events into one order, and sets aside the late and the duplicate ones.

Start at `merging.Intake`, which keeps a `reader_queue` for each reader. Other packages use these
two modules. `timing` says when an event may be used, and `clocks` finds events that are misdated.
"""
