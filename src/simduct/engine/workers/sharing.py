"""Memory and sockets that a worker inherits. None has a name, so none can be left behind."""

import mmap
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any

if sys.platform == "win32":
    import msvcrt


def shared_file() -> IO[bytes]:
    """An empty file to map, which is gone once the last process has closed it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("simduct"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def mapped(file: IO[bytes], size: int) -> mmap.mmap:
    """The file's first bytes, as memory. The first process to ask makes it that long."""
    if os.fstat(file.fileno()).st_size < size:
        file.truncate(size)
    return mmap.mmap(file.fileno(), size)


def detached() -> dict[str, Any]:
    """The options of `Popen` for a child that leads its own group, which Ctrl-C does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


def bequeath(stream: socket.socket, *files: IO[bytes]) -> tuple[list[int], dict[str, Any]]:
    """The numbers for `inherit`, and the options of `Popen` that make them valid in the child."""
    if sys.platform == "win32":
        handles = [stream.fileno(), *(msvcrt.get_osfhandle(file.fileno()) for file in files)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return handles, {"startupinfo": startup}
    descriptors = [stream.fileno(), *(file.fileno() for file in files)]
    return descriptors, {"pass_fds": descriptors}


def inherit(numbers: Sequence[int]) -> tuple[socket.socket, list[IO[bytes]]]:
    """What was bequeathed. It is not passed on to programs that the simulator starts."""
    stream, descriptors = socket.socket(fileno=numbers[0]), numbers[1:]
    if sys.platform == "win32":
        descriptors = [msvcrt.open_osfhandle(handle, 0) for handle in descriptors]
    stream.setblocking(True)
    stream.set_inheritable(False)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return stream, [os.fdopen(descriptor, "r+b", buffering=0) for descriptor in descriptors]
