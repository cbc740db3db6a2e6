import itertools
import math
import random
import string
from contextlib import suppress

import pint
import pytest

from simduct import InputError
from simduct.core.units.conversion import conversion, parse_unit, si_unit, split_quantity
from simduct.core.units.table import AMBIGUOUS, ROWS, meaning

# From the definitions of the units, and not from pint or the table under test.
INCH, FOOT, POUND, GRAVITY, RPM = 0.0254, 0.3048, 0.45359237, 9.80665, math.tau / 60
LBF, DEG, GALLON = POUND * GRAVITY, math.pi / 180, 3.785411784e-3

DATASHEET = {
    "kg*m^2/s^2": {
        "Nm|N m|N-m|N.m|N·m|N⋅m|N*m|NewtonMeter|newton meter|Ws|J": 1,
        "mNm|mN·m|Nmm|mNewtonMeter": 1e-3,
        "Ncm|cNm": 1e-2,
        "kNm|kN-m": 1e3,
        "oz-in|oz·in|ozin|in-oz|ozf*in": LBF / 16 * INCH,
        "lb-ft|ft-lb|ft-lbs|lbf·ft|ft*lb|ftlb": LBF * FOOT,
        "in-lb|lb-in|lbf-in": LBF * INCH,
        "kgf-cm|kgfcm|kgf·cm": GRAVITY / 100,
        "kWh|KWh|kW·h|kW h|kVAh": 3.6e6,
        "Btu|BTU": 1055.056,
        "kcal": 4184,
    },
    "kg*m^2/s": {"Nms|Nms/rad|N-m-s|Nm/(rad/s)": 1, "mNm/krpm": 1e-6 / RPM, "Nm/rpm": 1 / RPM},
    "kg*m^2/s^2/A": {
        "Nm/A|Vs|V·s|Vs/rad|Wb|V/(rad/s)": 1,
        "mNm/A|mVs|mWb": 1e-3,
        "V/krpm|mV/rpm|V/1000rpm|V/1000 RPM|V/kRPM": 1e-3 / RPM,
        "oz-in/A": LBF / 16 * INCH,
    },
    "rad*A*s^2/kg/m^2": {"rpm/V|RPM/V": RPM},
    "rad*s/kg/m^2": {"rpm/mNm": RPM * 1e3},
    "kg^0.5*m/s^0.5": {"Nm/√W|Nm/sqrt(W)|N*m/W^0.5|N*m/W^(1/2)": 1},
    "kg*m^2": {
        "kgm2|kgm²|kg·m²|kg m2|kg-m^2|kg.m2|Nms2|kg*m**2": 1,
        "gcm2|g·cm²|gcm^2": 1e-7,
        "kgcm2|kg-cm2": 1e-4,
        "oz-in-s2|oz-in-sec²": LBF / 16 * INCH,
        "lb-in2": POUND * INCH**2,
        "lb-ft²": POUND * FOOT**2,
    },
    "V/A": {
        "Ohm|ohm|OHM|Ohms|\u03a9|\u2126": 1,
        "mOhm|mΩ|milliohm|mohms": 1e-3,
        "kOhm|kΩ|KOhm|kilohm": 1e3,
        "MOhm|MΩ|megOhm|megohm": 1e6,
    },
    "V*m/A": {"Ωm|Ohm·m": 1, "µΩcm": 1e-8, "Ωmm2/m|Ω·mm²/m": 1e-6},
    "A*s/V": {"F|farad": 1, "\u00b5F|\u03bcF|uF|microfarads": 1e-6, "pF": 1e-12},
    "V*s/A": {"H|Henry": 1, "mH": 1e-3, "µH|uH": 1e-6},
    "A*s": {"As|C": 1, "Ah|A·h|A-hr": 3600, "mAh": 3.6, "nC": 1e-9},
    "V*s/m^2": {"T|Tesla": 1, "mT|mTesla": 1e-3, "gauss|Gauss": 1e-4, "kG": 0.1},
    "A/m": {"A_per_meter|At/m": 1, "kA/m": 1e3, "Oe": 1e3 / (4 * math.pi)},
    "V*A": {"kVA|kvar|kVAr|kW|KW": 1e3, "var|VA": 1, "hp|HP": 550 * FOOT * LBF, "PS": 735.49875},
    "rad/s": {
        "rpm|RPM|r/min|rev/min|U/min|revolutions per minute": RPM,
        "krpm|kRPM": 1e3 * RPM,
        "rps|rev/s|r/s": math.tau,
        "°/s|deg/s|dps|deg/sec": DEG,
        "rad/sec|rad·s⁻¹|rad s-1": 1,
    },
    "rad": {"°|º|deg|degrees|Deg": DEG, "arcmin": DEG / 60, "mrad": 1e-3, "rev|turns": math.tau},
    "1/s": {"Hz|/s|s-1|s^-1": 1, "kHz|KHz": 1e3, "1/min|min-1|min⁻¹": 1 / 60},
    "s": {"sec|secs|seconds": 1, "ms|msec": 1e-3, "µs|us": 1e-6, "min|mins": 60, "h|hr": 3600},
    "m": {"mil|mils|thou": INCH / 1e3, "in|inches": INCH, "ft|feet": FOOT, "µm|micron": 1e-6},
    "m/s": {"km/h|kph|kmh": 1 / 3.6, "mph": 0.44704, "m s-1": 1, "mm_per_sec|m/1000s": 1e-3},
    "m/s^2": {"m/s2|m/s²|m/s/s|m·s⁻²": 1, "g_0|gn": GRAVITY},
    "m^2": {"mm2|mm²": 1e-6, "L/100km": 1e-8},
    "m^3/s": {
        "m3/h|m³/h|m^3/hr": 1 / 3600,
        "L/min|l/min|lpm|LPM": 1e-3 / 60,
        "gpm|GPM|gal/min": GALLON / 60,
        "cfm|CFM|ft3/min": FOOT**3 / 60,
        "cc/s|mL/s": 1e-6,
    },
    "kg*m/s^2": {"lbf": LBF, "kgf|kp": GRAVITY, "daN": 10, "kN": 1e3, "lb*ft/s^2": POUND * FOOT},
    "kg/s": {"Ns/m|N·s/m|N/(m/s)": 1, "t/h": 1 / 3.6, "lb/h": POUND / 3600},
    "kg/m/s^2": {
        "psi|psia|PSI|lbf/in2": LBF / INCH**2,
        "bar|bara|bar(a)": 1e5,
        "mbar|hPa": 100,
        "N/mm2|MPa": 1e6,
        "mmHg|mm Hg": 133.322387415,
        "inH2O": 249.08891,
        "mmH2O": GRAVITY,
        "Torr": 101325 / 760,
    },
    "kg/m/s": {"Pas|Pa·s|kg/(m·s)|kg/m·s": 1, "cP|mPas|mPa·s": 1e-3},
    "kg/s^3/K": {
        "W/m2K|W/m²K|W/(m2.K)|W/m²·K|W/m2-K|W/m^2 K|W/m2/K|Wm-2K-1|W/m²°C": 1,
        "Btu/hr-ft2-°F|Btu/(h·ft²·°F)": 1055.056 / 3600 / FOOT**2 * 1.8,
    },
    "kg*m/s^3/K": {"W/mK|W/m·K|W/m-K|W/(mK)|W/m°C": 1, "mW/mK": 1e-3, "W/cmK": 100},
    "m^2/s^2/K": {"J/kgK|J/kg·K|J/(kg K)|J/kg°C": 1, "kJ/kgK|J/gK|kJ/kg-K": 1e3},
    "K*s^3/kg/m^2": {"K/W|°C/W|degC/W|℃/W|deg C/W": 1, "°F/W": 5 / 9},
    "1/K": {"ppm/°C|ppm/K": 1e-6, "%/°C": 1e-2},
    "K": {"mK": 1e-3, "°R": 5 / 9, "Δ°C|delta_degC|ΔK": 1, "delta_degF": 5 / 9},
    "": {"1|-|pu|p.u.|p.u|PU|per unit|counts|dimensionless": 1, "%": 0.01, "ppm|µε": 1e-6},
}

WITH_OFFSETS = {
    "°C|℃|degC|deg C|° C|ºC|oC|Celsius|degrees Celsius|cel|deg_C|degreeC": ("K", 20, 293.15),
    "°F|℉|degF|deg F|Fahrenheit|fah": ("K", 68, 293.15),
    "barg|bar(g)": ("Pa", 2, 301325),
    "psig|PSIG": ("Pa", 1, 101325 + LBF / INCH**2),
}


@pytest.fixture(scope="module")
def everything():
    """pint's own registry, which release 0.1.0 used."""
    return pint.UnitRegistry()


@pytest.mark.parametrize("si", DATASHEET)
def test_datasheet_spellings(si):
    for spellings, factor in DATASHEET[si].items():
        for typed in spellings.split("|"):
            for target in (si, si_unit("x", typed)):
                found = conversion("x", typed, target)
                assert (found.scale, found.offset) == pytest.approx((factor, 0), 1e-9, 0), typed


@pytest.mark.parametrize("spellings", WITH_OFFSETS)
def test_scales_with_an_offset(spellings):
    si, value, expected = WITH_OFFSETS[spellings]
    for typed in spellings.split("|"):
        assert conversion("x", typed, si)(value) == pytest.approx(expected, rel=1e-12), typed


@pytest.mark.parametrize(
    ("typed", "choice"),
    [
        ("G", "gauss"),
        ("ton", "short_ton"),
        ("KV", "rpm/V"),
        ("ms-1", "m/s"),
        ("ms^-2", "m/s^2"),
        ("kg/ms", "kg/(m*s)"),
        ("um/mK", "/(m*K)"),
        ("mK/W", "m*K/W"),
        ("kg-cm", "kgf*cm"),
        ("kg/cm2", "kgf/cm^2"),
        ("lb/in", "lbf/in"),
        ("C/W", "degC"),
        ("Btu/lb-F", "degF"),
        ("mV/g", "g_0"),
        ("Btu/lb*degF", "a/(b*c)"),
        ("V/rev/min", "a/(b/c)"),
    ],
)
def test_an_ambiguous_spelling_is_refused_with_the_choices(typed, choice):
    with pytest.raises(InputError, match="ambiguous") as raised:
        parse_unit("x", typed)
    assert f'"{choice}"' in str(raised.value)


def test_each_choice_is_a_unit():
    for word, choices in AMBIGUOUS.items():
        assert len({(u.dimensions, u.scale) for u in map(parse_unit, word * 9, choices)}) > 1


@pytest.mark.parametrize(
    "typed",
    [
        *(
            "c",
            "e",
            "u",
            "a",
            "k",
            "R",
            "pi",
            "mas",
            "at",
            "amu",
            "tex",
            "dpi",
            "Vrms",
            "MVOLT",
            "nan",
        ),
        *("m^", "m/", "(m", "m)", "2 m", "10 m", "m 2", "m^2^2", "9**9**9", "m^99", "m2.5", "m//s"),
        *("(" * 49 + "Mm" + ")" * 49, "m*" * 60 + "m", "fF^12*fC^12*fA^12*fs^12"),
    ],
)
def test_what_is_no_engineers_unit_is_refused(typed):
    with pytest.raises(InputError, match="unknown unit"):
        parse_unit("x", typed)


@pytest.mark.slow
def test_no_short_word_has_an_exotic_meaning(everything):
    """Each word of up to three letters means what it does to pint, or is in the lists here."""
    corrected = {"Nm", "pu", "PU", "mil", "cfm", "mcd", "px", "PS", "Mx", "Oe", "kG", "mG", "kOe"}
    corrected |= {"YR", "Yr", "YRS", "Yrs", "Pas", "Min"}
    corrected |= {"dB", "dBW", "dBm", "Nms", *(f"{prefix}Nm" for prefix in "numckM")}
    letters = [itertools.product(string.ascii_letters, repeat=n) for n in (1, 2, 3)]
    words = [word for word in map("".join, itertools.chain(*letters)) if meaning(word)]
    assert 300 < len(words) < 600
    for word in set(words) - corrected:
        with suppress(pint.UndefinedUnitError, InputError):
            theirs, ours = everything.Quantity(1.0, word).to_base_units(), parse_unit("x", word)
            assert ours.scale + ours.offset == pytest.approx(theirs.magnitude, rel=1e-9), word
            assert ours.physical == {k[1:-1]: v for k, v in theirs.dimensionality.items()}, word


def test_pint_quantities_keep_their_meaning(everything):
    """Those left apart have other dimensions in pint, or names there that are ambiguous."""
    apart = {
        "gon",
        "short_ton",
        "gauss",
        "maxwell",
        "oersted",
        "pixel",
        "decibel",
        "decibelwatt",
        "decibelmilliwatt",
    }
    names = [row.name for row in ROWS if row.name in everything and row.name not in apart]
    for name in [*names, "kN*m", "kg/m^3", "J/(kg*K)", "krpm", "W/m^2/degC", "uF", "1/ms"]:
        value, unit = split_quantity("x", quantity := everything.Quantity(3.0, name))
        found = conversion("x", unit, si_unit("x", unit))(value)
        assert found == pytest.approx(quantity.to_base_units().magnitude, rel=1e-5), name


def test_products_agree_with_pint_and_so_do_the_si_units_that_it_printed(everything):
    """Release 0.1.0 stored those in surrogates and runs."""
    chance = random.Random(0)
    words = ["mm", "kg", "mA", "kV", "min", "rpm", "bar", "kN", "K", "uH", "L", "deg", "kW", "mol"]
    for _ in range(150):
        above, below = chance.sample(words, 2), chance.sample(words, chance.randrange(3))
        text = "/".join(["*".join(above), *(f"{w}^{chance.randint(1, 3)}" for w in below)])
        theirs, ours = everything.Quantity(1.0, text).to_base_units(), parse_unit("x", text)
        assert ours.scale == pytest.approx(theirs.magnitude, rel=1e-12), text
        for si in (f"{theirs.units:~C}", si_unit("x", text)):
            assert parse_unit("x", si).is_si, text
            assert parse_unit("x", si).dimensions == ours.dimensions, text


def test_any_text_is_read_or_refused():
    chance = random.Random(1)
    pieces = [*"()/*^-.·√°²⁻ 0129%_", "**", "m", "kg", "degC", "rpm", "sqrt", "per", "dB", "lb"]
    read = 0
    for _ in range(2500):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        with suppress(InputError):
            assert 0 < conversion("x", text, si_unit("x", text)).scale < math.inf
            read += 1
    assert read > 50
