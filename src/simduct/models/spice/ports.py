"""Binds a model's inputs, outputs and parameters to the parts of a netlist."""

import math
import numbers
import re
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass

from simduct.core.errors import InputError, suggest
from simduct.core.identity import Identity
from simduct.models.spice.reading import ltspice, sources
from simduct.models.spice.reading.cards import GROUND, Card, normalised
from simduct.models.spice.reading.netlist import Netlist, with_parameters

_PROBE = re.compile(r"(?:(mean|peak)\()?(-?)([vi])\(([^(),]+)(?:,([^(),]+))?\)(?(1)\))")
_UNITS = {"r": "ohm", "c": "F", "l": "H", "v": "V", "i": "A"}


@dataclass(frozen=True)
class Pwm:
    """Drives a source with pulses whose edges are exact. The input is the duty, from 0 to 1.

    Args:
        source: The name of a voltage or current source in the netlist.
        frequency: In Hz. The task's period must be a whole number of cycles.
        low: The source's value in the second part of each cycle.
        high: Its value in the first.
    """

    source: str
    _: KW_ONLY
    frequency: float
    low: float = 0.0
    high: float = 1.0

    __identity__ = Identity(revision=2)

    def __post_init__(self) -> None:
        parts: list[object] = [self.frequency, self.low, self.high]
        finite = all(isinstance(each, numbers.Real) and math.isfinite(each) for each in parts)
        if not finite or self.frequency <= 0:
            raise InputError(f"A Pwm needs numbers, and a positive frequency in Hz: {self}.")


@dataclass(frozen=True)
class Probe:
    """An output of the circuit: the vector `plus` minus the vector `minus`, where None is zero.

    Attributes:
        over: How it is reduced over a period: "last", "mean" or "peak".
        state: The node or the inductor through which it can be given a start, if any.
    """

    plus: str | None
    minus: str | None
    over: str
    unit: str
    state: str | None


class Ports:
    """A netlist whose top level is changed to let signals in and out.

    A name may stand in several branches of an `.if`, and is then changed in each.

    Attributes:
        driven: The sources that are inputs.
    """

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._top = list(netlist.top)
        self.driven: set[str] = set()

    def drive(self, what: str, source: str) -> str:
        """Make a source an input, and return its name in the netlist."""
        name = self._part(what, source, "vi", "voltage or current source")
        if name in self.driven:
            raise InputError(f'{what} drives "{source}", as another input does.')
        self.driven.add(name)
        self._top = [sources.external(card) if card.name == name else card for card in self._top]
        return name

    def parameter(self, what: str, name: str) -> str:
        """Return a parameter's name in the netlist."""
        known = self._netlist.parameters
        if (key := normalised(name)) not in known:
            raise InputError(f'{what}: the netlist has no .param "{name}". {suggest(name, known)}')
        return key

    def natural_units(self, parameter: str) -> list[str]:
        """Return the SI units in one of which the netlist evidently gives a parameter, if any.

        It does so if the parameter is a part's whole value, or if its number has a prefix.
        """
        units = [
            _UNITS[card.name[0]]
            for card in self._netlist.top
            if card.name[0] in _UNITS and parameter in (w.strip("{}' ") for w in card.words[3:5])
        ]
        prefixed = re.fullmatch(r"[-+\d.]+[tgkmunpf][a-z]*", self._netlist.parameters[parameter])
        return [*_UNITS.values(), "s", "Hz", "W", "m"] if prefixed else units

    def probe(self, what: str, text: str) -> Probe:
        """Return the probe for an output such as "mean(v(out))", adding an ammeter if needed."""
        match = _PROBE.fullmatch(normalised(text).replace(" ", ""))
        if not match or (match[3] == "i" and match[5]):
            raise InputError(
                f'{what} is "{text}". Write "v(node)", "v(a, b)" or "i(part)", or one of them '
                'as in "mean(v(out))" or "peak(i(L1))".'
            )
        over, sign, kind, first, second = match.groups()
        if kind == "v":
            plus, minus = self._node(what, first), self._node(what, second or "0")
            state = None if minus else plus
        else:
            plus, minus = self._branch(what, first), None
            state = first if plus.startswith("l") else None
        if sign:
            plus, minus, state = minus, plus, None
        return Probe(plus, minus, over or "last", "V" if kind == "v" else "A", state)

    def require_one_circuit(self, parameters: Collection[str]) -> None:
        """Raise if the netlist sweeps or alters a value in a way that an episode cannot follow."""
        netlist = self._netlist
        for card in netlist.sweeps:
            swept = re.search(r" param (\w+)", card.text)
            if not swept or swept[1] not in parameters:
                raise card.error(
                    ".step stands for several circuits, and simduct runs one. Remove it, or give "
                    "the .param that it steps to Spice in parameters=."
                )
        for change in netlist.alterations:
            if change.name in self.driven and not change.of_model:
                if change.parameter not in ("", "dc"):
                    raise change.card.error("an input drives this source. Remove the command.")
                continue
            path = {change.name, *re.split(r"[.:]", change.name)}
            texts = [c.text for c in netlist.cards if c.words[c.name == ".model"] in path]
            if hidden := netlist.names_behind(map(_expressions, texts)).intersection(parameters):
                raise change.card.error(
                    f'this could hide the parameter "{min(hidden)}". Remove the command.'
                )
        for card in self.deck():
            if card.name[0] in "vi":
                sources.require_own_frequency(card)
            if netlist.dialect == "ltspice" and sources.has_zero_edge(card):
                raise card.error(
                    "an edge of 0 s becomes a slope whose length LTspice and ngspice choose "
                    "differently. State the pulse's rise and fall times, as in 1n."
                )

    def top(self, parameters: Mapping[str, float]) -> list[Card]:
        """Return the top level with these parameters, and without its transient."""
        top = [card for card in with_parameters(self._top, parameters) if card.name != ".tran"]
        if any(card.name == ".tran" and "startup" in card.words for card in self._top):
            return ltspice.with_startup_ramp(top, self.driven)
        return top

    def deck(self) -> list[Card]:
        """Return the whole circuit, with the netlist's own values for its parameters."""
        return [*self.top({}), *self._netlist.definitions]

    def _part(self, what: str, name: str, letters: str, kind: str) -> str:
        known = {card.name for card in self._top if card.name[0] in letters}
        if (key := normalised(name)) not in known:
            raise InputError(
                f'{what}: the netlist has no {kind} "{name}" outside its subcircuits. '
                f"{suggest(name, known)}"
            )
        return key

    def _node(self, what: str, name: str) -> str | None:
        """Return a node's name in the netlist, or None for ground.

        Only ngspice knows each part's pins, so the name is checked again when the circuit starts.
        """
        if name in GROUND:
            return None
        words = {word for card in self._top if card.is_part for word in card.words[1:-1]}
        words |= {
            w for card in self._netlist.cards if card.name == ".global" for w in card.words[1:]
        }
        words |= {bare for word in words for bare in re.findall(r"[^\[\]~]+", word)}
        if name not in words:
            name = name.replace(":", ".")  # As LTspice writes a node within a subcircuit.
        if name not in words and not (name.startswith("x") and "." in name):
            raise InputError(f'{what}: the netlist has no node "{name}". {suggest(name, words)}')
        return name

    def _branch(self, what: str, name: str) -> str:
        """Return the vector of the current into a part's first pin, adding an ammeter if needed."""
        name, meter = self._part(what, name, "bcdefghijlmqrsvwxz", "part"), f"v_meter_{name}"
        if all(_has_branch(card) for card in self._top if card.name == name):
            return f"{name}#branch"
        if not any(card.name == meter for card in self._top):
            self._top = [each for card in self._top for each in _metered(card, name, meter)]
        return f"{meter}#branch"


def _has_branch(card: Card) -> bool:
    """Return whether ngspice keeps a vector of the part's current.

    It does for voltage sources, and for inductors unless their value follows the circuit.
    """
    behavioural = re.search(r"\b(?:[vi] ?\(|time\b|temper\b)", card.text)
    return card.name[0] == "v" or (card.name[0] == "l" and not behavioural)


def _metered(card: Card, name: str, meter: str) -> list[Card]:
    """Return the card, with the ammeter `meter` in series if it is the part `name`."""
    if card.name != name:
        return [card]
    _, pin, rest = card.split(1)
    return [
        card.rewritten(f"{name} {meter}_pin {rest}"),
        card.rewritten(f"{meter} {pin} {meter}_pin 0"),
    ]


def _expressions(text: str) -> str:
    """Return a card's text from its first =, { or ' on, without the later names that it assigns."""
    return re.sub(r"^[^={']*|\w+=(?!=)", " ", text)
