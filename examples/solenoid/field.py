"""Computes a plunger solenoid's flux linkage and force by finite elements, with scikit-fem.

`python field.py` writes `solenoid.csv`, laid out as Maxwell exports a parametric sweep.
The unknown is psi = r A, on the half plane (r, z) of the round device.
"""

import csv
import itertools
from pathlib import Path

import numpy as np
import skfem
from skfem.helpers import dot

AIR = 1 / (4e-7 * np.pi)  # Reluctivity, in m/H.
TURNS = 600
GAPS = (0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8)  # mm
CURRENTS = np.linspace(0, 3.5, 15)  # A

# Rectangles as (inner radius, outer radius, bottom, top), in mm.
COIL = (6, 13, 4, 26)
FRAME = [(0, 16, 0, 4), (0, 5, 4, 14), (13, 16, 4, 26), (5.5, 16, 26, 30)]


def steel(b2):
    """Reluctivity at a squared flux density, and its derivative. It saturates near 1.6 T."""
    knee = (b2 / 2.9**2) ** 4
    return 400 + AIR * knee / (1 + knee), AIR * 4 * b2**3 / 2.9**8 / (1 + knee) ** 2


class Solenoid:
    """The mesh stretches with the gap, so that two gaps have the same unknowns."""

    def __init__(self, gap):
        radii = _lines([0, 5, 5.5, 6, 13, 16, 30], [8, 2, 1, 6, 3, 4])
        heights = _lines([-10, 0, 4, 14, 14 + gap, 26, 30, 44 + gap, 65], [3, 3, 9, 6, 9, 4, 6, 3])
        mesh = skfem.MeshQuad.init_tensor(radii, heights)
        self.basis = skfem.Basis(mesh, skfem.ElementQuad2())
        self.r, z = np.asarray(self.basis.global_coordinates())

        def inside(*edges):
            inner, outer, bottom, top = np.array(edges) / 1000
            return (inner < self.r) & (self.r < outer) & (bottom < z) & (z < top)

        self.iron = np.any([inside(*part) for part in [*FRAME, (0, 5, 14 + gap, 44 + gap)]], 0)
        density = inside(*COIL) * TURNS / ((COIL[1] - COIL[0]) * (COIL[3] - COIL[2]) * 1e-6)
        self.winding = skfem.LinearForm(lambda v, _: density * v).assemble(self.basis)

    def solve(self, current, psi):
        """Newton's method, from the solution at a lower current."""
        for _ in range(50):
            slope, b2 = self._field(psi)
            nu, bend = (
                np.where(self.iron, *each) for each in zip(steel(b2), (AIR, 0), strict=True)
            )
            parts = {"slope": slope, "nu": nu / self.r, "bend": 2 * bend / self.r**3}
            tangent = _tangent.assemble(self.basis, **parts)
            residual = current * self.winding - _pull.assemble(self.basis, **parts)
            step = skfem.solve(*skfem.condense(tangent, residual, D=self.basis.get_dofs()))
            psi = psi + step
            if np.abs(step).max() <= 1e-8 * np.abs(psi).max():
                return psi
        raise RuntimeError(f"No convergence at {current} A.")

    def linkage(self, psi):
        return 2 * np.pi * self.winding @ psi

    def coenergy(self, current, psi):
        b2 = self._field(psi)[1]
        points, weights = np.polynomial.legendre.leggauss(8)
        mean = sum(w / 2 * steel(b2 * (p + 1) / 2)[0] for p, w in zip(points, weights, strict=True))
        energy = np.where(self.iron, mean, AIR) * b2 / 2 * 2 * np.pi * self.r * self.basis.dx
        return current * self.linkage(psi) - energy.sum()

    def _field(self, psi):
        slope = self.basis.interpolate(psi).grad
        return slope, dot(slope, slope) / self.r**2


@skfem.BilinearForm
def _tangent(u, v, w):
    return w.nu * dot(u.grad, v.grad) + w.bend * dot(w.slope, u.grad) * dot(w.slope, v.grad)


@skfem.LinearForm
def _pull(v, w):
    return w.nu * dot(w.slope, v.grad)


def _lines(edges, counts):
    spans = zip(itertools.pairwise(edges), counts, strict=True)
    return np.unique([x for (a, b), n in spans for x in np.linspace(a, b, n + 1)]) / 1000


def sweep(gap, currents):
    """Rows of gap, current, flux linkage, and the force that closes the gap, by virtual work."""
    here, closer, farther = (Solenoid(gap + shift) for shift in (0, -1e-3, 1e-3))
    psi = here.basis.zeros()
    for current in currents:
        psi = here.solve(current, psi)
        force = (closer.coenergy(current, psi) - farther.coenergy(current, psi)) / 2e-6
        yield gap, current, here.linkage(psi), force


if __name__ == "__main__":
    with Path(__file__).with_name("solenoid.csv").open("w", newline="") as file:
        headings = ["Gap [mm]", "Current [A]", "FluxLinkage(Coil) [Wb]", "Plunger.Force [newton]"]
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(headings)
        rows = [row for gap in GAPS for row in sweep(gap, CURRENTS)]
        np.savetxt(file, rows, "%.6g", ",")
