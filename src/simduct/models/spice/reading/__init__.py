"""Reads a netlist into statements that are safe to give to ngspice. It needs no ngspice itself.

Start at `netlist`, which checks a file and keeps what its transient analysis needs. `cards` splits
files into statements, and `grammar` says which statements ngspice may be given. `control`,
`datafiles`, `options`, `sources` and `values` each handle one part of the language, and `ltspice`
and `pspice` the two other dialects.
"""
