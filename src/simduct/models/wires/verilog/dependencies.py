"""Finds the files that a design reads, apart from the sources that the user has listed."""

import codecs
import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from simduct.core.identity import Identity

_STRING_PARAMETER = re.compile(r'(?m)^(P_\w+) \.param/str "[^"]*" \d+ \d+ \d+, ("[^"]*")')
_FILE_CALL = re.compile(
    r'"\$(readmem[bh]|writemem[bh]|dumpfile|fopen)"(?: \d+)?, (?:"([^"]*)"|[^\s,]+)(, "rb?")?'
)
_FILE_NAME = re.compile(r'"([^"\n]+\.\w+)"')
_FORMAT = re.compile(r"%\d*[a-zA-Z]")


@dataclass(frozen=True)
class Dependencies:
    """The files that a design includes or reads, which are kept for its fingerprint.

    Fingerprints of a lower revision left these files out. The revision is stated here and not in
    the model, so that it rises only for a design that has such files.
    """

    files: tuple[Path, ...]

    __identity__ = Identity(revision=2)


def data_files(compiled: str, source: str, folder: Path) -> list[Path]:
    """Return the files that a design reads and does not write when it runs in `folder`.

    `compiled` is Icarus's program, and `source` the preprocessed text. If the design reads a file
    whose name is in a variable, every file name in `source` counts, with `%d` and the like as
    wildcards.
    """
    parameters = dict(_STRING_PARAMETER.findall(compiled))
    compiled = re.sub(r"\bP_\w+", lambda label: parameters.get(label[0], label[0]), compiled)
    read: set[str] = set()
    written: set[str] = set()
    for task, escaped, reading_mode in _FILE_CALL.findall(compiled):
        # Icarus writes unusual bytes in octal, and pads a wide parameter with zeros.
        raw = codecs.decode(escaped, "unicode_escape").encode("latin-1")
        name = os.fsdecode(raw.replace(b"\0", b""))
        if task.startswith("readmem") or reading_mode:
            read.update([name] if name else _FILE_NAME.findall(source))
        else:
            written.add(name)
    patterns = [_FORMAT.sub("*", glob.escape(name)) for name in read]
    found = {name for pattern in patterns for name in glob.glob(pattern, root_dir=folder)}  # noqa: PTH207
    return [folder / name for name in sorted(found - written)]
