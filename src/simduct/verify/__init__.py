"""The workflow of `simduct verify`: it tries each test case throughout the tolerances.

Start at `verification`, which plays the players side by side. `search` looks for the worst point,
`findings` picks each limit's worst trial, and `tables` and `charts` show the result. The cases are
played and measured in `learn/requirements/`, which training uses too.
"""
