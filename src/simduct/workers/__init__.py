"""Runs Gymnasium environments in worker processes, and recovers from their crashes and hangs.

Start with `pool`, whose `Pool` resets, steps and calls a batch of instances, and then read
`instance_state`. Other packages also use `instances.Factory`, `supervision`, `messages`, `results`,
`pickling`, `parent_context`, `cores` and `cluster`. The folders `process`, `transport` and `ray`
are internal. Nothing here knows about tasks or autoreset.
"""
