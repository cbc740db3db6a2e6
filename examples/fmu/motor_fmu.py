"""The task of `../motor.py`, unchanged, on an FMU that OpenModelica makes from `Motor.mo`.

In this folder, with a policy from `make demo`:

    omc export.mos
    simduct eval motor_fmu.py --policy ../../runs/motor
"""

import dataclasses
import runpy
from pathlib import Path

import simduct as sd

HERE = Path(__file__).parent

fmu = sd.Fmu(HERE / "Motor.fmu", names={"current": "i", "speed": "w"})
problem = dataclasses.replace(runpy.run_path(str(HERE.parent / "motor.py"))["problem"], model=fmu)
