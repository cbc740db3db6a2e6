"""A run as one ONNX graph, from sensor values to actuator commands."""
