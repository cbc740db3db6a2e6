"""Prints a canvas as coloured characters, each of which holds two pixels."""

import math
from collections.abc import Iterable

from rich.cells import cell_len

from simduct.draw.canvas import Canvas, parse_color
from simduct.draw.shapes import Text, place, printable

RESET = "\x1b[0m"

_BEFORE = {"left": 0.0, "center": 0.5, "right": 1.0}  # The share of a text left of its position.


def ink(color: Iterable[int], *, behind: bool = False) -> str:
    """Return the ANSI code that sets the color of text or, with `behind`, of its background."""
    return f"\x1b[{48 if behind else 38};2;{';'.join(map(str, color))}m"


def as_blocks(canvas: Canvas, labels: Iterable[Text]) -> str:
    """Return the canvas as rows of half-block characters, with the labels as ordinary text."""
    upper, lower = canvas.pixels[::2].tolist(), canvas.pixels[1::2].tolist()
    cells = [["▀"] * len(row) for row in upper]
    for label in labels:
        text, (x, y) = printable(label.text), canvas.to_pixel(place(label.position))
        if not (math.isfinite(x + y) and 0 <= (row := round(y) // 2) < len(cells)):
            continue
        column = round(x - _BEFORE[label.align] * cell_len(text))
        for character in text:
            width = cell_len(character)
            if width and 0 <= column <= len(cells[row]) - width:
                cells[row][column : column + width] = [character, ""][:width]
                upper[row][column] = parse_color(label.color).rgb
            column += width
    lines = (
        "".join(
            ink(top) + ink(low, behind=True) + cell for top, low, cell in zip(*row, strict=True)
        )
        for row in zip(upper, lower, cells, strict=True)
    )
    return "".join(f"{line}{RESET}\n" for line in lines)
