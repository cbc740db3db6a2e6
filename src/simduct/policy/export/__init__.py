"""Translates a policy, with its scaling, limits and guard, into an ONNX graph.

Start with `graph`, which writes the stages in order. Other packages use `ports` to describe the
inputs and outputs, `nodes` and `graph` to write the graph, and `verification` to test it.
"""
