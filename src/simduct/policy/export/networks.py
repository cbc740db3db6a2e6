"""Writes a `Policy` as ONNX nodes. Between nodes, a choice is a number that counts from 0."""

from collections.abc import Iterable, Sequence

import numpy as np
from gymnasium import spaces

from simduct.core.values import Array
from simduct.policy.export.nodes import Nodes
from simduct.policy.normaliser import LIMIT
from simduct.policy.policy import HEADS, Policy, layers_of
from simduct.spaces.coding import ActionDecoder

_OPERATORS = {"tanh": "Tanh", "relu": "Relu"}


def write_features(node: Nodes, policy: Policy, observation: str) -> str:
    """Write the normaliser and any attention. Return the input of the actor and the forecaster."""
    value, width = normalised(node, policy, observation), policy.attention
    if not width:
        return value
    own = {name.removeprefix("attention."): each for name, each in policy.weights.items()}
    rows = len(own["places"])
    window = node.reshape(value, (rows, own["embedding.weight"].shape[1]))
    embedded = node("MatMul", window, own["embedding.weight"].T)
    embedded = node("Tanh", node("Add", embedded, own["embedding.bias"] + own["places"]))
    newest = node("Gather", embedded, node.constant(rows - 1, np.int64), axis=1)
    queries = node("Gemm", newest, own["query.weight"].T, own["query.bias"])
    queries = node.reshape(node("Div", queries, width**0.5), (HEADS, width))
    scores = node("MatMul", queries, node("Transpose", embedded, perm=[0, 2, 1]))
    read = node("MatMul", node("Softmax", scores, axis=2), embedded)
    return node.join([newest, node.reshape(read, (HEADS * width,))])


def write_forecast(node: Nodes, policy: Policy, features: str) -> str:
    mean, deviation = policy.weights[f"moments.{policy.form.forecast}"]
    layers = layers_of(policy.weights, "forecaster")
    value = write_layers(node, layers, policy.form.activation, features)
    return node.affine(value, deviation, mean)


def write_policy(node: Nodes, policy: Policy, features: str) -> str:
    """Write the actor, and return its flat deterministic action."""
    layers, space = layers_of(policy.weights, "actor"), policy.action_space
    outputs = write_layers(node, layers, policy.form.activation, features)
    outputs = node("Tanh", outputs) if policy.form.squashed else outputs
    decoder = ActionDecoder(space)
    if isinstance(space, spaces.Box):
        action = node.affine(outputs, decoder.half.ravel(), decoder.middle.ravel())
        return clip_to_space(node, space, action)
    scores = node.split(outputs, decoder.choices)
    return node.join([node.cast(node("ArgMax", each, axis=1)) for each in scores])


def normalised(node: Nodes, policy: Policy, observation: str) -> str:
    centred = node("Sub", observation, policy.weights["normaliser.mean"])
    return node.clip(node("Div", centred, policy.weights["normaliser.deviation"]), -LIMIT, LIMIT)


def write_layers(
    node: Nodes, layers: Iterable[tuple[Array, Array]], activation: str, value: str
) -> str:
    for depth, (weight, bias) in enumerate(layers):
        value = node("Gemm", node(_OPERATORS[activation], value) if depth else value, weight, bias)
    return value


def clip_to_space(node: Nodes, space: spaces.Box, action: str) -> str:
    """Clip an action to the limits of its space, and round it to the space's type."""
    return node.rounded(node.clip(action, space.low.ravel(), space.high.ravel()), space.dtype)


def one_hot(node: Nodes, value: str, choices: Sequence[int]) -> str:
    elements = node.constant(np.repeat(np.arange(len(choices)), choices), np.int64)
    alternatives = np.concatenate([np.arange(count) for count in choices])
    return node.cast(node("Equal", node("Gather", value, elements, axis=1), alternatives))
