"""Prints modelDescription.xml."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from simduct.core.version import VERSION
from simduct.policy.export.c.header import origin
from simduct.policy.export.fmu.sources import FmuSources
from simduct.policy.export.fmu.units import UnitDefinition, define_unit
from simduct.policy.export.fmu.variables import Variable, printable

STEPS_PER_PERIOD = 10  # Most masters delay an output by one step, so the suggested one is short.

_PERIODS = 100  # In the suggested experiment. FMPy lengthens its step beyond 1,000 steps.
_CAPABILITIES = (
    "canHandleVariableCommunicationStepSize",
    "canNotUseMemoryManagementFunctions",
    "canGetAndSetFMUstate",
    "canSerializeFMUstate",
)
_KINDS = {
    "inputs": {"causality": "input", "variability": "discrete"},
    "outputs": {"causality": "output", "variability": "discrete", "initial": "calculated"},
    "state": {"causality": "local", "variability": "discrete", "initial": "exact"},
}


def write_description(
    sources: FmuSources, period: float | None, metadata: Mapping[str, Any]
) -> bytes:
    root = Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=sources.identifier,
        guid=sources.guid,
        description=printable(origin(metadata)),
        generationTool=f"simduct {VERSION}",
        variableNamingConvention="structured",
    )
    capabilities = dict.fromkeys(_CAPABILITIES, "true")
    offer = SubElement(root, "CoSimulation", {"modelIdentifier": sources.identifier} | capabilities)
    files = SubElement(offer, "SourceFiles")
    for name in sources.compiled:
        SubElement(files, "File", name=name)
    texts = dict.fromkeys(each.port.unit for each in sources.variables if each.type == "Real")
    units = {text: define_unit(text) for text in texts if text is not None}
    if units:
        listed = SubElement(root, "UnitDefinitions")
        for name, unit in {unit.name: unit for unit in units.values()}.items():
            element = SubElement(listed, "Unit", name=name)
            if unit.base is not None:
                SubElement(element, "BaseUnit", unit.base)
    categories = SubElement(root, "LogCategories")
    for name in "logStatusWarning", "logStatusError":
        SubElement(categories, "Category", name=name)
    if period:
        times = {"stopTime": _PERIODS * period, "stepSize": period / STEPS_PER_PERIOD}
        written = {key: f"{time:.15g}" for key, time in times.items()}
        SubElement(root, "DefaultExperiment", {"startTime": "0"} | written)
    scalars = SubElement(root, "ModelVariables")
    for variable in sources.variables:
        unit_text = variable.port.unit if variable.type == "Real" else None
        _add_scalars(scalars, variable, None if unit_text is None else units[unit_text])
    _add_structure(root, sources.variables)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, "unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _add_scalars(parent: Element, variable: Variable, unit: UnitDefinition | None) -> None:
    """Add a variable's elements. They have no min or max, or importers would refuse readings."""
    kind, facts = dict(_KINDS[variable.struct]), {"unit": unit.name} if unit else {}
    if (variable.struct, variable.type) == ("inputs", "Real"):
        kind["variability"] = "continuous"  # So that a plant's output can be connected to it.
    if unit and unit.is_difference:
        facts["relativeQuantity"] = "true"
    elements = zip(variable.element_names(), variable.starts.tolist(), strict=True)
    for index, (name, start) in enumerate(elements):
        attributes = {"name": name, "valueReference": str(variable.reference + index), **kind}
        if description := variable.description(index):
            attributes["description"] = description
        first = {} if variable.struct == "outputs" else {"start": _literal(start, variable.type)}
        SubElement(SubElement(parent, "ScalarVariable", attributes), variable.type, facts | first)


def _add_structure(root: Element, variables: Sequence[Variable]) -> None:
    """List the outputs. They depend on the inputs, but not before the first step."""
    structure = SubElement(root, "ModelStructure")
    outputs = [r + 1 for each in variables if each.struct == "outputs" for r in each.references]
    for name, attributes in ("Outputs", {}), ("InitialUnknowns", {"dependencies": ""}):
        listed = SubElement(structure, name)
        for index in outputs:
            SubElement(listed, "Unknown", {"index": str(index)} | attributes)


def _literal(number: float, kind: str) -> str:
    if kind == "Boolean":
        return "true" if number else "false"
    if kind == "Integer":
        return str(int(number))
    if math.isfinite(number):
        return repr(number)
    return "NaN" if math.isnan(number) else "INF" if number > 0 else "-INF"
