"""Reads a unit as datasheets write it, such as "W/m2K" or "oz-in", into its factors."""

import re
import unicodedata
from typing import NamedTuple

from simduct.core.units.table import AMBIGUOUS, Word, meaning

LONGEST_UNIT = 100
LARGEST_POWER = 20

_REWRITES = {
    "[\u2212\u2010\u2011\u2013]": "-",
    "[\u2044\u2215]": "/",
    r"(?:°|[Dd]eg(?:rees?)?|DEG)[ _]?([CFKR])(?:elsius|ahrenheit|elvin)?(?![a-zA-Z])": r"deg\1",
    r"(?i:degrees? (celsius|fahrenheit|kelvin))": r"\1",
    r"(?<![A-Za-z])o([CF])\b": r"deg\1",
    "°": " deg",
    r"\b[rU](?= ?/ ?(?:min|s)\b)": "rev",
    r"\bg0\b": "g_0",
    r"Δ\s*": "delta_",
    r"\bp\.u\b\.?": "pu",
    r"(bar|psi|Pa) ?\(([ag])\)": r"\1\2",
    r"\b([mc]m|in) (Hg|H2O)\b": r"\1\2",
    r"\bper unit\b": "pu",
    r"\s+per\s+": "/",
}
_WORD = re.compile(r"[%‰]|[^\W\d]+?H2O|g_0|[^\W\d]+")
_DECIMAL = r"[-+]?\d+(?:\.\d+)?"
_POWER = re.compile(
    rf"\s*(?:\^|\*\*)\s*(?:({_DECIMAL})|\(({_DECIMAL})(?:/([1-9]\d*))?\))|([-+]?[1-9]\d*)"
)
_ROOT = re.compile(r"√\s*|sqrt(?=\()")
_NUMBER = re.compile(r"10*(?!\d|\.\d)")
_OPERATOR = re.compile(r"\s*([*/·⋅•∙\u00d7.-]?)\s*")

_POUNDS, _FEET = {"pound", "ounce"}, {"foot", "inch"}
_HEAT = {"watt", "joule", "british_thermal_unit", "calorie", "ppm", "percent"}
_TIMES = {"second", "minute", "hour"}


class Factor(NamedTuple):
    """A unit to a power. The name "10" stands for the number, as in "L/100km"."""

    word: Word
    power: float


Factors = tuple[Factor, ...]
TEN = Word("", "10")


class SpellingError(ValueError):
    """The text is not a unit; or, if there are `choices`, it could be any of those.

    Attributes:
        word: The word that is not known, if that is the cause.
    """

    def __init__(self, *choices: str, word: str = "") -> None:
        super().__init__()
        self.choices, self.word = choices, word


def read_unit(text: str) -> tuple[Factors, Factors]:
    """Return the factors of a unit, and those of the other way to group it.

    The two differ for "J/kg*K" and "V/rev/min". Python reads those from left to right, which gives
    the first; a datasheet means "J/(kg*K)" and "V/(rev/min)", which gives the second.
    """
    if len(text) > LONGEST_UNIT:
        raise SpellingError
    text = unicodedata.normalize("NFKC", re.sub("[º˚]", "°", text)).strip()
    for theirs, ours in _REWRITES.items():
        text = re.sub(theirs, ours, text)
    if (text := text.strip()) in ("", "-"):
        return (), ()
    text = re.sub(r"\w+_per_\w+", _without_per, "1" + text if text[0] == "/" else text)
    first, second = (_in_context(_Reader(text, grouped).whole()) for grouped in (False, True))
    return first, second


def _without_per(name: re.Match[str]) -> str:
    """Turn Maxwell's "A_per_meter" into a quotient, but leave "mile_per_hour" as one word."""
    return name[0] if meaning(name[0]) else name[0].replace("_per_", "/")


class _Reader:
    """A recursive-descent parser of a unit. `grouped` chooses the second reading of `read_unit`."""

    def __init__(self, text: str, grouped: bool) -> None:
        self._text, self._grouped, self._at = text, grouped, 0

    def whole(self) -> list[Factor]:
        factors = self._product()
        if self._at < len(self._text) or any(abs(f.power) > LARGEST_POWER for f in factors):
            raise SpellingError
        return factors

    def _take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._at):
            self._at = match.end()
        return match

    def _product(self) -> list[Factor]:
        """Read up to the end or a closing bracket. All that follows a slash is below it."""
        factors, sign = self._power(), 1
        while not re.match(r"\s*(\)|$)", self._text[self._at :]):
            operator = match[1] if (match := self._take(_OPERATOR)) else ""
            following = self._power()
            if operator == "/":
                per_speed = sign < 0 and _names(factors[-1:]) == {"turn"}
                sign = 1 if self._grouped and per_speed and _names(following) <= _TIMES else -1
            elif operator == "*" and not self._grouped:
                sign = 1
            factors += _raised(following, sign)
        return factors

    def _power(self) -> list[Factor]:
        """Read one word, number or bracket, with its exponent."""
        if self._take(_ROOT):
            return _raised(self._power(), 0.5)
        if number := self._take(_NUMBER):
            if number[0] != "1" and not self._text[: number.start()].rstrip("( ").endswith("/"):
                raise SpellingError
            return [Factor(TEN, len(number[0]) - 1)] if number[0] != "1" else []
        if self._take(r"\(\s*"):
            inner = self._product()
            if not self._take(r"\s*\)"):
                raise SpellingError
            return _raised(inner, self._exponent())
        word = match[0] if (match := self._take(_WORD)) else ""
        if not (words := meaning(word)):
            raise SpellingError(*AMBIGUOUS.get(word, ()), word=word)
        power = self._exponent()
        if word == "ms" and power < 0:
            exponent = "" if power == -1 else f"^{-power:g}"
            raise SpellingError(f"m/s{exponent}", f"1/ms{exponent}")
        return [*(Factor(each, 1) for each in words[:-1]), Factor(words[-1], power)]

    def _exponent(self) -> float:
        if not (match := self._take(_POWER)):
            return 1
        if re.match(r"\.?\d", self._text[self._at :]):
            raise SpellingError
        return float(match[1] or match[2] or match[4]) / float(match[3] or 1)


def _raised(factors: list[Factor], power: float) -> list[Factor]:
    return [Factor(each.word, each.power * power) for each in factors]


def _names(factors: list[Factor]) -> set[str]:
    return {each.word.name for each in factors}


def _in_context(factors: list[Factor]) -> Factors:
    """Resolve the words whose meaning depends on their neighbours, or refuse them."""
    names = _names(factors)
    powers = {each.word.prefix + each.word.name: each.power for each in factors}
    _refuse_ambiguous(powers, names)
    linear = {name for name, power in powers.items() if abs(power) == 1}
    is_momentum = names <= _POUNDS | _FEET | _TIMES and min(powers.values(), default=0) < 0
    is_torque = not is_momentum and any(
        powers[mass] == powers[length] for mass in linear & _POUNDS for length in linear & _FEET
    )
    settled = []
    for word, power in factors:
        if is_torque and word.name in _POUNDS:
            settled.append(Factor(Word("", f"force_{word.name}"), power))
        elif word == Word("milli", "kelvin") and power < 0:
            if "watt" not in names:
                raise SpellingError("/(m*K)", "/K")
            settled += [Factor(Word("", name), power) for name in ("meter", "kelvin")]
        else:
            settled.append(Factor(word, power))
    return tuple(settled)


def _refuse_ambiguous(powers: dict[str, float], names: set[str]) -> None:
    """Refuse products in which a symbol is as often used for another unit as for its own."""
    if "coulomb" in powers and names & _HEAT:
        raise SpellingError("degC", "A*s")
    if "farad" in powers and names & (_HEAT | _FEET | {"minute", "hour"}):
        raise SpellingError("degF", "s/ohm")
    if powers.get("gram") == -1 and "volt" in names:
        raise SpellingError("g_0", "kg")
    for product, choices in _AMBIGUOUS_PRODUCTS:
        if powers == product:
            raise SpellingError(*choices)


_AMBIGUOUS_PRODUCTS: tuple[tuple[dict[str, float], tuple[str, str]], ...] = (
    ({"kilogram": 1, "centimeter": 1}, ("kgf*cm", "kg*m")),
    ({"gram": 1, "centimeter": 1}, ("gf*cm", "g*mm")),
    ({"gram": 1, "meter": 1}, ("g", "kg*m")),
    ({"meter": 1, "degree": 1}, ("mdeg", "m*rad")),
    ({"meter": 1, "degree_Celsius": 1}, ("mK", "m*K")),
    ({"millikelvin": 1, "watt": -1}, ("m*K/W", "K/kW")),
    ({"kilogram": 1, "centimeter": -2}, ("kgf/cm^2", "kg/m^2")),
    ({"kilogram": 1, "millisecond": -1}, ("kg/(m*s)", "kg/s")),
    ({"pound": 1, "inch": -1}, ("lbf/in", "lb/ft")),
    ({"pound": 1, "inch": -2}, ("psi", "lb/ft^2")),
)
