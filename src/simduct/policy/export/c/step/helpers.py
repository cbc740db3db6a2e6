"""The static functions that a controller's C may need. Each does what NumPy's operator does."""

from simduct.policy.export.c.body import Helper

AT_LEAST = Helper(
    "at_least",
    """
/* Returns x, but no less than low. NaN stays NaN. */
static $real at_least($real x, $real low)
{
    return x < low ? low : x;
}""",
)
AT_MOST = Helper(
    "at_most",
    """
/* Returns x, but no more than high. NaN stays NaN. */
static $real at_most($real x, $real high)
{
    return x > high ? high : x;
}""",
)
CLIP = Helper(
    "clip",
    """
/* Returns x, held between low and high. NaN stays NaN. */
static $real clip($real x, $real low, $real high)
{
    return x < low ? low : (x > high ? high : x);
}""",
    operations=2,
)
MINIMUM = Helper(
    "minimum",
    """
/* Returns the smaller number, or NaN if either is NaN. */
static $real minimum($real a, $real b)
{
    return a < b || isnan(a) ? a : b;
}""",
    operations=2,
)
MAXIMUM = Helper(
    "maximum",
    """
/* Returns the larger number, or NaN if either is NaN. */
static $real maximum($real a, $real b)
{
    return a > b || isnan(a) ? a : b;
}""",
    operations=2,
)
SQUARED = Helper(
    "squared",
    """
static $real squared($real x)
{
    return x * x;
}""",
)
MODULO = Helper(
    "modulo",
    """
/* Returns Python's a % b, which has the sign of b. */
static $real modulo($real a, $real b)
{
    const $real rest = fmod$f(a, b);
    if (rest == 0.0$f) {
        return copysign$f(0.0$f, b);
    }
    return (rest < 0.0$f) != (b < 0.0$f) ? rest + b : rest;
}""",
    operations=4,
    library_calls=1,
)
FLOOR_DIVIDE = Helper(
    "floor_divide",
    """
/* Returns a divided by b and rounded down, as Python does, so that it agrees with a % b. */
static $real floor_divide($real a, $real b)
{
    if (b == 0.0$f) {
        return a / b;
    }
    const $real rest = fmod$f(a, b);
    const bool is_over = rest != 0.0$f && (rest < 0.0$f) != (b < 0.0$f);
    const $real quotient = (a - rest) / b - (is_over ? 1.0$f : 0.0$f);
    if (quotient == 0.0$f) {
        return copysign$f(0.0$f, a / b);
    }
    const $real whole = floor$f(quotient);
    return quotient - whole > 0.5$f ? whole + 1.0$f : whole;
}""",
    operations=11,
    library_calls=2,
)
TO_INDEX = Helper(
    "to_index",
    """
/* Returns x as an index from 0 to last. NaN gives 0. */
static int to_index($real x, int last)
{
    return x > 0.0$f ? (x < ($real)last ? (int)x : last) : 0;
}""",
    operations=3,
)
TO_INT32 = Helper(
    "to_int32",
    """
/* Returns a whole number as an integer, held within the range of its type. NaN gives 0. */
static int32_t to_int32($real x)
{
    if (fabs$f(x) < 2147483648.0$f) {
        return (int32_t)x;
    }
    return x > 0.0$f ? INT32_MAX : (x < 0.0$f ? INT32_MIN : 0);
}""",
    operations=3,
)
COUNT_UP_TO = Helper(
    "count_up_to",
    """
/* Returns how many of the ascending edges are at most x. NaN gives 0. */
static $real count_up_to($real x, const $real *edges, int size)
{
    int low = 0, high = size;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (READ_REAL(edges[middle]) <= x) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return ($real)low;
}""",
)
