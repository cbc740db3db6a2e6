"""Holds the forces on a URDF's joints to its limits of effort and velocity.

MuJoCo applies the effort only to actuators, of which a URDF has none, and ignores the velocity.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from simduct.core.values import Floats
from simduct.models.robots.urdf_joints import UrdfJoint

_MARGIN = 8  # The factor by which a joint's inertia may fall below that of the reference pose.


class Motors:
    """The motors of one episode. `driven` has the degrees of freedom that an input pushes.

    A motor gives the force that it is asked for, up to its effort. At its joint's greatest velocity
    it gives only as much as holds that velocity, and it never brakes.
    """

    def __init__(
        self, model: Any, data: Any, named: Mapping[str, UrdfJoint], driven: Collection[int]
    ) -> None:
        dofs = {name: int(model.joint(name).dofadr[0]) for name in named}
        joints = {dofs[name]: joint for name, joint in named.items() if dofs[name] in driven}
        mimics = [(dofs[name], joint.mimic) for name, joint in named.items() if joint.mimic]
        self._ties = np.zeros((len(mimics), model.nv))  # Each row times the velocities is 0.
        for row, (dof, mimic) in zip(self._ties, mimics, strict=True):
            row[[dof, dofs[mimic.leader]]] = 1, -mimic.multiplier
        self._model, self._data, self._timestep = model, data, model.opt.timestep
        self._applied, self._velocities = data.qfrc_applied, data.qvel
        self._joints = [
            (dof, joint.effort, joint.velocity, math.sqrt(model.dof_invweight0[dof]))
            for dof, joint in joints.items()
        ]
        self._dofs = np.array(list(joints), np.intp)
        self._fastest = np.array([joint.velocity for joint in joints.values()])
        self._reduced: dict[int, float] = {}  # By dof, the last force that a velocity limit cut.

    def limit_efforts(self) -> list[float]:
        """Clamp the applied forces in place, and return them all."""
        forces: list[float] = self._applied.tolist()
        for dof, effort, _, _ in self._joints:
            if abs(forces[dof]) > effort:
                self._applied[dof] = forces[dof] = math.copysign(effort, forces[dof])
        return forces

    def step(self, model: Any, data: Any, substeps: int) -> None:
        """Advance as `mj_step` does, but within the limits."""
        if self._may_reach_a_limit(self.limit_efforts(), substeps * self._timestep):
            self._step_with_limits(substeps)
        else:
            self._reduced.clear()
            mujoco.mj_step(model, data, substeps)

    def _may_reach_a_limit(self, forces: list[float], period: float) -> bool:
        """Return whether a joint could reach its velocity limit in this period.

        The estimate is generous. It is worth making, as one call for all solver steps is much
        quicker than one for each.
        """
        velocities = self._velocities.tolist()
        push = 0.0
        for dof, _, _, mobility in self._joints:
            push += abs(forces[dof]) * mobility
        for dof, _, fastest, mobility in self._joints:
            if (
                forces[dof]
                and abs(velocities[dof]) + _MARGIN * period * push * mobility > fastest / 2
            ):
                return True
        return False

    def _step_with_limits(self, substeps: int) -> None:
        model, data = self._model, self._data
        driven = (self._applied[self._dofs] != 0) & np.isfinite(self._fastest)
        dofs, fastest = self._dofs[driven], self._fastest[driven]
        asked = self._applied[dofs]
        signs = np.sign(asked)
        for dof, force in zip(dofs.tolist(), asked.tolist(), strict=True):
            if 0 <= self._reduced.get(dof, force) / force < 1:
                self._applied[dof] = self._reduced[dof]
        reduced = bool((self._applied[dofs] != asked).any())
        for _ in range(substeps):
            mujoco.mj_step(model, data)
            excess = signs * self._velocities[dofs] - fastest
            if reduced or excess.max() > 0:
                reduced = self._correct_step(dofs, asked, excess)
        pairs = zip(dofs.tolist(), self._applied[dofs].tolist(), asked.tolist(), strict=True)
        self._reduced = {dof: given for dof, given, force in pairs if given != force}

    def _correct_step(self, dofs: NDArray[np.intp], asked: Floats, excess: Floats) -> bool:
        """Change the last step to what the forces that respect the velocities would have given.

        Those forces solve a quadratic program with bounds, as the joints move one another. They
        stay applied for the next step. Returns whether any is less than was `asked`.
        """
        model, data, count = self._model, self._data, len(dofs)
        step, signs, given = self._timestep, np.sign(asked), abs(self._applied[dofs])
        impulses = np.zeros((count, model.nv))
        impulses[range(count), dofs] = signs * step
        response = self._response(impulses)
        coupling = np.ascontiguousarray(response[:, dofs] * signs)
        # A joint and its mimic, both driven, would make the matrix singular.
        coupling.flat[:: count + 1] += 1e-12 * step * model.dof_invweight0[dofs]
        change, scratch, spare = np.zeros(count), np.empty((count, count + 7)), abs(asked) - given
        mujoco.mju_boxQP(change, scratch, None, coupling, excess, -given, spare)
        self._velocities += (correction := change @ response)
        mujoco.mj_integratePos(model, data.qpos, correction, step)
        self._applied[dofs] = np.where(change < spare, signs * (given + change), asked)
        return bool((change < spare).any())

    def _response(self, impulses: Floats) -> Floats:
        """Return the change of all velocities by each row of `impulses`, with mimic joints tied."""
        rows = np.concatenate([impulses, self._ties])
        mujoco.mj_solveM(self._model, self._data, solved := np.empty_like(rows), rows)
        free: Floats = solved[: len(impulses)]
        tied = solved[len(impulses) :]
        if not len(tied):
            return free
        opposed: Floats = free @ self._ties.T @ np.linalg.solve(tied @ self._ties.T, tied)
        return free - opposed
