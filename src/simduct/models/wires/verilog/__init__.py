"""Verilog designs, simulated by Icarus."""
