"""Builds `tank.c` into an FMU."""

import shutil
import subprocess
import tempfile
import zipfile
from importlib import resources
from pathlib import Path

from simduct.core.errors import MissingExtraError, require_extra

_DESCRIPTION = """<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="{version}.0" modelName="Tank" {identity}>
  <ModelExchange modelIdentifier="tank"/>
  <CoSimulation modelIdentifier="tank"/>
  <UnitDefinitions><Unit name="cm"><BaseUnit m="1" factor="0.01"/></Unit></UnitDefinitions>
  <ModelVariables>{variables}</ModelVariables>
  <ModelStructure>{structure}</ModelStructure>
</fmiModelDescription>
"""
# Each variable's types in FMI 2 and 3, its name, and the attributes of the variable and its type.
_VARIABLES = [
    ("Real", "Float64", "tank.level", 'causality="output" initial="exact"', 'start="0" unit="m"'),
    ("Real", "Float64", "der(tank.level)", "", 'derivative="{level}"'),
    ("Real", "Float64", "flow", 'causality="input"', 'start="0" min="-5" max="50" unit="m.s-1"'),
    ("Real", "Float64", "lag", 'causality="parameter" variability="fixed"', 'start="2" unit="s"'),
    ("Integer", "Int32", "pumps", 'causality="input" variability="discrete"', 'start="1"'),
    ("Boolean", "Boolean", "open", 'causality="input" variability="discrete"', 'start="true"'),
    ("Integer", "Int32", "spills", 'causality="output" variability="discrete"', ""),
]
_ARRAYS = """
<Float64 name="pair" valueReference="7" causality="input" start="1 2">
  <Dimension start="2"/>
</Float64>
<Float64 name="sum" valueReference="8" causality="output" unit="cm"/>
"""


def build_tank(file: Path, version: int, *flaws: str) -> Path:
    """Build the tank as an FMU of this FMI version, and return `file`.

    `flaws` are C macros that make it misbehave, as in "LEAK=1000".
    """
    source = (resources.files(__package__) / "tank.c").read_text()
    return build_fmu(file, version, source, _description(version), *flaws)


def build_fmu(file: Path, version: int, source: str, description: str, *macros: str) -> Path:
    """Compile C `source` into an FMU whose model identifier is "tank", and return `file`."""
    require_extra("fmpy", "fmu", "An FMU")
    if not (compiler := shutil.which("cc")):
        raise MissingExtraError("Building an FMU needs a C compiler, as from: apt install gcc")
    import fmpy

    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(file, "w") as archive:
        library = Path(folder, f"tank{fmpy.sharedLibraryExtension}")
        flags = [f"-D{each}" for each in (f"FMI={version}", *macros)]
        command = [compiler, "-O2", "-shared", "-fPIC", *flags, "-o", str(library)]
        whole = source + _idle_functions(source, version)
        subprocess.run([*command, "-xc", "-", "-lm"], input=whole, text=True, check=True)
        platform = fmpy.platform if version == 2 else fmpy.platform_tuple
        archive.write(library, f"binaries/{platform}/{library.name}")
        archive.writestr("modelDescription.xml", description)
    return file


def _idle_functions(source: str, version: int) -> str:
    """Return C for the functions that FMI requires and `source` lacks. They do nothing."""
    from fmpy import fmi2, fmi3

    classes = (fmi2.FMU2Slave, fmi2.FMU2Model) if version == 2 else (fmi3.FMU3Slave, fmi3.FMU3Model)
    names = sorted({name for each in classes for name in dir(each) if name[:4] == f"fmi{version}"})
    idle = (name for name in names if f"{name}(" not in source and f"F({name[4:]})" not in source)
    return "".join(f"int {name}(void) {{ return OK; }}\n" for name in idle)


def _description(version: int) -> str:
    variables = "".join(
        f'<ScalarVariable name="{name}" valueReference="{k}" {outer}>'
        f"<{old} {inner}/></ScalarVariable>"
        if version == 2
        else f'<{new} name="{name}" valueReference="{k}" {outer} {inner}/>'
        for k, (old, new, name, outer, inner) in enumerate(_VARIABLES)
    )
    if version == 2:
        return _DESCRIPTION.format(
            version=2,
            identity='guid="tank" numberOfEventIndicators="1"',
            variables=variables.format(level=1),
            structure='<Derivatives><Unknown index="2"/></Derivatives>',
        )
    return _DESCRIPTION.format(
        version=3,
        identity='instantiationToken="tank"',
        variables=variables.format(level=0) + _ARRAYS,
        structure='<ContinuousStateDerivative valueReference="1"/>'
        '<EventIndicator valueReference="0"/>',
    )
