"""Where PyTorch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from simduct.core.errors import InputError


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then come out the same on any number of cores, and small networks lose nothing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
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
