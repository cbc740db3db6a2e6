"""Decodes the pictures that Minari stores as JPEG."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from simduct.core.errors import InputError
from simduct.core.values import Array
from simduct.spaces.nesting import Space


def decode_pictures(space: Space, contents: Iterable[bytes]) -> Array:
    """Decode JPEG pictures into one array, checking each one's size before unpacking it."""
    frames = []
    for content in contents:
        with Image.open(io.BytesIO(content), formats=["JPEG"]) as picture:
            if picture.size[::-1] != (space.shape or ())[:2]:
                raise InputError(f"A picture of {picture.size[::-1]} pixels does not fit {space}.")
            frames.append(np.asarray(picture))
    return np.stack(frames)
