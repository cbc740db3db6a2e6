"""Simulates circuits with ngspice. Start at `model`, which holds `Spice`.

`reading/` turns a netlist into checked statements, `ports` binds the model's signals to its parts,
and `ngspice/` runs the result.
"""
