"""References to single elements of a program's values, of which arrays are made.

A reference is one integer, which holds an operation's position and an index in its result. Writing
to an array, or rearranging it, thus only moves integers, and adds no operation to the program.
"""

import numpy as np

from simduct.core.values import Array
from simduct.program.builder import Builder, Value

_INDEX_BITS = 32
_INDEX_MASK = 2**_INDEX_BITS - 1


def references_to(value: Value) -> Array:
    """Return a reference to each element of a value, in its shape."""
    first = value.position << _INDEX_BITS
    return np.arange(first, first + value.size, dtype=np.int64).reshape(value.shape)


def gather(code: Builder, references: Array) -> Value:
    """Return the elements that are referred to as one value, in the shape of `references`."""
    if references.size == 1:
        reference = references.item()
        whole = _whole(code, reference >> _INDEX_BITS)
        if whole.size == 1:
            return Value(code, whole.position, references.shape)
        return code.take(whole, np.full(references.shape, reference & _INDEX_MASK))
    if not references.size:
        raise ValueError("an array has no elements")
    flat = references.ravel()
    positions = flat >> _INDEX_BITS
    changes = np.count_nonzero(np.diff(positions))
    if not changes or changes < 2 * len(np.unique(positions)):
        return _joined(code, flat).reshape(*references.shape)
    distinct, order = np.unique(flat, return_inverse=True)
    return code.take(_joined(code, distinct), order.reshape(references.shape))


def are_constant(code: Builder, references: Array) -> bool:
    positions = references.ravel() >> _INDEX_BITS
    firsts = positions[np.diff(positions, prepend=-1) != 0].tolist()
    return all(code.operations[each].operator == "constant" for each in firsts)


def whole_value(code: Builder, references: Array) -> Value | None:
    """Return the value whose elements are exactly those referred to, if there is one."""
    if not references.size:
        return None
    whole = _whole(code, references.item(0) >> _INDEX_BITS)
    is_whole = whole.size == references.size and (references.ravel() == references_to(whole)).all()
    return whole if is_whole else None


def _whole(code: Builder, position: int) -> Value:
    return Value(code, position, (code.operations[position].size,))


def _joined(code: Builder, flat: Array) -> Value:
    runs = np.split(flat, np.flatnonzero(np.diff(flat >> _INDEX_BITS)) + 1)
    parts = [code.take(_whole(code, run.item(0) >> _INDEX_BITS), run & _INDEX_MASK) for run in runs]
    return code.join(parts)
