"""Where PyTorch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from simduct.core.errors import InputError


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then come out the same on any number of cores, and small networks lose nothing.

    NumPy's matrix products are held too: their threads wait milliseconds for a core that is busy.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # It depends on the device.
        reason = str(error).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f'The device "{name}" cannot be used: {reason}. Try --device cpu.'
        ) from None
    return device
