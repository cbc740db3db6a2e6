"""The lines at the top of a controller's C that adapt it to the compiler and the chip."""

import re

from simduct.policy.export.c.syntax import Type

_FAST_MATH = """\
#if defined(__FAST_MATH__) || defined(_M_FP_FAST) \\
    || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math and -ffinite-math-only: they remove its fail-safe."
#endif"""

_SHORT_DOUBLE = """\
#if defined(__SIZEOF_DOUBLE__) && __SIZEOF_DOUBLE__ < 8
#error "This export needs a double of 64 bits. Export it again with --dtype float32."
#endif"""

_READERS = {
    "READ_REAL": "pgm_read_float(&(x))",
    "READ_BOOL": "(pgm_read_byte(&(x)) != 0)",
    "READ_INT16": "((int16_t)pgm_read_word(&(x)))",
    "READ_INT32": "((int32_t)pgm_read_dword(&(x)))",
}

# The functions of math.h that the C may call.
FUNCTIONS = (
    *("acos", "asin", "atan", "atan2", "ceil", "copysign", "cos", "exp", "expm1", "fabs", "floor"),
    *("fmod", "log", "log1p", "pow", "rint", "sin", "sqrt", "tan", "tanh"),
)

# What avr-libc lacks. The first two cancel the rounding of 1 + x, by Kahan's method.
_MISSING_ON_AVR = {
    "expm1": """\
    const double u = exp(x);
    if (u == 1.0) {
        return x;
    }
    return fabs(x) > 1.0 ? u - 1.0 : (u - 1.0) * x / log(u);""",
    "log1p": """\
    const double u = 1.0 + x;
    if (u == 1.0) {
        return x;
    }
    return x > 1.0 ? log(u) : log(u) * x / (u - 1.0);""",
    "rint": """\
    const double away = round(x);
    return fabs(away - x) == 0.5 ? 2.0 * round(0.5 * x) : away;""",
}


def functions_in(code: str, real: Type) -> list[str]:
    """Return the functions of math.h that some C calls, without their suffix."""
    return [name for name in FUNCTIONS if re.search(rf"\b{name}{real.suffix}\(", code)]


def prelude(code: str, real: Type) -> list[str]:
    """Return the lines that `code` needs before it."""
    lines = ["#include <math.h>", "", _FAST_MATH]
    if real.size == 8:
        lines += [_SHORT_DOUBLE]
    readers = {name: text for name, text in _READERS.items() if name in code}
    if real.size == 8:  # The check above stops an AVR, unless its compiler is told otherwise.
        return [*lines, "", *_elsewhere(readers)]
    return [
        *lines,
        "",
        "#ifdef __AVR__",
        "/* An AVR would copy constants to its RAM, unless they are marked and read like this. */",
        "#include <avr/pgmspace.h>",
        "#define IN_FLASH PROGMEM",
        *(f"#define {name}(x) {text}" for name, text in readers.items()),
        *_functions_on_avr(functions_in(code, real)),
        "#else",
        *_elsewhere(readers),
        "#endif",
    ]


def _elsewhere(readers: dict[str, str]) -> list[str]:
    return ["#define IN_FLASH", *(f"#define {name}(x) (x)" for name in readers)]


def _functions_on_avr(names: list[str]) -> list[str]:
    lines = ["/* Its double has 32 bits, and its math.h declares functions only for that type. */"]
    for name in names:
        own = name
        if name in _MISSING_ON_AVR:
            own = f"avr_{name}"
            lines += [f"static inline double {own}(double x)", "{", _MISSING_ON_AVR[name], "}"]
        lines += [f"#undef {name}f", f"#define {name}f(...) ((float){own}(__VA_ARGS__))"]
    return lines if names else []
