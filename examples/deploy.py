"""Closes the loop on the motor of `motor.py` with onnxruntime, and without simduct.

make demo
simduct export runs/motor --out motor.onnx
python examples/deploy.py motor.onnx
"""

import json
import math
import sys

import numpy as np
import onnxruntime

TARGETS = 1500, -800, 2500  # rpm, for a tenth of a second each


class Motor:
    """Stands in for the drive and its sensors."""

    current = 0.0  # A
    speed = 0.0  # rad/s

    def run(self, voltage, seconds, load=0.4, step=1e-6):
        for _ in range(round(seconds / step)):
            self.current += step * (voltage - 0.365 * self.current - 0.123 * self.speed) / 1.6e-4
            self.speed += step * (0.123 * self.current - load) / 1.3e-4

    @property
    def rpm(self):
        return self.speed * 60 / math.tau


def main(file):
    session = onnxruntime.InferenceSession(file)
    about = json.loads(session.get_modelmeta().custom_metadata_map["simduct"])
    motor, voltage = Motor(), about["outputs"][0]["safe"]
    for target in TARGETS:
        for _ in range(round(0.1 / about["period"])):
            readings = {
                "speed": motor.rpm,
                "target": target,
                "error": target - motor.rpm,  # A derived signal is the caller's to compute.
                "current": motor.current,
                "voltage": voltage,  # What the policy sees of its last command,
                "previous_voltage": voltage,  # and where the slew limit starts from.
            }
            feed = {name: np.array([value], about["dtype"]) for name, value in readings.items()}
            command, valid = session.run(["next_voltage", "valid"], feed)
            if not valid[0]:
                print("A sensor has failed, so the voltage is on its way to safe.", file=sys.stderr)
            voltage = command.item()
            motor.run(voltage, about["period"])
        print(f"target {target:5d} rpm, speed {motor.rpm:7.1f} rpm, {voltage:5.1f} V")


if __name__ == "__main__":
    main(*sys.argv[1:])
