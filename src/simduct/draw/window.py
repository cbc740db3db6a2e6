"""A window on the screen, and the keys that are pressed in it."""

import contextlib
import functools
import os
import sys

import pygame

from simduct.core.errors import InputError
from simduct.draw.canvas import surface_of
from simduct.draw.shapes import Pixels
from simduct.io.forks import Owner, leave_to_parent, notify_after_fork

CLOSE = "close"
_SCREENS = {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"}


@functools.cache
def _display_owner() -> Owner:
    """Return the process that owns SDL's one display connection: the first to open a window."""
    return Owner("The connection to the display")


class Window:
    """A window that opens with its first frame. `remedy` is the advice if there is no display.

    Attributes:
        held: The names of the keys that are down.
    """

    def __init__(self, remedy: str) -> None:
        _display_owner().require()
        self.held: set[str] = set()
        self._window: pygame.Window | None = None
        self._clock = pygame.time.Clock()
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Or SIGTERM would only be an event.
        if sys.platform != "linux" or _SCREENS & os.environ.keys():  # Or Wayland prints an error.
            with contextlib.suppress(pygame.error):
                pygame.display.init()
        # Without a display, SDL silently takes a driver that shows nothing.
        unseen = {"offscreen", "dummy"} - {os.environ.get("SDL_VIDEODRIVER")}
        if not pygame.display.get_init() or pygame.display.get_driver() in unseen:
            raise InputError(f"There is no display to open a window on. {remedy}")
        notify_after_fork(self)

    def after_fork(self) -> None:
        """Let go of the window in a forked child, where closing it would close the parent's."""
        leave_to_parent(self._window)
        self._window = None

    def show(self, pixels: Pixels, title: str, fps: float) -> None:
        """Show a frame, and wait until the next one is due."""
        _display_owner().require()
        frame = surface_of(pixels)
        if self._window is None:
            # SDL may replace the window to give it a surface, and the new one would lack the focus.
            self._window = pygame.Window(title, frame.size, hidden=True)
            self._window.get_surface()
            self._window.show()
        self._window.title = title
        self._window.get_surface().blit(frame)
        self._window.flip()
        self._clock.tick(fps)

    def presses(self) -> list[str]:
        """Return the keys pressed since the last call, with `CLOSE` for the close button."""
        pressed = []
        for event in pygame.event.get():
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                pressed.append(CLOSE)
            elif event.type == pygame.KEYDOWN:
                pressed.append(pygame.key.name(event.key))
                self.held.add(pressed[-1])
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
        return pressed

    def close(self) -> None:
        if self._window is not None and pygame.display.get_init():
            self._window.destroy()
        self._window = None
