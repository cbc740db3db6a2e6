"""Rigid-body engines, which all offer the parts of a robot under the same addresses."""
