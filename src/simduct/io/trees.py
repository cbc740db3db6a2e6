"""The walk that turns a tree of typed values into JSON's lists and dicts, and back.

Each stored format supplies only how one node is written or read, as a function that does not
recurse. `json` and `msgpack` take such functions too, as their `default` and `object_hook`.
"""

from collections.abc import Callable
from typing import Any


def encode_tree(value: Any, encode_node: Callable[[Any], Any]) -> Any:
    """Apply `encode_node` to `value`, and then within each list or dict that it returns."""
    node = encode_node(value)
    if type(node) is list:
        return [encode_tree(each, encode_node) for each in node]
    if type(node) is dict:
        return {key: encode_tree(each, encode_node) for key, each in node.items()}
    return node


def decode_tree(node: Any, decode_node: Callable[[dict[str, Any]], Any]) -> Any:
    """Replace each dict in parsed JSON by what `decode_node` makes of it, innermost first."""
    if isinstance(node, list):
        return [decode_tree(each, decode_node) for each in node]
    if isinstance(node, dict):
        return decode_node({key: decode_tree(each, decode_node) for key, each in node.items()})
    return node
