"""A model that is no `Equations`: the slider of `plants`, in centimetres, with flaws on request."""

from dataclasses import dataclass

import numpy as np

import simduct as sd
from simduct.testing.faults import suffer

_SHARED = {}


@dataclass(frozen=True)
class Cart:
    flaw: str = ""
    replays: bool = True
    shares_process: bool = True
    wall_clock: bool = False
    thread_safe: bool = False

    @property
    def interface(self):
        return sd.Interface(
            inputs={"speed": "cm/s"},
            outputs={"position": "cm"},
            parameters={"gain": ""},
            states=["position"],
            defaults={"gain": 1.0},
            replays=self.replays,
            shares_process=self.shares_process,
            wall_clock=self.wall_clock,
            thread_safe=self.thread_safe,
        )

    def open(self, period):
        return CartSimulator(period, self.flaw)


class CartSimulator:
    def __init__(self, period, flaw):
        self.period, self.flaw, self.resets = period, flaw, 0
        self.values = _SHARED if flaw == "shares" else {}

    def reset(self, values, seed):
        self.resets += 1
        self.values.update({"position": 0.0, **values})
        if self.flaw == "ignores start":
            self.values["position"] = 0.0
        return {"position": self.values["position"]}

    def advance(self, inputs):
        gain = self.resets if self.flaw == "remembers" else self.values["gain"]
        position = self.values["position"] + gain * inputs["speed"] * self.period
        self.values["position"] = position
        if self.flaw.startswith("past 4 m: ") and position > 400:
            print("solver: off the rails")
            position, _ = suffer(self.flaw.partition(": ")[2], (np.float64(position), {}))
        if self.flaw == "omits":
            return {}
        return {"position": [position, position] if self.flaw == "misshapen" else position}

    def close(self):
        pass
