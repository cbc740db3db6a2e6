"""Shortens the end of a command, in which Python takes all of Numba's objects apart one by one."""

import gc
import io
from contextlib import suppress

from simduct.workers.parent_context import user_modules

_OWN_MODULES = ("simduct", "simduct_command", "__main__")
_HARMLESS = ("builtins", "numba", "llvmlite")  # Their finalisers only release memory.


def skip_last_collection() -> None:
    """Hide all objects from the garbage collector, unless one of them may have work to finish.

    Call this last at exit. It does nothing if a user's file was loaded, or if an object has a
    finaliser that could matter, such as a file that is still open for writing.
    """
    if any(name.partition(".")[0] not in _OWN_MODULES for name in user_modules()):
        return
    objects = gc.get_objects()
    finalised = {
        kind
        for kind in set(map(type, objects))
        if hasattr(kind, "__del__") and kind.__module__.partition(".")[0] not in _HARMLESS
    }
    if all(_is_idle_stream(each) for each in objects if type(each) in finalised):
        gc.freeze()


def _is_idle_stream(thing: object) -> bool:
    """Return whether it is a stream that needs no flushing, or one that Python flushes anyway."""
    with suppress(OSError, ValueError):
        if isinstance(thing, io.IOBase):
            return thing.closed or not thing.writable() or thing.fileno() <= 2
    return False
