"""Turns users' names into identifiers that are legal in C and C++."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

_LONGEST = 56  # C99 distinguishes 63 characters, and a suffix may follow.

# Keywords of C up to C23 and of C++, and the macros that take no arguments in the standard
# headers, in compilers, in Arduino.h and among the registers of an AVR.
_NO_FIELD = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char\d+_t|class
    |compl|concept|const|consteval|constexpr|constinit|const_cast|continue|co_await|co_return
    |co_yield|decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false
    |float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr
    |operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|return
    |short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|thread_local
    |throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned|using|virtual|void
    |volatile|wchar_t|while|xor|xor_eq|u?int\d+_t
    |complex|errno|i386|imaginary|linux|math_errhandling|noreturn|stderr|stdin|stdout|unix
    |AVR|BIG_ENDIAN|BYTE_ORDER|DOMAIN|EOF|HUGE|HUGE_VAL\w*|INFINITY|LITTLE_ENDIAN|MAXFLOAT|NAN|NULL
    |OVERFLOW|PLOSS|SING|SNAN\w*|TLOSS|UNDERFLOW|WIN32|WIN64|(FP|MATH|FLT|DBL|LDBL|EXIT)_[A-Z0-9_]+
    |M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_2|PI_4|1_PI|2_PI|2_SQRTPI|SQRT2|SQRT1_2|SQRT3|TWOPI)[flx\d]*
    |(U?INT\w*|PTRDIFF|RAND|SIG_ATOMIC|SIZE|WCHAR|WINT)_(MIN|MAX|WIDTH)
    |B[01]{1,8}|BIN|CHANGE|DEC|DEFAULT|DEG_TO_RAD|DISPLAY|EULER|EXTERNAL|FALLING|HALF_PI|HEX|HIGH
    |INPUT|INTERNAL|LOW|OCT|OUTPUT|PI|RAD_TO_DEG|RISING|SERIAL|TWO_PI|F_CPU|PROGMEM|IN_FLASH
    |AC[DIO]|ADC[HLW0-9]?|(DDR|PIN|PORT)[A-L][0-7]?|P[A-L][0-7]|PRR|SE|SP[EHL]?|SREG|[XYZ][HL]
    """,
    re.VERBOSE,
)
# What a variable must not hide besides: the names that math.h declares, and names of types.
_NO_VARIABLE = re.compile(
    r"""(a?(cos|sin|tan)h?|atan2|cbrt|ceil|copysign|erfc?|exp(2|10|m1)?|fabs|fdim|finite|floor|fma
    |fmax|fmin|fmod|frexp|[lt]?gamma|hypot|ilogb|is(finite|inf|nan|normal)|[jy][01n]|ldexp
    |log(10|1p|2|b)?|l{0,2}(rint|round)|modf|nan|nearbyint|pow|remainder|signbit|sqrt|square|trunc
    )[fl]?|abs|avr_(expm1|log1p|rint)|signgam|std|\w+_t""",
    re.VERBOSE,
)


def cleaned(name: str, prefix: str = "value") -> str:
    """Return a name in ASCII letters, digits and single underscores, with a letter first."""
    spelled = "".join(map(_spelled, unicodedata.normalize("NFKD", name)))
    words = re.sub("_+", "_", spelled).lstrip("_")
    words = words if name.endswith("_") else words.rstrip("_")
    return (words if words[:1].isalpha() else f"{prefix}_{words}".rstrip("_"))[:_LONGEST]


def field_names(names: Sequence[str], macros: Iterable[str]) -> list[str]:
    """Return a distinct field for each name. One that is legal as it is stays as it is."""
    taken = set(macros)
    kept = {n for n in names if n == cleaned(n) and n not in taken and not _NO_FIELD.fullmatch(n)}
    taken |= kept
    fields = []
    for name in names:
        own = cleaned(name)
        fields.append(name if name in kept else _first_free(own, taken.__contains__, _NO_FIELD))
        taken.add(fields[-1])
    return fields


def variable_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """Return a free name for a variable or a table. In lower case, it avoids nearly all macros."""
    return _first_free(cleaned(name).lower(), is_taken, _NO_FIELD, _NO_VARIABLE)


def _first_free(name: str, is_taken: Callable[[str], bool], *illegal: re.Pattern[str]) -> str:
    def is_legal(candidate: str) -> bool:
        return not any(pattern.fullmatch(candidate) for pattern in illegal)

    def candidates(stem: str) -> Iterator[str]:
        yield stem
        yield from (f"{stem.rstrip('_')}_{number}" for number in count(2))

    stem = next(each for each in (name, f"{name}_value", f"value_{name}_value") if is_legal(each))
    return next(each for each in candidates(stem) if not is_taken(each) and is_legal(each))


def _spelled(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    if unicodedata.combining(character):
        return ""
    if greek := re.fullmatch(r"GREEK (\w+) LETTER (\w+)", unicodedata.name(character, "")):
        letter = greek[2].replace("LAMDA", "LAMBDA")
        return letter.capitalize() if greek[1] == "CAPITAL" else letter.lower()
    return f"u{ord(character):04x}" if character.isalnum() else "_"
