"""The shapes of a `Scene`. Places and lengths are the world's, with y up; widths are in pixels."""

from simduct.draw.shapes import Arrow, Box, Circle, Grid, HeatMap, Image, Line, Polygon, Text, Trail

__all__ = ["Arrow", "Box", "Circle", "Grid", "HeatMap", "Image", "Line", "Polygon", "Text", "Trail"]


def __dir__() -> list[str]:
    return __all__
