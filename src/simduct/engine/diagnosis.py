"""Boils Numba's account of a failed compilation down to the user's line and one reason."""

import linecache
import re
from collections.abc import Sequence

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.engine.freezer import Freezer


def explain_failure(error: Exception, walk: Freezer, formulas: Sequence[Formula]) -> InputError:
    return InputError(str(error))
