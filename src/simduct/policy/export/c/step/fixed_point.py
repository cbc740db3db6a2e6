"""The rules of the operators in fixed point. Their C gives the interpreter's integers exactly.

It assumes no more than 16 bits in an int, and shifts no negative number.
"""

import numpy as np

from simduct.policy.export.c.body import Helper
from simduct.policy.export.c.step.rule import Code, Rule, elementwise
from simduct.policy.export.c.syntax import INT16, Expression, Index
from simduct.program.operators import LARGEST_INT16
from simduct.program.program import Operation

_TO_INT16 = Helper(
    "to_int16",
    """
/* Returns the nearest integer from -32767 to 32767. NaN gives 0. */
static int16_t to_int16($real x)
{
    if (fabs$f(x) < 32767.0$f) {
        return (int16_t)lrint$f(x);
    }
    return (int16_t)(x > 0.0$f ? 32767 : (x < 0.0$f ? -32767 : 0));
}""",
    operations=2,
    library_calls=1,
)
_WEIGHTED_SUM = Helper(
    "weighted_sum",
    r"""
/* Returns a unit's bias plus its weights times the values. Its row holds the lower and the upper
 * word of the bias, and then the weights. They are so small that no values can overflow the sum. */
static int32_t weighted_sum(const int16_t *row, const int16_t *values, int count)
{
#if defined(__GNUC__) && defined(__AVR_HAVE_MUL__) && defined(__AVR_HAVE_LPMX__)
    /* The code below, from the four products of bytes. GCC would call a function for each term. */
    int32_t sum;
    int16_t weight, value;
    uint8_t zero;
    __asm__(
        "lpm %A[sum], Z+\n lpm %B[sum], Z+\n lpm %C[sum], Z+\n lpm %D[sum], Z+\n clr %[zero]\n"
        "1: lpm %A[w], Z+\n lpm %B[w], Z+\n ld %A[v], X+\n ld %B[v], X+\n"
        "muls %B[w], %B[v]\n add %C[sum], r0\n adc %D[sum], r1\n"
        "mul %A[w], %A[v]\n add %A[sum], r0\n adc %B[sum], r1\n"
        "adc %C[sum], %[zero]\n adc %D[sum], %[zero]\n"
        "mulsu %B[w], %A[v]\n sbc %D[sum], %[zero]\n"
        "add %B[sum], r0\n adc %C[sum], r1\n adc %D[sum], %[zero]\n"
        "mulsu %B[v], %A[w]\n sbc %D[sum], %[zero]\n"
        "add %B[sum], r0\n adc %C[sum], r1\n adc %D[sum], %[zero]\n"
        "subi %A[count], 1\n sbci %B[count], 0\n brne 1b\n"
        "clr r1"
        : [sum] "=&r"(sum), "+z"(row), "+x"(values), [count] "+d"(count),
          [w] "=&a"(weight), [v] "=&a"(value), [zero] "=&r"(zero)
        :
        : "memory");
#else
    int32_t sum = (int32_t)READ_INT16(row[1]) * 65536 + (uint16_t)READ_INT16(row[0]);
    for (int i = 0; i < count; ++i) {
        sum += (int32_t)READ_INT16(row[2 + i]) * values[i];
    }
#endif
    return sum;
}""",
)
_NARROWED = Helper(
    "narrowed",
    """
/* Returns sum * 2^(bits - 16), rounded down. At +-limit that reaches +-32767, where it stays. */
static int16_t narrowed(int32_t sum, int32_t limit, uint8_t bits)
{
    if (sum >= limit) {
        return 32767;
    }
    if (sum <= -limit) {
        return -32767;
    }
    const uint16_t upper = (uint16_t)(((uint32_t)sum << bits) >> 16);
    return (int16_t)((int32_t)(upper ^ 0x8000u) - 32768);
}""",
    operations=4,
)
_INTERPOLATED = Helper(
    "interpolated",
    """
/* Returns an odd function of x, from a table of its values at 0, 256, ... 32768. */
static int16_t interpolated(int16_t x, const int16_t *table)
{
    const uint16_t size = (uint16_t)(x >= 0 ? x : (x < -32767 ? 32767 : -x));
    const int16_t *entry = table + (size >> 8);
    const int16_t below = READ_INT16(entry[0]);
    const uint16_t rise = (uint16_t)(READ_INT16(entry[1]) - below);
    /* The rise times the fraction, a byte at a time, so that 16 bits are enough. */
    const unsigned fraction = size & 255u;
    const unsigned part = (rise >> 8) * fraction + (((rise & 255u) * fraction + 128u) >> 8);
    const int16_t result = (int16_t)(below + (int)part);
    return (int16_t)(x < 0 ? -result : result);
}""",
    operations=12,
)
_RECTIFIED = Helper(
    "rectified",
    """
static int16_t rectified(int16_t x)
{
    return (int16_t)(x > 0 ? x : 0);
}""",
)


def _dense(code: Code, operation: Operation, index: Index) -> Expression:
    body, (source, constant) = code.body, operation.operands
    (shift,), own = np.asarray(operation.data).tolist(), code.operations[constant]
    table = body.table(
        own.name or "weights", INT16, np.asarray(own.data).reshape(operation.size, -1)
    )
    count = code.operations[source].size
    body.count("multiply_adds", count)
    values = f"&{code.element(source, Index())}"
    total = body.call(_WEIGHTED_SUM, f"{table.name}[{index}]", values, count)
    return body.call(_NARROWED, total, LARGEST_INT16 << shift, 16 - shift)


def _interpolate(code: Code, operation: Operation, index: Index) -> Expression:
    source, constant = operation.operands
    own = code.operations[constant]
    table = code.body.table(own.name or "table", INT16, np.asarray(own.data))
    return code.body.call(_INTERPOLATED, code.element(source, index), table.name)


FIXED_POINT_RULES = {
    "to_int16": elementwise(lambda body, value: body.call(_TO_INT16, value)),
    # Its values are passed by their address, so they always need a variable.
    "dense_int16": Rule(_dense, lambda *_: [False, False]),
    "interpolate_int16": Rule(_interpolate, lambda *_: [True, False]),
    "relu_int16": elementwise(lambda body, value: body.call(_RECTIFIED, value)),
}
