"""The TARGET of a command: one protocol for whatever can be trained on, scored or watched.

Start with `target.py`, which defines the protocol `Target`. It has four implementations:
`simulated.py` (a task on a model), `foreign.py` (any other Gymnasium environment), `served.py` (an
environment on a server) and `LiveTarget` in the package `live`. `finding.py` turns the text on a
command line into a target, with `userfile.py` for a user's Python file. `changes.py` refuses a run
or a dataset whose task has changed. Other packages may use every module here but `userfile.py`.
"""
