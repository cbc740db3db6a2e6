"""Hold a buck converter's output at its target voltage, and observe the integral of the error."""

import dataclasses

import simduct as sd
from simduct.tasks import buck

# With narrow limits, it recovers soon from the large error at the start.
integral = sd.Integral("error", -10, 10, "uV*s")
task = dataclasses.replace(
    buck.task, observations={**buck.task.observations, "error_integral": integral}
)
preset = dataclasses.replace(buck.problem.preset, learning_rate=7e-4)
problem = dataclasses.replace(buck.problem, task=task, preset=preset)
