"""A user's netlist, checked and reduced to what its transient needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from simduct.core.errors import InputError, log, suggest
from simduct.models.spice import ltspice
from simduct.models.spice.cards import DEEPEST, Card, Reader
from simduct.models.spice.values import number, with_clear_values

MOST_PARTS = 10**6

_KEPT = re.compile(r"\.(param|func|global|ic|nodeset|temp|if|elseif|else|endif)")
_UNUSED = re.compile(
    r"\.(op|ac|dc|noise|tf|pz|sens|disto|net|four|meas|measure|print|plot|probe|save|wave"
    r"|backanno|title|width)"
)
_OPTIONS = re.compile(
    r"(abs|chg|piv|rel|tr|vn)tol|[cgr]shunt|def(ad|as|l|w)|gmin|(gmin|src)steps|itl[124]|maxord"
    r"|method|noopiter|pivrel|scale|temp|tnom|xmu"
)
_UNSUPPORTED = {
    "n": "Verilog-A devices",
    **dict.fromkeys("opy", "lossy transmission lines, whose history grows without bound"),
}
_MODELLED = "adjmqsuwz"
_NEVER_TITLES = (".param", ".model", ".include", ".inc", ".lib", ".subckt", ".control")
_RUNS_PROGRAMS = ("d_process", "d_cosim")
_RANDOM = re.compile(r"\b(trnoise|trrandom|a?gauss|a?unif|rand|random|white|flat|mc) ?\(")
ASSIGNMENT = re.compile(r"(?<=[ ,])([^\W\d]\w*)=(?!=)(.+?)(?=[ ,]+[^\W\d]\w*=(?!=)|$)")


@dataclass
class _Scope:
    """The top level, or a subcircuit. `cards` leaves out the definitions."""

    parent: "_Scope | None" = None
    opening: Card | None = None
    cards: list[Card] = field(default_factory=list)
    models: dict[str, list[Card]] = field(default_factory=dict)
    subcircuits: dict[str, "_Scope"] = field(default_factory=dict)
    used_models: dict[str, list[Card]] = field(default_factory=dict)
    parts: int | None = None  # Counted once it is known to be used.

    def outwards(self) -> Iterator["_Scope"]:
        yield self
        if self.parent:
            yield from self.parent.outwards()


class Netlist:
    """Reads a file, or raises with the line that is at fault.

    Attributes:
        top: The cards of the top level.
        definitions: Those of the models and subcircuits that are used.
        step: The solver's longest step, if the transient states one.
        print_step: Its first number, on which the edges of a pulse depend by default.
        from_start: It skips the operating point, and starts from the initial conditions.
    """

    def __init__(self, file: Path, dialect: str | None) -> None:
        reader = Reader(file)
        self.dialect = dialect or ("ltspice" if reader.from_ltspice else "ngspice")
        self.step: float | None = None
        self.print_step: float | None = None
        self.from_start = False
        self._absent = reader.absent
        self._options: list[Card] = []
        self._analysis: Card | None = None
        _require_title(reader.title)
        root = self._nest(reader.cards)
        for command in reader.commands:
            self._heed(command)
        if not self._use(root, 0):
            raise InputError(f"{file} holds no circuit.")
        self.top = [*self._cleaned(root.cards), *self._options]
        self.definitions = list(self._definitions(root))
        self.parameters = {
            name: value
            for card in self.top
            if card.name == ".param"
            for name, value in ASSIGNMENT.findall(card.text)
        }
        if self._analysis:
            self._read_analysis(with_clear_values(self._analysis))

    @property
    def random(self) -> bool:
        return any(_RANDOM.search(card.text) for card in [*self.top, *self.definitions])

    def value(self, word: str) -> float | None:
        """A number, or a parameter that is set to one."""
        bare = word.strip("{}' ")
        return number(self.parameters.get(bare, bare).strip("{}' "))

    def _nest(self, cards: list[Card]) -> _Scope:
        scope = root = _Scope()
        for card in cards:
            if card.name in (".subckt", ".model") and len(card.words) < 3:
                raise card.error("this is incomplete.")
            if card.name == ".subckt":
                scope = scope.subcircuits.setdefault(card.words[1], _Scope(scope, card))
                if scope.opening is not card:  # As in ngspice, the first one counts.
                    scope = _Scope(scope.parent, card)
            elif card.name == ".ends":
                if not scope.parent:
                    raise card.error("no .subckt is open here.")
                scope = scope.parent
            elif card.name == ".model":
                family = re.sub(r"\.\d+$", "", card.words[1])  # Bins are numbered.
                scope.models.setdefault(family, []).append(card)
            elif card.name in (".option", ".options", ".opt"):
                self._add_options(card)
            elif card.name == ".tran":
                self._analysis = self._analysis or card
            elif card.name == ".step":
                log.warning("simduct: %s: .step is ignored. Randomise a parameter.", card.place)
            elif not _UNUSED.fullmatch(card.name):
                scope.cards.append(card)
        if scope.opening:
            raise scope.opening.error("this has no .ends.")
        return root

    def _heed(self, command: Card) -> None:
        if command.name == "tran":
            self._analysis = self._analysis or command.rewritten(f".{command.text}")
        elif command.name in ("option", "options"):
            self._add_options(command)
        elif command.name.startswith("alter"):
            log.warning(
                "simduct: %s: %s is ignored, as no command runs.", command.place, command.name
            )

    def _add_options(self, card: Card) -> None:
        """Only the solver's: ngspice would make any other a variable of its command language."""
        for word in card.words[1:]:
            name, _, value = word.partition("=")
            if _OPTIONS.fullmatch(name):
                if not re.fullmatch(r"[\w.+-]*", value):
                    raise card.error(f"the option {name} must be a plain number or word.")
                self._options.append(with_clear_values(card.rewritten(f".options {word}")))

    def _read_analysis(self, card: Card) -> None:
        self.from_start = bool({"uic", "startup"} & set(card.words))
        times = [self.value(word) for word in card.words[1:] if not word.isalpha()]
        if len(times) > 1:
            self.print_step = times[0] or None
            self.step = (times[3] if len(times) > 3 else None) or self.print_step

    def _use(self, scope: _Scope, depth: int) -> int:
        """Check a scope and mark what it needs. Returns its parts, its subcircuits' included."""
        if scope.parts is not None:
            return scope.parts
        parts = 0
        for card in scope.cards:
            letter = card.name[0]
            if _KEPT.fullmatch(card.name):
                continue
            if not letter.isascii() or not letter.isalpha():
                raise card.error("this is no part, and no statement that simduct supports.")
            if letter in _UNSUPPORTED:
                raise card.error(f"simduct does not support {_UNSUPPORTED[letter]}.")
            if len(card.words) < 3 + (letter in "rcl"):
                raise card.error("this part lacks a node or its value.")
            if letter == "x" and depth > DEEPEST:
                raise card.error(f"subcircuits are more than {DEEPEST} deep. Does one hold itself?")
            self._use_model(scope, card)
            parts += self._use(self._subcircuit(scope, card), depth + 1) if letter == "x" else 1
            if parts > MOST_PARTS:
                raise card.error(f"the circuit passes the limit of {MOST_PARTS:,} parts.")
        scope.parts = parts
        return parts

    def _use_model(self, scope: _Scope, card: Card) -> None:
        names = [word for word in card.words[1:] if "=" not in word]
        for name in reversed(names if card.name[0] == "a" else names[2:]):
            if owner := next((each for each in scope.outwards() if name in each.models), None):
                if owner.models[name][0].words[2] in _RUNS_PROGRAMS:
                    raise owner.models[name][0].error("this model would run a program.")
                owner.used_models[name] = owner.models[name]
                return
        if card.name[0] == "a":
            raise card.error(
                "this device has no .model. LTspice's special functions are unsupported."
            )
        if card.name[0] in _MODELLED:
            name = next(
                (n for n in reversed(names) if n not in ("on", "off") and number(n) is None), ""
            )
            known = [name for each in scope.outwards() for name in each.models]
            raise card.error(self._missing("model", name, known))

    def _subcircuit(self, scope: _Scope, card: Card) -> _Scope:
        *_, name = (word for word in card.words if "=" not in word and word != "params:")
        for each in scope.outwards():
            if name in each.subcircuits:
                return each.subcircuits[name]
        known = [name for each in scope.outwards() for name in each.subcircuits]
        raise card.error(self._missing("subcircuit", name, known))

    def _missing(self, kind: str, name: str, known: list[str]) -> str:
        remedy = f"{suggest(name, known)} " * bool(known) + "Define it, or include its library."
        if self._absent:
            places = "; ".join(card.place for card in self._absent)
            remedy = f"Copy LTspice's library beside the netlist: it was not found ({places})."
        return f'there is no {kind} "{name}". {remedy}'

    def _definitions(self, scope: _Scope) -> Iterator[Card]:
        for cards in scope.used_models.values():
            yield from self._cleaned(cards)
        for inner in scope.subcircuits.values():
            if inner.opening and inner.parts is not None:
                yield with_clear_values(inner.opening)
                yield from self._cleaned(inner.cards)
                yield from self._definitions(inner)
                yield inner.opening.rewritten(".ends")

    def _cleaned(self, cards: list[Card]) -> Iterator[Card]:
        coupled = {word for card in cards if card.name[0] == "k" for word in card.words}
        for card in cards:
            ltspice.require_same_meaning(card, from_ltspice=self.dialect == "ltspice")
            clear = with_clear_values(ltspice.without_catalogue_data(card))
            lossy = self.dialect == "ltspice" and card.name not in coupled
            yield from ltspice.with_parasitics(clear, lossy=lossy)


def _require_title(title: Card | None) -> None:
    """SPICE takes the first line for a title, and would silently drop a part there."""
    if not title:
        return
    value = title.words[4 if title.words[3:4] == ["dc"] else 3 :][:1]
    shaped = value and (number(value[0]) is not None or value[0] in ("pulse", "sin", "sine", "pwl"))
    part = re.fullmatch(r"[rclvi](\w*\d|in|dd|cc)", title.name) and shaped
    if part or title.name in _NEVER_TITLES:
        raise title.error(
            "the first line is always a title, and would be lost. Add a line above it."
        )
