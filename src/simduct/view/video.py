"""Writes frames as they come, so that a video of any length needs the memory of only a few."""

import errno
import functools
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
from simduct.draw.shapes import Pixels
from simduct.io.files import replacing, require_suffix
from simduct.io.ownership import FILM_ENCODER

_QUICKEST_GIF = 2  # Hundredths of a second. Browsers slow down anything quicker.
_LAST_FRAME = 1000  # Milliseconds, so that the end is seen before the film starts again.
_TRANSPARENT = 255  # The index of a pixel that stays as it was.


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
    changed = np.ones(frame.shape[:2], np.bool_)
    if last is not None:
        changed = functools.reduce(np.logical_or, np.moveaxis(last != frame, 2, 0))
        changed[0, 0] |= not changed.any()
    rows, columns = (np.flatnonzero(changed.any(axis=axis)) for axis in (1, 0))
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    colors = Image.fromarray(frame[box][changed[box]][None]).quantize(_TRANSPARENT)
    indices = np.full(changed[box].shape, _TRANSPARENT, np.uint8)
    indices[changed[box]] = np.asarray(colors)[0]
    (image := Image.fromarray(indices)).putpalette(bytes(colors.getpalette() or ()).ljust(768))
    return image, (int(columns[0]), int(rows[0]))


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
