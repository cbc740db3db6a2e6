"""Writes ONNX nodes as expressions. A value is the name of a tensor with a row for each call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from simduct.core.values import Floats, Shape

OPSET = 13  # Of 2020, so that old runtimes read it too.
BATCH = "batch"


class Nodes:
    """A builder of one ONNX graph, whose numbers all have the type `dtype`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """Add a node and return its value. An operand that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        result = f"{operator}/{len(self._nodes)}"  # No signal's name has a slash.
        self._nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add a constant and return its name. Equal constants are stored once."""
        with np.errstate(over="ignore"):  # A limit beyond float32 is as good as none.
            array = np.asarray(value).astype(dtype or self.dtype)
        tensor = numpy_helper.from_array(array, f"constant/{len(self._constants)}")
        return self._constants.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name

    def input(self, name: str, shape: Shape, whole: bool) -> str:
        """Declare an input, and return it flattened and cast to the graph's type."""
        self._inputs.append(_declared(name, np.int64 if whole else self.dtype, shape))
        rows = self.reshape(name, (int(np.prod(shape)),))
        return self.cast(rows) if whole else rows

    def output(self, name: str, value: str, shape: Shape, dtype: DTypeLike) -> None:
        self._outputs.append(_declared(name, dtype, shape))
        self.reshape(value if dtype == self.dtype else self.cast(value, dtype), shape)
        self._nodes[-1].output[0] = name

    def reshape(self, value: str, shape: Shape) -> str:
        return self("Reshape", value, self.constant([-1, *shape], np.int64))

    def cast(self, value: str, dtype: DTypeLike | None = None) -> str:
        return self("Cast", value, to=_element(dtype or self.dtype))

    def rounded(self, value: str, dtype: np.dtype[Any]) -> str:
        """Round a value as if it had been stored in `dtype`."""
        narrower = dtype.kind == "f" and dtype.itemsize < self.dtype.itemsize
        return self.cast(self.cast(value, dtype)) if narrower else value

    def join(self, values: Sequence[str]) -> str:
        return self("Concat", *values, axis=1) if len(values) > 1 else values[0]

    def split(self, value: str, sizes: Sequence[int]) -> list[str]:
        if len(sizes) == 1:
            return [value]
        ends, axis = np.cumsum([0, *sizes]), self.constant([1], np.int64)
        marks = [self.constant([end], np.int64) for end in ends]
        return [self("Slice", value, *marks[k : k + 2], axis) for k in range(len(sizes))]

    def clip(self, value: str, low: str | ArrayLike, high: str | ArrayLike) -> str:
        """Clip each element to its own limits. ONNX's Clip takes only one pair for all."""
        for operator, limit in (("Max", low), ("Min", high)):
            if isinstance(limit, str) or np.isfinite(limit).any():
                value = self(operator, value, limit)
        return value

    def affine(self, value: str, factor: Floats | float, offset: Floats | float) -> str:
        value = self("Mul", value, factor) if np.any(factor != 1) else value
        return self("Add", value, offset) if np.any(offset) else value

    def all(self, conditions: Sequence[str]) -> str:
        """Return one column, which is true where every column of `conditions` is."""
        least = self("ReduceMin", self.cast(self.join(conditions)), axes=[1])
        return self("Greater", least, 0.0)

    def model(self, name: str, **fields: Any) -> onnx.ModelProto:
        constants = list(self._constants.values())
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, **fields)


def _declared(name: str, dtype: DTypeLike, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element(dtype), [BATCH, *map(int, shape)])


def _element(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
