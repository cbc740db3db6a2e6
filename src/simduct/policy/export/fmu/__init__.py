"""Wraps a controller's C as a co-simulation FMU of FMI 2.0, with sources, a binary and units.

Start at `printer`. `variables` lists what the FMU shows, and `description` and `documentation`
print that as XML and HTML, with `units`. `sources` joins the controller to the FMI functions in
instance.c and stepping.c; the latter decides when it samples. `binary` builds and calls them.
"""
