"""Reads the data files of code models, so that ngspice is never told a path of the user's."""

import os
import re
from pathlib import Path

from simduct.core.errors import suggest
from simduct.models.spice.reading.cards import MOST_BYTES, MOST_FILES, Card
from simduct.models.spice.reading.grammar import FILE_PARAMETERS


class DataFiles:
    """The data files that a netlist's models name.

    Attributes:
        contents: Each file's bytes, by the name under which ngspice is to find it.
    """

    def __init__(self, folder: Path) -> None:
        self.contents: dict[str, bytes] = {}
        self._folder = folder

    def read_model(self, card: Card) -> Card:
        """Read the file that a `.model` names, and return the card with a name for its copy."""
        _, model, kind = card.words[:3]
        parameter = FILE_PARAMETERS[kind]
        named = re.compile(rf'(?i)\b{parameter} ?= ?"([^"]+)"')
        if len(names := named.findall(card.written)) != 1:
            raise card.error(f'a {kind} model must name one data file, as {parameter}="data.txt".')
        if not re.fullmatch(r"[\w.]+", model):
            raise card.error("the name of this model may hold only letters, digits, _ and points.")
        copy = f"data{len(self.contents)}.txt"
        self.contents[copy] = self._read(card, names[0])
        rest = named.sub("", card.text.split(" ", 2)[2].removeprefix(kind)).strip()
        rest = rest[1:].removesuffix(")") if rest.startswith("(") else rest
        return card.rewritten(f'.model {model} {kind}({parameter}="{copy}" {rest.strip()})')

    def _read(self, card: Card, name: str) -> bytes:
        folder = Path(os.path.realpath(self._folder))
        # Checked before links are followed too, so that a network path is never contacted.
        file = Path(os.path.normpath(self._folder / name.replace("\\", "/")))
        inside = file.is_relative_to(os.path.normpath(self._folder))
        if not inside or not (file := Path(os.path.realpath(file))).is_relative_to(folder):
            raise card.error(
                f'"{name}" lies outside the netlist\'s folder. Copy it to {self._folder}.'
            )
        try:
            if not file.is_file():
                others = [each.name for each in file.parent.glob("*")]
                raise card.error(
                    f'there is no data file "{name}" in {self._folder}; letter case counts. '
                    f"{suggest(file.name, others)}"
                )
            size = file.stat().st_size + sum(map(len, self.contents.values()))
            if size > MOST_BYTES or len(self.contents) >= MOST_FILES:
                raise card.error(
                    f"the data pass the limit of {MOST_BYTES // 10**6} MB or {MOST_FILES} files."
                )
            return file.read_bytes()
        except OSError as error:
            raise card.error(f'"{name}" cannot be read: {error.strerror}.') from None
