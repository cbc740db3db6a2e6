"""The shapes of a `Scene`. Places and lengths are the world's, with y up; widths are in pixels.

The shapes are this package's public face, and the rest turns them into pixels or text. Start with
`stage`, which describes what to draw without loading pygame. `renderer` makes a `Picture` of it for
Gymnasium's render modes: a `scenery` if the task has a scene, and a `scope` if not. Both draw on a
`canvas`. The player in `simduct.view` is built from the same modules.
"""

from simduct.draw.shapes import Arrow, Box, Circle, Grid, HeatMap, Image, Line, Polygon, Text, Trail

__all__ = ["Arrow", "Box", "Circle", "Grid", "HeatMap", "Image", "Line", "Polygon", "Text", "Trail"]


def __dir__() -> list[str]:
    return __all__
