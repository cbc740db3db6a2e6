"""Functional mock-up units, through FMPy."""
