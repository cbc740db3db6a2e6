"""Writes ONNX nodes as expressions. A value is the name of a tensor with a row for each call."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from simduct.core.values import Shape

OPSET = 13  # Of 2020, so that old runtimes read it too.
BATCH = "batch"


class Nodes:
    """A builder of one ONNX graph, whose reals all have the type `dtype`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self._nodes: dict[object, onnx.NodeProto] = {}
        self._constants: dict[object, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """Add a node unless it is there, and return its value. Numbers become real constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        if (key := (operator, *names, repr(attributes))) not in self._nodes:
            result = f"{operator}/{len(self._nodes)}"  # No signal's name has a slash.
            self._nodes[key] = helper.make_node(operator, names, [result], result, **attributes)
        return self._nodes[key].name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add a constant and return its name. Equal constants are stored once."""
        with np.errstate(over="ignore"):  # A limit beyond float32 is as good as none.
            array = np.asarray(value).astype(dtype or self.dtype)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            name = f"constant/{len(self._constants)}"
            self._constants[key] = numpy_helper.from_array(array, name)
        return self._constants[key].name

    def integers(self, value: ArrayLike) -> str:
        return self.constant(value, np.int64)

    def input(self, name: str, shape: Shape, dtype: DTypeLike) -> str:
        """Declare an input, and return it with its elements in one row."""
        self._inputs.append(_declared(name, dtype, shape))
        return self.reshape(name, (int(np.prod(shape)),))

    def output(self, name: str, value: str, shape: Shape, dtype: DTypeLike) -> None:
        self._outputs.append(_declared(name, dtype, shape))
        operands = [value, self.integers([-1, *shape])]
        self._nodes[name] = helper.make_node("Reshape", operands, [name], f"output/{name}")

    def reshape(self, value: str, shape: Shape) -> str:
        return self("Reshape", value, self.integers([-1, *shape]))

    def cast(self, value: str, dtype: DTypeLike | None = None) -> str:
        return self("Cast", value, to=_element(dtype or self.dtype))

    def for_each_call(self, row: str) -> str:
        """Repeat a single row for each call in the batch."""
        if not self._inputs:
            return row
        calls = self("Gather", self("Shape", self._inputs[0].name), self.integers([0]))
        return self("Expand", row, self("Concat", calls, self.integers([1]), axis=0))

    def model(self, name: str, **fields: Any) -> onnx.ModelProto:
        """Return the model, without the nodes and constants that no output needs."""
        needed = {each.name for each in self._outputs}
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
        nodes = [node for node in self._nodes.values() if node.output[0] in needed]
        constants = [each for each in self._constants.values() if each.name in needed]
        graph = helper.make_graph(nodes, name, self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, **fields)


def _declared(name: str, dtype: DTypeLike, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element(dtype), [BATCH, *map(int, shape)])


def _element(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
