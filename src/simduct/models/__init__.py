"""Simulators: one file or folder each."""
