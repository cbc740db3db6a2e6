"""One local worker process: how it is started, what it runs, and how it is ended.

Start with `worker`, which is the parent's side, and `main`, which is the child's. Only the
`workers` package may import these modules.
"""
