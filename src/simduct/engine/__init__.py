"""Holds only `make`, the entry points of Gymnasium's registry. The environments are in `envs`."""
