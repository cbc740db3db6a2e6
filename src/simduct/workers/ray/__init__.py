"""Runs workers, and other work, on the nodes of a Ray cluster.

Start with `remote_worker`, which puts an actor between the pool and an ordinary worker. `driver`
and `actor` are the two sides of a remote call, and `shipping` copies the user's files to the nodes.
Other packages use these through `simduct.workers.cluster`.
"""
