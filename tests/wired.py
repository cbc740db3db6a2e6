"""Peers and relays for models on a wire, all on loopback. They are written from the docs alone."""

import contextlib
import json
import math
import random
import runpy
import select
import socket
import struct
import threading
import time

import numpy as np
from plants import ROOT, python

import simduct as sd

HELLO, RESET, STEP, STOP, RUNNING, SAFE, REFUSED = range(1, 8)


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name / "run.py"))


def example_result(name):
    done = python(ROOT / "examples" / name / "run.py")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def eventually(holds, seconds=10):
    until = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < until
        time.sleep(0.005)


def trajectory(model, period, start, script):
    with contextlib.closing(model.open(period)) as simulator:
        outputs = [simulator.reset(script[0] | start, 0), *map(simulator.advance, script)]
    return np.array([[*each.values()] for each in outputs])


class Serving:
    """Calls `turn` in a thread until it is left."""

    def __enter__(self):
        self.done = False
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done = True
        self.thread.join()
        for each in vars(self).values():
            if isinstance(each, socket.socket):
                each.close()

    def serve(self):
        while not self.done:
            self.turn()


def bound(kind=socket.SOCK_DGRAM):
    made = socket.socket(type=kind)
    made.bind(("127.0.0.1", 0))
    return made


class Slider(Serving):
    """Its position moves by its speed. It has no watchdog, so what goes safe is the host's doing.

    Attributes:
        heard: The kind, sequence number and speed of every datagram.
        deaf: The kinds that it loses.
    """

    def __init__(self, wall_clock=False):
        self.socket, self.wall_clock = bound(), wall_clock
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.heard, self.deaf, self.mute, self.pace = [], set(), False, 1
        self.session = self.last = self.number = self.time = self.position = self.speed = 0
        self.status, self.host, self.start, self.homing = SAFE, None, None, 0

    def model(self, address=None, **options):
        given = {"inputs": {"speed": "m/s"}, "outputs": {"position": "m"}, "states": ["position"]}
        return sd.Udp(address or self.address, wall_clock=self.wall_clock, **given | options)

    def turn(self):
        if select.select([self.socket], [], [], 0.004)[0]:
            frame, host = self.socket.recvfrom(1024)
            self.take(host, *struct.unpack("<9d", frame))
        elif self.wall_clock and self.host:
            self.position += 0.004 * self.speed
            self.tell()

    def take(self, host, kind, session, sequence, _, period, count, speed, *start):
        self.heard.append((kind, sequence, speed))
        if kind in self.deaf:
            return
        if kind == HELLO and session != self.session:
            self.session, self.last, self.host = session, 0, host
        if session != self.session:
            self.socket.sendto(struct.pack("<6d", REFUSED, session, sequence, 0, 0, 0), host)
            return
        if sequence > self.last:
            self.last, self.speed = sequence, speed
            self.status = RUNNING if kind in (RESET, STEP) else SAFE
            if kind == RESET:
                time.sleep(self.homing)
                self.start, self.time = start, 0
                self.position = 0 if math.isnan(start[1]) else start[1]
            elif kind == STEP and not self.wall_clock:
                self.position += period * speed
                self.time += period * self.pace
        self.tell()

    def tell(self):
        self.number += 1
        header = self.status, self.session, self.last, self.time, self.number
        if not self.mute:
            self.socket.sendto(struct.pack("<6d", *header, self.position), self.host)


class Lossy(Serving):
    """Passes datagrams on both ways, but loses, repeats and holds back that share of them."""

    def __init__(self, share, seed=0):
        self.front, self.back = bound(), bound()
        self.ports = [each.getsockname()[1] for each in (self.front, self.back)]
        self.share, self.random, self.peer, self.host = share, random.Random(seed), None, None
        self.held, self.mishaps = [], {"lost": 0, "repeated": 0, "late": 0}

    def turn(self):
        for near in select.select([self.front, self.back], [], [], 0.01)[0]:
            frame, sender = near.recvfrom(65536)
            self.host = sender if near is self.front else self.host
            post = (self.back, self.peer) if near is self.front else (self.front, self.host)
            weights = [self.share] * 3 + [1 - 3 * self.share]
            (fate,) = self.random.choices([*self.mishaps, None], weights)
            if fate:
                self.mishaps[fate] += 1
            self.held = [(wait - 1, *rest) for wait, *rest in self.held]
            waits = {None: [0], "lost": [], "repeated": [0, self.random.randrange(6)]}
            self.held += [
                (wait, frame, *post) for wait in waits.get(fate, [self.random.randint(2, 9)])
            ]
            for wait, frame, far, address in self.held:
                if not wait:
                    far.sendto(frame, address)
            self.held = [each for each in self.held if each[0]]
