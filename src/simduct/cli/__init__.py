"""The subcommands of `simduct`, which only parse options, call other packages and print.

Each subcommand is the function `command` in one module, and `simduct_command.py`, outside the
package, lists them. Start with `check.py` for a typical one, and then `output.py`, which gives
every command its `--json` and its exit status. Options that several commands share are in
`options.py`, or are dataclasses that `groups.py` expands: `data.py`, `failsafe.py`, `guard.py`,
`learning.py`, `permissions.py`, `reporting.py` and `workers.py`. No other package imports this one.
"""
