"""The units that simduct knows, and every word by which each can be written.

pint's own registry lets any prefix join any of a thousand names, so that "Nm" is a yarn count and
"pu" a mass. Here a word is a unit only if this table lists it, with a prefix that is listed for it.
"""

import difflib
import functools
from collections.abc import Iterator
from typing import NamedTuple

PREFIXES = {
    "femto": ("1e-15", "f"),
    "pico": ("1e-12", "p"),
    "nano": ("1e-9", "n"),
    "micro": ("1e-6", "u μ"),
    "milli": ("1e-3", "m"),
    "centi": ("1e-2", "c"),
    "deci": ("1e-1", "d"),
    "deca": ("1e1", "da"),
    "hecto": ("1e2", "h"),
    "kilo": ("1e3", "k"),
    "mega": ("1e6", "M meg Meg"),
    "giga": ("1e9", "G"),
    "tera": ("1e12", "T"),
    "peta": ("1e15", "P"),
}
_USUAL = "p n u m k M G"


class Row(NamedTuple):
    """One unit in the table of known units.

    Attributes:
        name: Its name in pint. As a word, it may be capitalised, in capitals or in the plural.
        definition: In pint's syntax. The radian has a dimension here, so that angles can be found.
        symbols: Its short forms, whose letter case counts. The first is the one that is printed.
        prefixes: The symbols of the prefixes that it takes.
        words: Other long forms, which are treated as `name` is.
    """

    name: str
    definition: str
    symbols: str = ""
    prefixes: str = ""
    words: str = ""


ROWS = (
    Row("meter", "[length]", "m", "p n u m c d h k", "metre"),
    Row("second", "[time]", "s", "f p n u m k", "sec"),
    Row("gram", "[mass]", "g", "p n u m k M", "gramme"),
    Row("ampere", "[current]", "A Adc ADC", "f p n u m k M", "amp"),
    Row("kelvin", "[temperature]", "K degK", "u m", "kel"),
    Row("mole", "[substance]", "mol", "p n u m k"),
    Row("candela", "[luminosity]", "cd", "m"),
    Row("radian", "[angle]", "rad", "n u m k", "rad"),
    Row("pixel", "[pixel]", "px"),
    # Plain numbers.
    Row("count", "1", "count pu p.u. PU", "", "per_unit dimensionless unitless"),
    Row("percent", "0.01", "%"),
    Row("permille", "0.001", "‰"),
    Row("ppm", "1e-6", "ppm PPM"),
    Row("ppb", "1e-9", "ppb"),
    Row("strain", "1", "strain ε", "u m"),
    Row("bit", "1", "bit", "k M G T"),
    Row("byte", "8 * bit", "B", "k M G T"),
    Row("kibibyte", "1024 * byte", "KiB"),
    Row("mebibyte", "1024 * kibibyte", "MiB"),
    Row("gibibyte", "1024 * mebibyte", "GiB"),
    Row("baud", "bit / second", "Bd bps", "k M G"),
    # Levels are logarithms, so each converts only to its like.
    Row("decibel", "[level]", "dB"),
    Row("decibelwatt", "[power_level]", "dBW"),
    Row("decibelmilliwatt", "decibelwatt", "dBm"),
    # Angles and rates.
    Row("turn", "2 * 3.14159265358979323846 * radian", "rev", "", "revolution rev cycle"),
    Row("degree", "3.14159265358979323846 / 180 * radian", "deg", "u m", "deg"),
    Row("arcminute", "degree / 60", "arcmin", "", "arcmin arc_minute"),
    Row("arcsecond", "arcminute / 60", "arcsec", "", "arcsec arc_second"),
    Row("gon", "3.14159265358979323846 / 200 * radian", "gon", "m", "gradian"),
    Row("steradian", "1", "sr"),
    Row("hertz", "1 / second", "Hz hz", "u m k M G T"),
    Row("revolutions_per_minute", "turn / minute", "rpm RPM Rpm", "k"),
    Row("revolutions_per_second", "turn / second", "rps RPS"),
    Row("degrees_per_second", "degree / second", "dps", "m"),
    # Time.
    Row("minute", "60 * second", "min", "", "min"),
    Row("hour", "60 * minute", "h", "", "hr"),
    Row("day", "24 * hour", "d"),
    Row("week", "7 * day"),
    Row("year", "365.25 * day", "yr", "", "yr"),
    Row("month", "year / 12"),
    # Temperature. OFFSETS has the zero of each scale.
    Row("degree_Celsius", "kelvin", "degC", "", "celsius cel"),
    Row("degree_Fahrenheit", "5 / 9 * kelvin", "degF", "", "fahrenheit fah"),
    Row("degree_Rankine", "5 / 9 * kelvin", "degR", "", "rankine"),
    Row("delta_degree_Celsius", "kelvin", "delta_degC delta_K", "", "delta_celsius delta_kelvin"),
    Row(
        "delta_degree_Fahrenheit", "5 / 9 * kelvin", "delta_degF delta_degR", "", "delta_fahrenheit"
    ),
    # Length, area, volume and their rates.
    Row("micron", "micrometer"),
    Row("angstrom", "1e-10 * meter", "Å"),
    Row("yard", "0.9144 * meter", "yd"),
    Row("foot", "yard / 3", "ft", "", "feet"),
    Row("inch", "yard / 36", "in", "u", "inches"),
    Row("thou", "1e-3 * inch", "mil mils"),
    Row("mile", "1760 * yard", "mi"),
    Row("nautical_mile", "1852 * meter", "nmi"),
    Row("fathom", "2 * yard"),
    Row("astronomical_unit", "149597870700 * meter", "au"),
    Row("light_year", "299792458 * meter / second * year", "ly", "", "lightyear"),
    Row("parsec", "648000 / 3.14159265358979323846 * astronomical_unit"),
    Row("darcy", "centipoise * centimeter ** 2 / second / standard_atmosphere"),
    Row("square_yard", "yard ** 2", "sq_yd"),
    Row("square_mile", "mile ** 2", "sq_mi"),
    Row("hectare", "1e4 * meter ** 2", "ha"),
    Row("acre", "43560 * foot ** 2"),
    Row("square_inch", "inch ** 2", "sq_in"),
    Row("square_foot", "foot ** 2", "sq_ft", "", "square_feet"),
    Row("liter", "decimeter ** 3", "L l", "n u m c d h k M", "litre"),
    Row("cubic_centimeter", "centimeter ** 3", "cc"),
    Row("cubic_inch", "inch ** 3", "cu_in"),
    Row("cubic_foot", "foot ** 3", "cu_ft", "", "cubic_feet"),
    Row("cubic_yard", "yard ** 3", "cu_yd"),
    Row("acre_foot", "acre * foot", "", "", "acre_feet"),
    Row("gallon", "231 * inch ** 3", "gal", "", "US_liquid_gallon"),
    Row("quart", "gallon / 4", "qt"),
    Row("pint", "gallon / 8"),
    Row("fluid_ounce", "gallon / 128", "floz"),
    Row("imperial_gallon", "4.54609 * liter", "imperial_gal", "", "UK_gallon"),
    Row("oil_barrel", "42 * gallon", "oil_bbl"),
    Row("knot", "nautical_mile / hour", "kn kt kts"),
    Row("mile_per_hour", "mile / hour", "mph MPH"),
    Row("kilometer_per_hour", "kilometer / hour", "kph KPH kmh kmph"),
    Row("meter_per_second", "meter / second", "mps"),
    Row("foot_per_second", "foot / second"),
    Row("foot_per_minute", "foot / minute", "fpm FPM"),
    Row("standard_gravity", "9.80665 * meter / second ** 2", "g_0 g_n gn", "", "gravity"),
    Row("gallon_per_minute", "gallon / minute", "gpm GPM"),
    Row("gallon_per_hour", "gallon / hour", "gph GPH"),
    Row("liter_per_minute", "liter / minute", "lpm LPM Lpm"),
    Row("cubic_foot_per_minute", "foot ** 3 / minute", "cfm CFM"),
    # Mass and force.
    Row("metric_ton", "1e3 * kilogram", "t", "M G", "tonne"),
    Row("pound", "0.45359237 * kilogram", "lb lbs lbm"),
    Row("ounce", "pound / 16", "oz"),
    Row("short_ton", "2000 * pound", "", "", "US_ton"),
    Row("long_ton", "2240 * pound"),
    Row("slug", "force_pound * second ** 2 / foot"),
    Row("newton", "kilogram * meter / second ** 2", "N", "n u m c da k M"),
    Row("dyne", "1e-5 * newton", "dyn"),
    Row("force_kilogram", "standard_gravity * kilogram", "kgf kp", "", "kilogram_force"),
    Row("force_gram", "standard_gravity * gram", "gf", "", "gram_force"),
    Row("force_pound", "standard_gravity * pound", "lbf", "", "pound_force"),
    Row("force_ounce", "standard_gravity * ounce", "ozf", "", "ounce_force"),
    Row("kip", "1e3 * force_pound"),
    # Pressure and viscosity.
    Row("pascal", "newton / meter ** 2", "Pa", "u m h k M G"),
    Row("bar", "1e5 * pascal", "bar bara", "u m d k"),
    Row("standard_atmosphere", "101325 * pascal", "atm", "", "atmosphere"),
    Row("torr", "standard_atmosphere / 760", "Torr", "m"),
    Row("pound_force_per_square_inch", "force_pound / inch ** 2", "psi PSI psia PSIA psid"),
    Row("kip_per_square_inch", "kip / inch ** 2", "ksi"),
    Row("meter_H2O", "9806.65 * pascal", "mH2O m_H2O", "m c"),
    Row("inch_H2O", "0.0254 * meter_H2O", "inH2O in_H2O inWC"),
    Row("foot_H2O", "12 * inch_H2O", "ftH2O ft_H2O"),
    Row("technical_atmosphere", "force_kilogram / centimeter ** 2"),
    Row("meter_Hg", "13.5951 * meter_H2O", "mHg m_Hg", "m c"),
    Row("inch_Hg", "0.0254 * meter_Hg", "inHg in_Hg"),
    Row("bar_gauge", "bar", "barg", "m"),
    Row("pascal_gauge", "pascal", "Pag PaG", "k M"),
    Row("psi_gauge", "pound_force_per_square_inch", "psig PSIG"),
    Row("poise", "0.1 * pascal * second"),
    Row("centipoise", "1e-3 * pascal * second", "cP"),
    Row("stokes", "centimeter ** 2 / second", "St", "c"),
    # Energy and power.
    Row("joule", "newton * meter", "J", f"{_USUAL} T P"),
    Row("watt_hour", "watt * hour", "Wh", "u m k M G T", "watthour"),
    Row("electron_volt", "1.602176634e-19 * joule", "eV", "m k M G", "electronvolt"),
    Row("erg", "1e-7 * joule"),
    Row("calorie", "4.184 * joule", "cal", "k M G"),
    Row("british_thermal_unit", "1055.056 * joule", "Btu BTU btu", "k"),
    Row("therm", "1e5 * british_thermal_unit"),
    Row("foot_pound", "foot * force_pound", "ft_lb"),
    Row("watt", "joule / second", "W", f"{_USUAL} T"),
    Row("volt_ampere", "volt * ampere", "VA", "m k M G"),
    Row("var", "volt * ampere", "var VAr VAR Var", "k M"),
    Row("horsepower", "550 * foot * force_pound / second", "hp HP bhp"),
    Row("metric_horsepower", "75 * force_kilogram * meter / second", "PS"),
    Row("refrigeration_ton", "12e3 * british_thermal_unit / hour"),
    # Electricity, magnetism, light and chemistry.
    Row("coulomb", "ampere * second", "C", "f p n u m k"),
    Row("ampere_hour", "ampere * hour", "Ah", "u m k"),
    Row("ampere_turn", "ampere", "At", "k"),
    Row("volt", "joule / coulomb", "V Vdc VDC", _USUAL),
    Row("ohm", "volt / ampere", "ohm Ω", "n u m k M G T"),
    Row("siemens", "ampere / volt", "S", "p n u m k M", "mho"),
    Row("farad", "coulomb / volt", "F", "f p n u m k"),
    Row("weber", "volt * second", "Wb", "n u m"),
    Row("henry", "weber / ampere", "H", "p n u m", "henries"),
    Row("tesla", "weber / meter ** 2", "T", "p n u m"),
    Row("gauss", "1e-4 * tesla", "gauss", "m k"),
    Row("maxwell", "1e-8 * weber", "Mx"),
    Row("oersted", "250 / 3.14159265358979323846 * ampere / meter", "Oe", "k"),
    Row("lumen", "candela * steradian", "lm", "k"),
    Row("lux", "lumen / meter ** 2", "lx", "k"),
    Row("molar", "mole / liter", "molar", "n u m"),
    Row("nit", "candela / meter ** 2"),
    Row("katal", "mole / second", "kat", "n u m"),
    Row("dalton", "1.66053906892e-27 * kilogram", "Da", "k M"),
    # Radiation.
    Row("becquerel", "1 / second", "Bq", "k M G T"),
    Row("curie", "3.7e10 * becquerel", "Ci", "u m"),
    Row("gray", "joule / kilogram", "Gy", "u m c k"),
    Row("sievert", "joule / kilogram", "Sv", "u m"),
    Row("rem", "0.01 * sievert", "rem", "m"),
    Row("barn", "1e-28 * meter ** 2"),
)

OFFSETS = {
    "degree_Celsius": 273.15,
    "degree_Fahrenheit": 233.15 + 200 / 9,
    "bar_gauge": 101325.0,
    "pascal_gauge": 101325.0,
    "psi_gauge": 101325.0,
    "decibelmilliwatt": -30.0,
}
"""The zero of a unit, in SI. It applies only to a unit that stands alone, so not to "degC/W"."""

_PRODUCTS = (
    "N|m N|cm N|mm N|m|s N|cm|s N|mm|s N|s V|s A|s A|m W|s W|m J|s J|kg Pa|s Ω|m Ω|cm Ω|mm "
    "ohm|m ohm|cm Ohm|m Ohm|cm Ohm|mm kg|m kg|cm kg|mm g|m g|cm g|mm kg|K g|K mol|K cm|K "
    "kg|degC g|degC m|degC kgf|m kgf|cm gf|cm oz|in ozf|in lb|in lb|ft lbf|in lbf|ft in|oz "
    "in|lb in|lbf in|lbs ft|lb ft|lbf ft|lbs lb|degF VA|h var|h Newton|Meter newton|meter"
)
"""Products that datasheets write as one word. The first factor may have its prefixes."""

_IRREGULAR = (
    "KW=kW kw=kW KVA=kVA KWh=kWh KWH=kWh kwh=kWh Kg=kg KN=kN KPa=kPa KHz=kHz KRPM=krpm "
    "Krpm=krpm Kohm=kohm KOhm=kohm KΩ=kohm kilohm=kohm megohm=Mohm kG=kgauss mG=mgauss "
    "mM=mmolar uM=umolar μM=umolar"
)
"""Common spellings that break the rules, each with its regular form."""

AMBIGUOUS = {
    "G": ("gauss", "g_0"),
    "Gs": ("gauss", "g_0"),
    "M": ("m", "mol/L"),
    "KV": ("kV", "rpm/V"),
    "Kv": ("kV", "rpm/V"),
    "Km": ("km", "K*m"),
    "NM": ("N*m", "nm", "nmi"),
    "nM": ("N*m", "nm", "nmol/L"),
    "MOHM": ("mohm", "Mohm"),
    "mhz": ("mHz", "MHz"),
    "fps": ("ft/s", "Hz"),
    "cps": ("Hz", "count/s", "cP"),
    "grad": ("deg", "gon"),
    "ton": ("tonne", "short_ton", "long_ton", "refrigeration_ton"),
    "tons": ("tonne", "short_ton", "long_ton", "refrigeration_ton"),
    "bbl": ("oil_barrel", "gal"),
    "barrel": ("oil_barrel", "gal"),
    "ppt": ("permille", "ppb"),
}
"""Words that mean different units to different engineers, and what to write instead."""


class Word(NamedTuple):
    """A unit with its prefix, both by their names in pint."""

    prefix: str
    name: str


def meaning(word: str) -> tuple[Word, ...] | None:
    """Return the factors that a word stands for, or None if it is no unit."""
    if word in AMBIGUOUS:
        return None
    if found := _symbols().get(word):
        return found
    starts = [("", word)]
    for prefix, (_, symbols) in PREFIXES.items():
        starts += [(prefix, word[len(s) :]) for s in symbols.split() if word.startswith(s)]
        if word.lower().startswith(prefix):
            starts.append((prefix, word[len(prefix) :]))
    if word.isupper() and not word.startswith("MEG"):
        starts = [each for each in starts if each[0] != "mega"]  # "MVOLT" may be millivolts.
    for prefix, rest in starts:
        if (row := _words().get(rest)) and prefix in ("", *_prefixes_of(row)):
            return (Word(prefix, row.name),)
    return None


@functools.lru_cache(maxsize=1024)
def lookalikes(word: str) -> tuple[str, ...]:
    """Return the units that a word may be meant as, if it is ambiguous, miscased or mistyped."""
    names = [prefix + row.name for row in ROWS for prefix in ("", *_prefixes_of(row))]
    return (
        *AMBIGUOUS.get(word, ()),
        *(each for each in _symbols() if each.lower() in (word.lower(), f"deg{word.lower()}")),
        *difflib.get_close_matches(word.lower(), names, cutoff=0.8),
    )


def spellings_in_any_case(word: str) -> set[str]:
    """Return the units that a word in capitals may stand for, such as "mA" and "MA" for "MA"."""
    symbols = {each for each in _symbols() if each.upper() == word}
    words = {each for each in (word, word.lower(), word.capitalize()) if meaning(each)}
    return {*symbols, *words, *AMBIGUOUS.get(word, ())}


def definitions() -> list[str]:
    """Return the table as lines of a pint definition file."""
    lines = [f"{name}- = {factor}" for name, (factor, _) in PREFIXES.items()]
    return lines + [f"{row.name} = {row.definition}" for row in ROWS]


def symbol_of(word: Word) -> str:
    """Return the usual short form of a unit."""
    row = _words()[word.name]
    prefix = PREFIXES[word.prefix][1].split()[0] if word.prefix else ""
    return prefix + (row.symbols or row.name).split()[0]


def _prefixes_of(row: Row) -> list[str]:
    return [name for name, (_, s) in PREFIXES.items() if s.split()[0] in row.prefixes.split()]


def _prefixed(symbol: str, row: Row) -> Iterator[tuple[str, Word]]:
    yield symbol, Word("", row.name)
    for prefix in _prefixes_of(row):
        for short in PREFIXES[prefix][1].split():
            yield short + symbol, Word(prefix, row.name)


@functools.cache
def _words() -> dict[str, Row]:
    """Return the rows by their long forms: as listed, capitalised and in capitals."""
    pairs = [(word, row) for row in ROWS for word in (row.name, *row.words.split())]
    pairs = [*((f"{word}s", row) for word, row in pairs), *pairs]
    return {form: row for word, row in pairs for form in (word.capitalize(), word.upper(), word)}


@functools.cache
def _symbols() -> dict[str, tuple[Word, ...]]:
    """Return the factors of each short form. A single unit wins over a product that looks alike."""
    rows = {symbol: row for row in ROWS for symbol in row.symbols.split()}
    single = dict(pair for symbol, row in rows.items() for pair in _prefixed(symbol, row))
    products: dict[str, tuple[Word, ...]] = {}
    for product in _PRODUCTS.split():
        first, *others = product.split("|")
        rest = [single.get(other) or Word("", other.lower()) for other in others]
        if first in single and single[first].prefix:
            heads = [(first, single[first])]
        else:
            heads = list(_prefixed(first, rows.get(first) or _words()[first.lower()]))
        products |= {text + "".join(others): (head, *rest) for text, head in heads}
    known = products | {text: (word,) for text, word in single.items()}
    irregular = (pair.split("=") for pair in _IRREGULAR.split())
    return known | {text: known[regular] for text, regular in irregular}
