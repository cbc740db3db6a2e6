"""Starts a worker and passes it shared memory and a socket, as each operating system requires.

Neither the memory nor the socket has a name that could be left behind.
"""

import contextlib
import mmap
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

from simduct.io.forks import detached

if sys.platform == "win32":
    import msvcrt


def shared_file() -> IO[bytes]:
    """Return an empty file to map, which disappears once the last process has closed it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("simduct"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def mapped(file: IO[bytes], size: int) -> mmap.mmap:
    """Map the first `size` bytes of a file into memory, and lengthen the file if it is shorter."""
    if os.fstat(file.fileno()).st_size < size:
        file.truncate(size)
    return mmap.mmap(file.fileno(), size)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    if sys.platform == "win32":  # There it is TCP, which would hold a small message back.
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def start_python(
    arguments: Sequence[str], variables: Mapping[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """Start this Python interpreter again with these arguments, in a process group of its own."""
    program = sys.executable
    if sys.platform == "win32":
        # A virtual environment's python.exe only starts the real one, under another process ID.
        # `multiprocessing` goes round it by the same variable.
        if (real := getattr(sys, "_base_executable", program)) != program:
            program, variables = real, {**variables, "__PYVENV_LAUNCHER__": program}
    return subprocess.Popen([program, *arguments], env=variables, **detached(), **options)


def prepare_inheritance(
    stream: socket.socket, *files: IO[bytes]
) -> tuple[list[int], dict[str, Any]]:
    """Return the numbers for a child to pass to `inherit`, and the `Popen` options they need.

    Call `share_socket` once the child has started.
    """
    if sys.platform == "win32":
        handles = [msvcrt.get_osfhandle(file.fileno()) for file in files]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return handles, {"startupinfo": startup, "stdin": subprocess.PIPE}
    descriptors = [stream.fileno(), *(file.fileno() for file in files)]
    return descriptors, {"pass_fds": descriptors, "stdin": subprocess.DEVNULL}


def share_socket(stream: socket.socket, child: "subprocess.Popen[bytes]") -> None:
    """On Windows, send the socket to a child that has started. Elsewhere the child inherits it.

    Under some firewalls, Windows lets a socket be shared only with a process that exists.
    """
    if sys.platform == "win32":
        assert child.stdin
        with contextlib.suppress(OSError), child.stdin:  # The first request finds a dead child.
            child.stdin.write(stream.share(child.pid))


def inherit(numbers: Sequence[int]) -> tuple[socket.socket, list[IO[bytes]]]:
    """In the child, return the socket and the files that the parent passed on.

    Programs that the simulator starts do not inherit them.
    """
    if sys.platform == "win32":
        stream = socket.fromshare(sys.stdin.buffer.read())
        descriptors = [msvcrt.open_osfhandle(handle, 0) for handle in numbers]
    else:
        stream, descriptors = socket.socket(fileno=numbers[0]), numbers[1:]
    stream.setblocking(True)
    stream.set_inheritable(False)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return stream, [os.fdopen(descriptor, "r+b", buffering=0) for descriptor in descriptors]
