"""Reads an FMU's modelDescription.xml into numbers and flags.

FMPy's reader leaves most numbers as text, and drops attributes on which results depend: a
variable's `relativeQuantity`, and the bounds of unsigned integers. It also refuses a whole FMU for
a type definition of a clock or a binary. The XML is not checked against the schema, because many
exporters stray from it in ways that do no harm.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

from simduct.core.errors import InputError

CO_SIMULATION, MODEL_EXCHANGE = "co-simulation", "model-exchange"
BASES = ("kg", "m", "s", "A", "K", "mol", "cd")

_NUMERIC = re.compile(r"Real|Integer|Boolean|Enumeration|Float(32|64)|U?Int(8|16|32|64)")
_TAGS = {CO_SIMULATION: "CoSimulation", MODEL_EXCHANGE: "ModelExchange"}


@dataclass(frozen=True)
class BaseUnit:
    """A unit as the FMU defines it: `factor * value + offset` is in SI units to these `powers`."""

    powers: Mapping[str, int]
    radians: int = 0
    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Declaration:
    """A numeric variable, with the attributes that it takes over from its declared type.

    Attributes:
        kind: The type in the names of the functions that get and set it, such as "Float64".
        exact: Whether the FMU starts from the value that is set, and does not compute its own.
        start: One number for all elements, one for each, or none.
        relative: Whether it is a difference, to which a unit's offset does not apply.
        items: The values of an enumeration.
        is_state: Whether another variable is its derivative.
    """

    name: str
    reference: int
    kind: str
    causality: str
    exact: bool
    shape: tuple[int, ...]
    start: tuple[float, ...]
    low: float
    high: float
    unit: str | None
    relative: bool
    items: frozenset[int]
    is_state: bool = False


@dataclass(frozen=True)
class RunMode:
    """What an FMU declares for one way of running it: co-simulation or model exchange."""

    identifier: str
    needs_tool: bool
    once_per_process: bool
    variable_step: bool
    internal_step: float | None


@dataclass(frozen=True)
class FmuDescription:
    """The contents of modelDescription.xml. Times are in the unit of the independent variable.

    Attributes:
        start_time, step, tolerance: The values of the `DefaultExperiment`.
        sizes: The numbers of continuous states and of event indicators.
        timed_clocks: The input clocks that the importer is expected to tick.
    """

    version: int
    token: str
    modes: Mapping[str, RunMode]
    variables: Mapping[str, Declaration]
    units: Mapping[str, BaseUnit]
    start_time: float
    step: float | None
    tolerance: float | None
    sizes: tuple[int, int]
    timed_clocks: tuple[str, ...]

    @property
    def time(self) -> Declaration | None:
        """The independent variable, which FMI 2 lets an FMU leave out."""
        return next((v for v in self.variables.values() if v.causality == "independent"), None)


def read_description(root: Element, version: int) -> FmuDescription:
    """Return what `root` says. Raises `InputError`, with the element, for a malformed attribute."""
    by_reference = {
        _integer(each, "valueReference"): each for each in root.iterfind("ModelVariables/*")
    }
    experiment = next(root.iterfind("DefaultExperiment"), Element("DefaultExperiment"))
    offered = {kind: root.find(tag) for kind, tag in _TAGS.items()}
    return FmuDescription(
        version=version,
        token=root.get("guid" if version == 2 else "instantiationToken", ""),
        modes={kind: _run_mode(each) for kind, each in offered.items() if each is not None},
        variables={each.name: each for each in _declarations(root, by_reference, version)},
        units={
            unit.get("name", ""): _base_unit(base)
            for unit in root.iterfind("UnitDefinitions/Unit")
            for base in unit.iterfind("BaseUnit")
        },
        start_time=_finite(experiment, "startTime", 0.0),
        step=_positive(experiment, "stepSize"),
        tolerance=_positive(experiment, "tolerance"),
        sizes=_sizes(root, by_reference, version),
        timed_clocks=tuple(
            each.get("name", "")
            for each in root.iterfind("ModelVariables/Clock[@causality='input']")
            if each.get("intervalVariability") != "triggered"
        ),
    )


def _run_mode(element: Element) -> RunMode:
    return RunMode(
        identifier=element.get("modelIdentifier", ""),
        needs_tool=_flag(element, "needsExecutionTool"),
        once_per_process=_flag(element, "canBeInstantiatedOnlyOncePerProcess"),
        variable_step=_flag(element, "canHandleVariableCommunicationStepSize"),
        internal_step=_positive(element, "fixedInternalStepSize"),
    )


def _base_unit(element: Element) -> BaseUnit:
    if not (factor := _finite(element, "factor", 1.0)):
        raise _malformed(element, "factor", "a number other than 0")
    powers = {base: power for base in BASES if (power := _integer(element, base, "0"))}
    return BaseUnit(powers, _integer(element, "rad", "0"), factor, _finite(element, "offset", 0.0))


def _sizes(root: Element, by_reference: Mapping[int, Element], version: int) -> tuple[int, int]:
    if version == 2:
        states = root.findall("ModelStructure/Derivatives/Unknown")
        return len(states), _integer(root, "numberOfEventIndicators", "0")

    def count(tag: str) -> int:
        listed = root.iterfind(f"ModelStructure/{tag}")
        return sum(
            math.prod(_shape(_referred(each, by_reference), by_reference)) for each in listed
        )

    return count("ContinuousStateDerivative"), count("EventIndicator")


def _declarations(
    root: Element, by_reference: Mapping[int, Element], version: int
) -> Iterator[Declaration]:
    types = {each.get("name"): each for each in root.iterfind("TypeDefinitions/*")}
    states = {
        _integer(each, "derivative") for each in root.iterfind("ModelVariables//*[@derivative]")
    }
    for position, element in enumerate(root.iterfind("ModelVariables/*"), 1):
        if (typed := _typed(element, version)) is None:
            continue
        inherited = Element("Type")
        if name := typed.get("declaredType"):
            if name not in types or (found := _typed(types[name], version)) is None:
                raise _malformed(element, "declaredType", "a type that the FMU defines", name)
            inherited = found
        merged = Element(typed.tag, inherited.attrib | element.attrib | typed.attrib)
        items = frozenset(_integer(item, "value") for item in inherited.iterfind("Item"))
        declared = _declaration(merged, _shape(element, by_reference), items, version)
        # FMI 2 refers to a variable by its position, and FMI 3 by its value reference.
        is_state = (position if version == 2 else declared.reference) in states
        yield replace(declared, is_state=True) if is_state else declared
        for alias in element.iterfind("Alias"):
            yield replace(declared, name=alias.get("name", ""))


def _typed(element: Element, version: int) -> Element | None:
    """Return the element that names the type of a variable or type definition, if it is numeric."""
    candidates = list(element) if version == 2 else [element]
    return next((e for e in candidates if _NUMERIC.fullmatch(e.tag.removesuffix("Type"))), None)


def _declaration(
    element: Element, shape: tuple[int, ...], items: frozenset[int], version: int
) -> Declaration:
    enumeration = "Integer" if version == 2 else "Int64"
    low, high = _number(element, "min", -math.inf), _number(element, "max", math.inf)
    return Declaration(
        name=element.get("name", ""),
        reference=_integer(element, "valueReference"),
        kind=enumeration if element.tag == "Enumeration" else element.tag,
        causality=element.get("causality", "local"),
        exact=element.get("initial") == "exact" and element.get("variability") != "constant",
        shape=shape,
        start=_start(element, math.prod(shape)),
        low=-math.inf if math.isnan(low) else low,
        high=math.inf if math.isnan(high) else high,
        unit=element.get("unit") or None,
        relative=_flag(element, "relativeQuantity"),
        items=items,
    )


def _start(element: Element, size: int) -> tuple[float, ...]:
    """Return the start values. Integers stay integers, since a float holds only 53 bits."""
    words = element.get("start", "").lower().replace("true", "1").replace("false", "0").split()
    read = float if element.tag.startswith(("Real", "Float")) else _whole
    try:
        values = tuple(map(read, words))
    except ValueError:
        raise _malformed(element, "start", f"of the type {element.tag}") from None
    if size and len(values) not in (0, 1, size):
        raise _malformed(element, "start", f"one number, or one for each of {size:,} elements")
    return values


def _whole(word: str) -> int:
    """Return the integer in `word`, which some exporters write as "1.0"."""
    return int(re.sub(r"\.0*$", "", word))


def _shape(element: Element, by_reference: Mapping[int, Element]) -> tuple[int, ...]:
    """Return the dimensions, each a number or the start value of a structural parameter."""
    return tuple(
        _integer(each if "start" in each.attrib else _referred(each, by_reference), "start")
        for each in element.iterfind("Dimension")
    )


def _referred(element: Element, by_reference: Mapping[int, Element]) -> Element:
    if (reference := _integer(element, "valueReference")) not in by_reference:
        raise _malformed(element, "valueReference", "that of a variable")
    return by_reference[reference]


def _flag(element: Element, attribute: str) -> bool:
    return element.get(attribute, "").strip().lower() in ("true", "1")


def _integer(element: Element, attribute: str, default: str = "") -> int:
    try:
        return _whole(element.get(attribute, default))
    except ValueError:
        raise _malformed(element, attribute, "a whole number") from None


def _number(element: Element, attribute: str, default: float) -> float:
    try:
        return float(element.get(attribute) or default)
    except ValueError:
        raise _malformed(element, attribute, "a number") from None


def _finite(element: Element, attribute: str, default: float) -> float:
    if not math.isfinite(value := _number(element, attribute, default)):
        raise _malformed(element, attribute, "finite")
    return value


def _positive(element: Element, attribute: str) -> float | None:
    """Return a step or a tolerance. Exporters write 0, -1 or INF where they have none."""
    return value if 0 < (value := _number(element, attribute, 0.0)) < math.inf else None


def _malformed(element: Element, attribute: str, expected: str, found: str = "") -> InputError:
    owner = f'"{element.get("name")}"' if "name" in element.attrib else f"<{element.tag}>"
    found = found or element.get(attribute, "")
    return InputError(f'{attribute}="{found[:80]}" of {owner} must be {expected}')
