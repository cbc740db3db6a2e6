"""Prints a controller program as C, an FMU or an ONNX graph, and verifies what was printed.

Start at `printing`, which says what a format must offer, and lists the formats. `cases` holds test
inputs with their expected outputs. They come from `whole_cases` for a controller with memory, and
from `stateless_cases` for one without.
"""
