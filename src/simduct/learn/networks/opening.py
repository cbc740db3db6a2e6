"""Chooses the back end for a set of weights."""

from collections.abc import Mapping

from simduct.core.errors import require_extra
from simduct.learn.networks.compiled import CompiledNetwork
from simduct.learn.networks.network import Network, Parameter
from simduct.policy.policy import Form


def open_networks(parameters: Mapping[str, Parameter], form: Form, device: str) -> list[Network]:
    """Return a network for each head, or one for all if they share attention.

    Plain layers on the device "cpu" are compiled, and everything else runs on PyTorch.
    """
    heads = [name.removesuffix(".0.bias") for name in parameters if name.endswith(".0.bias")]
    shared = "attention.places" in parameters
    if device == "cpu" and not shared:
        return [CompiledNetwork(head, parameters, form) for head in heads]
    require_extra("torch", "torch", "Attention" if shared else f'The device "{device}"')
    from simduct.learn.networks.pytorch import TorchNetwork
    from simduct.policy.devices import usable_device

    groups = [heads] if shared else [[head] for head in heads]
    return [TorchNetwork(group, parameters, form, usable_device(device)) for group in groups]
