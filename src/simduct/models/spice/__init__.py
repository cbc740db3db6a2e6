"""Circuits, simulated by ngspice. Start reading at `model`.

The reader needs no ngspice. `cards` splits files into statements, `grammar` says which statements
may leave the reader, and `netlist` checks them and keeps those that the transient needs, with the
help of `control`, `datafiles`, `ltspice`, `options`, `pspice`, `sources` and `values`. `ports`
binds a model's signals to the netlist.

The driver is `library` (the C interface), `session` (a loaded circuit), `transient`, `start`
(chosen states), `evaluation` and `defaults` (the netlist's own values), `complaints` (errors) and
`simulator`.
"""
