"""Writes a controller as an ONNX model, with a unique name for each input and output."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from simduct.core.version import VERSION
from simduct.policy.controller.interface import (
    INPUTS,
    OUTPUTS,
    STATE,
    ControllerProgram,
    Port,
    UniqueNames,
)
from simduct.policy.export.onnx.nodes import Nodes
from simduct.policy.export.onnx.operations import write_operations


class GraphPort(NamedTuple):
    """A port, and its name in the graph."""

    name: str
    port: Port

    def dtype(self, real: str) -> np.dtype[Any]:
        return np.dtype(str(self.port.describe(real)["dtype"]))


def graph_ports(controller: ControllerProgram) -> tuple[dict[str, GraphPort], dict[str, GraphPort]]:
    """Return the graph's inputs and its outputs in order, by their names in the program.

    ONNX allows each name only once, so a name that is taken gets a prefix.
    """
    names = UniqueNames()
    inputs = {INPUTS + p.name: GraphPort(names.claim(p.name), p) for p in controller.inputs}
    outputs = {
        OUTPUTS + p.name: GraphPort(names.claim(p.name, "is_" if p.is_flag else "next_"), p)
        for p in controller.outputs
    }
    for port in controller.state:
        name = names.claim(f"state_{port.name}", "state_")
        inputs[STATE + port.name] = GraphPort(name, port)
        outputs[STATE + port.name] = GraphPort(names.claim(f"next_{name}", "next_"), port)
    return inputs, outputs


def write_model(controller: ControllerProgram, real: str) -> onnx.ModelProto:
    """Return the model, whose reals have the type `real`."""
    node, (inputs, outputs), given = Nodes(real), graph_ports(controller), {}
    for key, each in inputs.items():
        value = node.input(each.name, each.port.shape, each.dtype(real))
        given[key] = node.cast(value) if each.port.whole else value
    results = write_operations(node, controller.program, given)
    for key, each in outputs.items():
        value = node.cast(results[key], np.int64) if each.port.whole else results[key]
        node.output(each.name, value, each.port.shape, each.dtype(real))
    # `ownership.kind_of` recognises the file by its producer.
    return node.model("policy", producer_name="simduct", producer_version=VERSION)
