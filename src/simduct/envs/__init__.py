"""Turns a task and a model into environments for Gymnasium, PettingZoo and Stable-Baselines3.

Start at `make`, which has the public functions. `single`, `vector` and `agents` adapt the internal
`batch` to those interfaces. `supervised` runs any Gymnasium environment in workers, and `remote` is
the client of a server. Other packages may use every module outside `batch`.
"""
