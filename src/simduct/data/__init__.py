"""Datasets: recording, reading and auditing them, in Minari's format."""
