"""Exports a run as one ONNX graph, from sensor values to actuator commands.

The command uses `Exporter` in `exporter`, which is the place to start. It reads the run and checks
the result; the graph itself is written by `simduct.policy.export`.
"""
