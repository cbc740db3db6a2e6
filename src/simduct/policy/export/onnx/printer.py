"""Exports a controller as an ONNX graph. This module is a `printing.Printer`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simduct.core.errors import require_extra
from simduct.core.values import Array
from simduct.policy.controller.interface import OUTPUTS, STATE
from simduct.policy.export.printing import Export

# A graph that is not whole is called as in release 0.1.0, whose programs may check this number.
_STATELESS_VERSION = 1


def paths(file: Path) -> list[Path]:
    for module in ("onnx", "onnxruntime"):
        require_extra(module, "export", "Exporting as ONNX")
    return [file]


def run(export: Export) -> Mapping[str, Array]:
    """Run the graph under onnxruntime."""
    import onnxruntime

    from simduct.policy.export.onnx.graph import graph_ports, write_model

    model = write_model(export.controller, export.dtype).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (inputs, outputs), given = graph_ports(export.controller), export.cases.inputs
    with np.errstate(over="ignore"):
        feed = {
            each.name: given[key].astype(each.dtype(export.dtype)).reshape(-1, *each.port.shape)
            for key, each in inputs.items()
        }
    results = zip(outputs.items(), session.run(None, feed), strict=True)
    return {key: values.reshape(-1, each.port.size) for (key, each), values in results}


def describe(export: Export) -> dict[str, Any]:
    """Return the ports under their names in the graph. A part of the state has a `next` one too."""
    from simduct.policy.export.onnx.graph import graph_ports

    (inputs, outputs), about = graph_ports(export.controller), export.metadata
    if not about["whole"]:
        return {"format_version": _STATELESS_VERSION}
    named = {
        part: [port | {"name": outputs[OUTPUTS + port["name"]].name} for port in about[part]]
        for part in ("outputs", "flags")
    }
    keys = [STATE + port["name"] for port in about["state"]]
    state = [
        port | {"name": inputs[key].name, "next": outputs[key].name}
        for key, port in zip(keys, about["state"], strict=True)
    ]
    return named | {"state": state}


def contents(export: Export) -> dict[Path, bytes]:
    import onnx

    from simduct.policy.export.onnx.graph import write_model

    model = write_model(export.controller, export.dtype)
    onnx.helper.set_model_props(model, {"simduct": json.dumps(export.metadata, allow_nan=False)})
    onnx.checker.check_model(model, full_check=True)
    return {export.file: model.SerializeToString()}
