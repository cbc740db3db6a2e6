"""Simulates Verilog designs with Icarus. Start at `model`, which holds `Verilog`.

`design` compiles a design and reads its ports, `bench` writes a test bench around it, and `link`
runs that and exchanges values with it over pipes.
"""
