"""Writes frames as they come, so that a video of any length needs the memory of only a few."""

import errno
import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import GifImagePlugin, Image

from simduct.core.errors import InputError, MissingExtraError
from simduct.core.values import Array
from simduct.draw.shapes import Pixels
from simduct.io.files import replacing, require_suffix
from simduct.io.ownership import FILM_ENCODER

_QUICKEST_GIF = 2  # Hundredths of a second. Browsers slow down anything quicker.
_LAST_FRAME = 1000  # Milliseconds, so that the end is seen before the film starts again.
_TRANSPARENT = 255  # The index of a pixel that stays as it was.
_EXACT_COLORS = 64  # The commonest of a frame, which backgrounds are among.
_MOST_DROPPED_BITS = 4  # Of each channel of the other colors.


def require_writable(file: Path) -> None:
    """Raise unless `file` is a GIF, or an MP4 and ffmpeg is installed."""
    require_suffix(file, "a film", (".gif", ".mp4"))
    if file.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise MissingExtraError(
            "MP4 needs the program ffmpeg. On Debian or Ubuntu: apt install ffmpeg. On macOS: "
            "brew install ffmpeg. On Windows: winget install Gyan.FFmpeg. Or use .gif."
        )


def write_video(file: Path, frames: Iterable[Pixels], fps: float) -> int:
    """Write a GIF or MP4 atomically, and return its number of frames."""
    with replacing(file.absolute()) as draft:
        if file.suffix.lower() == ".mp4":
            return _write_mp4(draft, frames, fps)
        with draft.open("xb") as stream:
            return write_gif(stream, frames, fps)


def write_gif(stream: IO[bytes], frames: Iterable[Pixels], fps: float) -> int:
    """Write a GIF frame by frame, and return their number. Pillow's `save` would hold them all."""
    usual, count, last = 10 * max(round(100 / fps), _QUICKEST_GIF), 0, None
    for frame, following in itertools.pairwise(itertools.chain(_same_size(frames), [None])):
        assert frame is not None
        image, corner = _patch(last, frame)
        duration = max(usual, _LAST_FRAME) if following is None else usual
        if last is None:
            stream.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
        options = {"duration": duration, "include_color_table": True, "transparency": _TRANSPARENT}
        stream.writelines(GifImagePlugin.getdata(image, corner, disposal=1, **options))
        last, count = frame, count + 1
    stream.write(b";")
    return count


def _patch(last: Pixels | None, frame: Pixels) -> tuple[Image.Image, tuple[int, int]]:
    """Return an image of the pixels that changed, with its own palette, and its position."""
    if last is None:
        changed = np.arange(frame.size // 3)
    else:
        channels = np.flatnonzero(last != frame) // 3
        changed = channels[np.diff(channels, prepend=-1) > 0] if len(channels) else np.array([0])
    rows, columns = np.divmod(changed, frame.shape[1])
    top, left = int(rows[0]), int(columns.min())
    indices = np.full((rows[-1] + 1 - top, columns.max() + 1 - left), _TRANSPARENT, np.uint8)
    palette, indices[rows - top, columns - left] = _quantized(frame.reshape(-1, 3).take(changed, 0))
    (image := Image.fromarray(indices)).putpalette(palette.ljust(768))
    return image, (left, top)


def _quantized(pixels: Array) -> tuple[bytes, Array]:
    """Return a palette for a list of pixels, which leaves one index free, and each one's index.

    A drawing has few colors, which fit once similar ones are merged. That is ten times as fast as
    the median cut, which is left for photographs.
    """
    red, green, blue = pixels.T.astype(np.int32)
    colors, of_pixel, counts = np.unique(
        red << 16 | green << 8 | blue, return_inverse=True, return_counts=True
    )
    common = np.argsort(counts, kind="stable")[-_EXACT_COLORS:]
    for bits in range(_MOST_DROPPED_BITS + 1):
        keys = colors & ~(0x010101 * (2**bits - 1))
        keys[common] = ~colors[common]  # These are negative, and so merge with nothing.
        groups, of_color = np.unique(keys, return_inverse=True)
        if len(groups) <= _TRANSPARENT:
            sums = [np.bincount(of_color, counts * (colors >> k & 255)) for k in (16, 8, 0)]
            means = np.transpose(sums / np.bincount(of_color, counts))
            return means.round().astype(np.uint8).tobytes(), of_color[of_pixel]
    image = Image.fromarray(pixels[None]).quantize(_TRANSPARENT)
    return bytes(image.getpalette() or ()), np.asarray(image)[0]


def _write_mp4(file: Path, frames: Iterable[Pixels], fps: float) -> int:
    frames = _same_size(frames)
    height, width = (first := next(frames)).shape[:2]
    given = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:g} -i -"
    # Players want an even size, and this pixel format.
    made = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -pix_fmt yuv420p -movflags +faststart"
    marked = "-metadata:s:v", f"encoder={FILM_ENCODER}", "-f", "mp4", f"file:{file}"
    command = ["ffmpeg", "-loglevel", "error", *given.split(), *made.split(), *marked]
    count = 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stderr=log)
        try:
            for frame in itertools.chain([first], frames):
                assert process.stdin
                try:
                    process.stdin.write(frame.tobytes())
                except OSError:  # It has ended, and its log says why. Windows gives EINVAL.
                    break
                count += 1
        finally:
            process.communicate()
        log.seek(0)
        errors = log.read().decode(errors="replace")
    # ffmpeg ends with status 0 if the disk fills only as it writes its index.
    if (reason := os.strerror(errno.ENOSPC)) in errors:
        raise OSError(errno.ENOSPC, reason)
    if process.returncode or "Error writing trailer" in errors:
        raise InputError(f"ffmpeg failed: {errors[-500:] or f'status {process.returncode}'}")
    return count


def _same_size(frames: Iterable[Pixels]) -> Iterator[Pixels]:
    shape = None
    for frame in frames:
        if frame.shape != (shape := shape or frame.shape):
            raise InputError(f"A frame has the shape {frame.shape}, but the first had {shape}.")
        yield frame
