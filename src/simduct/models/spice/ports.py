"""Binds a model's inputs, outputs and parameters to the parts of a netlist."""

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from simduct.core.errors import InputError, suggest
from simduct.models.spice.cards import Card
from simduct.models.spice.netlist import ASSIGNMENT, Netlist

_PROBE = re.compile(r"(?:(mean|peak)\()?(-?)([vi])\(([^(),]+)(?:,([^(),]+))?\)(?(1)\))")
_GROUND = ("0", "gnd")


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

    def __post_init__(self) -> None:
        parts: list[object] = [self.frequency, self.low, self.high]
        finite = all(isinstance(each, numbers.Real) and math.isfinite(each) for each in parts)
        if not finite or self.frequency <= 0:
            raise InputError(f"A Pwm needs numbers, and a positive frequency in Hz: {self}.")


@dataclass(frozen=True)
class Probe:
    """The vector `plus`, less `minus`; None stands for zero. `over` is "last", "mean" or "peak".

    Attributes:
        state: The node or the inductor by which it can be started, if it is one.
    """

    plus: str | None
    minus: str | None
    over: str
    unit: str
    state: str | None


class Ports:
    """A netlist whose top level is changed to let signals in and out."""

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._top = list(netlist.top)
        self._driven: set[str] = set()

    def drive(self, what: str, source: str) -> tuple[str, float]:
        """Make a source an input. Returns its name, and its value in the netlist, or 0."""
        place = self._place(what, source, "vi", "voltage or current source")
        name, plus, minus, *rest = self._top[place].words
        if name in self._driven:
            raise InputError(f'{what} drives "{source}", as another input does.')
        self._driven.add(name)
        # With a value before the keyword, ngspice segfaults.
        self._top[place] = self._top[place].rewritten(f"{name} {plus} {minus} external")
        levels = [word.removeprefix("dc=") for word in rest if word != "dc"]
        return name, (self._netlist.value(levels[0]) if levels else None) or 0.0

    def parameter(self, what: str, name: str) -> tuple[str, float | None]:
        """Its name in the netlist, and its value there if that is a plain number."""
        known = self._netlist.parameters
        if (key := name.strip().lower()) not in known:
            raise InputError(f'{what}: the netlist has no .param "{name}". {suggest(name, known)}')
        return key, self._netlist.value(key)

    def probe(self, what: str, text: str) -> Probe:
        match = _PROBE.fullmatch("".join(text.lower().replace(":", ".").split()))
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
            plus, minus, state = self._branch(what, first), None, first if first[0] == "l" else None
        if sign:
            plus, minus, state = minus, plus, None
        return Probe(plus, minus, over or "last", "V" if kind == "v" else "A", state)

    def deck(
        self,
        parameters: Mapping[str, float],
        voltages: Mapping[str, float],
        currents: Mapping[str, float],
    ) -> list[Card]:
        """The circuit with these parameters, and these nodes and inductors set at its start."""

        def assigned(match: re.Match[str]) -> str:
            return f"{match[1]}={parameters[match[1]]!r}" if match[1] in parameters else match[0]

        cards = []
        for card in self._top:
            if card.name == ".param":
                cards.append(card.rewritten(ASSIGNMENT.sub(assigned, card.text)))
            elif card.name in currents:
                rest = re.sub(r" ic=(\{.*?\}|\S+)", "", card.text)
                cards.append(card.rewritten(f"{rest} ic={currents[card.name]!r}"))
            else:
                cards.append(card)
        cards += [cards[0].rewritten(f".ic v({node})={v!r}") for node, v in voltages.items()]
        return [*cards, *self._netlist.definitions]

    def _place(self, what: str, name: str, letters: str, kind: str) -> int:
        places = {card.name: k for k, card in enumerate(self._top) if card.name[0] in letters}
        if (key := name.strip().lower()) not in places:
            raise InputError(
                f'{what}: the netlist has no {kind} "{name}" outside its subcircuits. '
                f"{suggest(name, places)}"
            )
        return places[key]

    def _node(self, what: str, name: str) -> str | None:
        """Only ngspice knows each part's pins, so it has the last word when the circuit starts."""
        if name in _GROUND:
            return None
        words = {word for card in self._top if card.name[0] != "." for word in card.words[1:-1]}
        if name not in words and not (name.startswith("x") and "." in name):
            raise InputError(f'{what}: the netlist has no node "{name}". {suggest(name, words)}')
        return name

    def _branch(self, what: str, name: str) -> str:
        """The current into a part's first pin. Most parts have none to read, and get an ammeter."""
        place = self._place(what, name, "bcdefghijlmqrsvwxz", "part")
        if name[0] in "lv":
            return f"{name}#branch"
        card, meter = self._top[place], f"v_meter_{name}"
        if not any(each.name == meter for each in self._top):
            _, pin, rest = card.text.split(" ", 2)
            self._top[place] = card.rewritten(f"{name} {meter}_pin {rest}")
            self._top.append(card.rewritten(f"{meter} {pin} {meter}_pin 0"))
        return f"{meter}#branch"
