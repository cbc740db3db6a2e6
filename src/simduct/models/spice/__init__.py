"""Circuits, simulated by ngspice."""
