"""Plays a feed of snapshots, in a window that takes keys or into frames for a video."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from simduct.draw.shapes import Pixels
from simduct.draw.window import CLOSE, Window
from simduct.view.keyboard import Driver
from simduct.view.screen import Screen
from simduct.view.snapshots import Feed

_HINT = "Space pause   N step   R reset   T trails   + − speed   arrows drive   Q quit"  # noqa: RUF001
_IDLE_FPS = 30
_SPEEDS = {"+": 2, "=": 2, "[+]": 2, "-": 0.5, "[-]": 0.5}


def limited(feed: Feed, episodes: int | None, steps: int | None) -> Feed:
    """Cut a feed once each instance has finished `episodes` episodes, or after `steps` steps."""
    finished = np.zeros(1)
    for snapshots in itertools.islice(feed, None if steps is None else steps + 1):
        yield snapshots
        finished = finished + [bool(snapshot.ending) for snapshot in snapshots]
        if episodes and finished.min() >= episodes:
            return


def frames_of(screen: Screen, feed: Feed, every: int) -> Iterator[Pixels]:
    """Yield a frame for every `every`-th step, and for the last."""
    tick = 0
    for tick, snapshots in enumerate(feed):
        screen.add(snapshots)
        if tick % every == 0:
            yield screen.pixels()
    if tick % every:
        yield screen.pixels()


def show(
    screen: Screen, take: Callable[[int], Feed], fps: float, every: int, driver: Driver | None
) -> int:
    """Play in a window until the user quits, and return the number of steps that were shown.

    `take(n)` returns the feed to play after the user has pressed reset `n` times.

    With a driver, the window closes when the feed ends. A recording stays on its last frame.
    """
    remedy = "Add --out FILE.gif or FILE.mp4."
    with closing(Window(remedy)) as window:
        takes, steps, paused = itertools.count(), 0, False
        screen.add(next(feed := take(next(takes))))
        frame = screen.pixels(_HINT)
        while True:
            presses = window.presses()
            if {CLOSE, "q", "escape"} & set(presses):
                return steps
            for key in presses:
                paused = (paused != (key == "space")) or key == "n"
                fps = min(max(fps * _SPEEDS.get(key, 1), 0.25), 1000)
                if key == "t":
                    screen.toggle_trails()
                elif key == "r":
                    screen.add(next(feed := take(next(takes))))
            waiting = False
            if driver:
                driver.keys = {*presses, *window.held}
                waiting = driver.waits and not driver.driven
            due = presses.count("n") if paused else 0 if waiting else every
            taken = list(itertools.islice(feed, due))
            for snapshots in taken:
                screen.add(snapshots)
            steps += len(taken)
            if len(taken) < due:
                if driver:
                    return steps
                paused = True
            frame = screen.pixels(_HINT) if taken or presses else frame
            title = f"simduct   {screen.status}" + "   paused" * paused
            window.show(frame, title, fps if taken and not paused else _IDLE_FPS)
