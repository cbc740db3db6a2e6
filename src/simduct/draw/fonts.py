"""Finds a font that has a text's characters. pygame would draw empty boxes, and say nothing."""

import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

import pygame
import pygame.freetype

from simduct.core.errors import InputError
from simduct.draw.shapes import printable

_LONGEST = 500  # Characters.
_CHINESE = ("notosanscjksc", "microsoftyahei", "pingfangsc", "wenquanyimicrohei")


@functools.lru_cache(512)
def lettering(text: str, size: int, color: tuple[int, ...]) -> pygame.Surface:
    """Render a line of text in a font that has all of its characters."""
    text = printable(text[:_LONGEST])
    file = _font_with(frozenset(each for each in text if not each.isascii()))
    try:
        return _opened(file, size).render(text, True, color)
    except pygame.error:  # pygame.quit(), which Gymnasium's close() calls, invalidates fonts.
        _opened.cache_clear()
        return _opened(file, size).render(text, True, color)


@functools.lru_cache(32)
def _opened(file: str, size: int) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(file, size)


@functools.lru_cache(256)
def _font_with(characters: frozenset[str]) -> str:
    pygame.freetype.init()
    text = "".join(sorted(characters))
    for file in _files():
        try:
            if all(pygame.freetype.Font(file, 12).get_metrics(f"{text}a0")):
                return file
        except (OSError, pygame.error):
            if file == os.environ.get("SIMDUCT_FONT"):
                raise InputError(f"SIMDUCT_FONT is {file}, which is no font file.") from None
    raise InputError(
        f'No installed font can draw "{text[:20]}". For Chinese, Japanese or Korean install Noto '
        "Sans CJK, as with `apt install fontconfig fonts-noto-cjk`; or set SIMDUCT_FONT to a font."
    )


def _files() -> Iterator[str]:
    """Yield the font files to try: the user's, Matplotlib's DejaVu Sans, and the system's."""
    if chosen := os.environ.get("SIMDUCT_FONT"):
        yield chosen
    if (spec := importlib.util.find_spec("matplotlib")) and spec.origin:
        yield str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    names = sorted(pygame.font.get_fonts(), key=lambda name: (name not in _CHINESE, name))
    yield from filter(None, map(pygame.font.match_font, names))
