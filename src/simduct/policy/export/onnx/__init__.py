"""Prints a controller program as an ONNX graph of standard operators, with no loop or branch.

Start at `printer`. `graph` names the graph's inputs and outputs, and `operations` writes the nodes
between them, through `nodes`. `functions` composes what ONNX lacks, or what runtimes differ on.
"""
