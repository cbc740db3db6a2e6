"""The checks of `simduct check`, which find what is wrong with an environment before training.

Start with `examine`, which is what other packages call. It has `context` play episodes in
several ways, and then runs each check on them. `findings` lists every code with its remedy. The
environment runs in a worker, so that a crash or a hang is only a finding: `probe_client` is the
parent's side of that, and `probe_env` is the worker's. Each other module is a group of checks.
"""
