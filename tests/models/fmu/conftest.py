"""Builds `probe.c` once for each version of FMI, and packs it with any description."""

import functools
import itertools
import zipfile
from pathlib import Path

import pytest

from simduct.testing.tank import build_fmu

OUTPUTS = {"calls": 5, "tolerance": 6, "crossed": 12, "events": 14, "gap": 15, "latest": 16}
OUTPUTS |= {"discards": 18, "clock": 0}
SETTINGS = {"rate": 3, "decay": 4, "stop": 7, "grid": 8, "refuse": 9, "step_limit": 10}
SETTINGS |= {"level": 11, "alarm": 13, "guarded": 17}
OUTER = ("causality", "variability", "initial")


def element(version, name, reference, attributes):
    """A variable. `attributes` may hold its "type" in FMI 3, and its children as "inside"."""
    attributes = dict(attributes)
    kind, inside = attributes.pop("type", "Float64"), attributes.pop("inside", "")
    outer, inner = (
        " ".join(f'{k}="{v}"' for k, v in attributes.items() if (k in OUTER) == is_outer)
        for is_outer in (True, False)
    )
    head = f'name="{name}" valueReference="{reference}" {outer}'
    if version == 3:
        return f"<{kind} {head} {inner}>{inside}</{kind}>"
    kind = {"Float64": "Real", "Int32": "Integer"}.get(kind, kind)
    return f"<ScalarVariable {head}><{kind} {inner}/></ScalarVariable>"


def description(version, variables, header, offer):
    variables = {
        "x": (1, {"causality": "output", "initial": "exact", "start": 0}),
        "der(x)": (2, {"derivative": 1}),
        "time": (0, {"causality": "independent"}),
        **{name: (k, {"causality": "output"}) for name, k in OUTPUTS.items()},
        **{name: (k, {"causality": "parameter", "start": 0}) for name, k in SETTINGS.items()},
        **variables,
    }
    structure = {
        2: '<Derivatives><Unknown index="2"/></Derivatives>',
        3: '<ContinuousStateDerivative valueReference="2"/><EventIndicator valueReference="1"/>',
    }
    listed = "\n".join(element(version, name, *each) for name, each in variables.items())
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="{version}.0" guid="p" instantiationToken="p"
    numberOfEventIndicators="1">
  <ModelExchange modelIdentifier="tank"/><CoSimulation modelIdentifier="tank" {offer}/>{header}
  <ModelVariables>{listed}</ModelVariables>
  <ModelStructure>{structure[version]}</ModelStructure>
</fmiModelDescription>"""


@pytest.fixture(scope="package")
def probe(tmp_path_factory):
    """Gives a file. `variables` maps further names to a value reference and attributes."""
    folder, numbers = tmp_path_factory.mktemp("probe"), itertools.count()
    source = Path(__file__).with_name("probe.c").read_text()
    built = functools.cache(lambda version: build_fmu(folder / f"v{version}", version, source, ""))

    def pack(version, variables=(), header="", offer='canHandleVariableCommunicationStepSize="1"'):
        file = folder / f"{next(numbers)}.fmu"
        with zipfile.ZipFile(built(version)) as old, zipfile.ZipFile(file, "w") as new:
            library = old.namelist()[0]
            new.writestr(library, old.read(library))
            text = description(version, dict(variables), header, offer)
            new.writestr("modelDescription.xml", text)
        return file

    return pack
