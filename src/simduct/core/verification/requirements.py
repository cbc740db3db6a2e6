"""Requirements on a response, and the tolerances of parameters within which they must hold."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from simduct.core.errors import InputError, require_count, suggest
from simduct.core.values import as_mapping, split_element
from simduct.core.verification.cases import Amount, Case, one_quantity, seconds

MOST_CASES = 100
MOST_TOLERANCES = 10  # Each doubles the number of corners.

METRICS = "overshoot", "settling_time", "steady_error", "ripple", "peak", "effort"
PERCENT = "%", "percent"

Tolerance: TypeAlias = str | tuple[Amount, Amount]
"""A spread around the nominal value, such as "20%" or "0.5 V"; or the two ends of a range."""

_NEED_REFERENCE = METRICS[:3]


@dataclass(frozen=True, eq=False)
class Requirement:
    """Upper limits on how a signal responds, such as `overshoot="5%"` or `ripple="50 mV"`.

    A percentage is of the reference's step. If the reference does not step, as under a load step,
    it is of the reference itself. What happens before a case's first step is not measured.

    Args:
        signal: The name of any signal of the task or the model, which may be an action. Of an
            array, name one element, as in "angle[1]".
        reference: The signal that it should follow, or the value that it should keep.
        overshoot: How far it may pass a reference that steps; otherwise, how far it may deviate
            to either side.
        settling_time: The time from a step until it stays within `band` of the reference.
        band: The distance from the reference that counts as settled, to each side.
        steady_error: How far its mean is from the reference in the last fifth of a response.
        ripple: Its swing from peak to peak in the last fifth of a response.
        peak: Its largest magnitude.
        effort: Its root mean square.
        cases: The name of the case that this applies to, or several names. By default, all cases.
    """

    signal: str
    reference: Amount | None = None
    _: KW_ONLY
    overshoot: Amount | None = None
    settling_time: Amount | None = None
    band: Amount = "2%"
    steady_error: Amount | None = None
    ripple: Amount | None = None
    peak: Amount | None = None
    effort: Amount | None = None
    cases: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.signal, str):
            raise InputError(f"A Requirement begins with a signal's name, not {self.signal!r}.")
        what = f'The requirement on "{self.signal}"'
        if not self.limits:
            raise InputError(f"{what} has no limit. Give it one of {', '.join(METRICS)}.")
        for metric, limit in {**self.limits, "band": self.band}.items():
            label = f'The {metric} of "{self.signal}"'
            if metric == "settling_time":
                seconds(label, limit)
            elif one_quantity(label, limit)[0] <= 0:
                raise InputError(
                    f"{label} must be above 0, not {limit!r}: no simulation is exact. "
                    'For none at all, give a small limit such as "0.01%".'
                )
            if metric in _NEED_REFERENCE and self.reference is None:
                raise InputError(
                    f"{what} limits its {metric}, and so needs a reference: the name of a signal, "
                    f'or a value, as in Requirement("{self.signal}", "target", {metric}=...).'
                )
        if self.reference is not None and not self.follows_signal:
            one_quantity(f'The reference of "{self.signal}"', self.reference)
        if not isinstance(self.cases, str | list | tuple):
            raise InputError(f"{what} needs a name or a list as its cases, not {self.cases!r}.")

    @property
    def limits(self) -> dict[str, Amount]:
        """The limits that were given, by metric."""
        return {name: limit for name in METRICS if (limit := getattr(self, name)) is not None}

    @property
    def follows_signal(self) -> bool:
        """Whether the reference is a signal's name, and not a value."""
        return isinstance(self.reference, str) and split_element(self.reference)[0].isidentifier()

    @property
    def case_names(self) -> Sequence[str]:
        """The cases that it is confined to; none if it applies to all."""
        return [self.cases] if isinstance(self.cases, str) else self.cases


def tolerance_ends(name: str, given: object) -> tuple[list[tuple[float, str | None]], bool]:
    """Return a tolerance's two ends with their units, and whether they count from the nominal."""
    what = f'The tolerance of "{name}"'
    if isinstance(given, list | tuple) and len(given) == 2:
        ends = [one_quantity(what, end) for end in given]
        percentages = [value for value, unit in ends if unit in PERCENT]
        if len(percentages) == 1 or (percentages and not ends[0][0] <= 0 <= ends[1][0]):
            raise InputError(
                f'{what} is {given!r}. Give two values, as in ("11 V", "13 V"), or two percentages '
                'around the nominal value, as in ("-10%", "+30%").'
            )
        return ends, bool(percentages)
    if isinstance(given, str):
        spread = given.strip().removeprefix("\N{PLUS-MINUS SIGN}").removeprefix("+/-")
        value, unit = one_quantity(what, spread)
        if value > 0 and unit and not spread.startswith("+"):
            return [(-value, unit), (value, unit)], True
    raise InputError(
        f'{what} must be a spread to both sides, such as "20%" or "0.5 V", or a range such as '
        f'("11 V", "13 V") or ("-10%", "+30%"); not {given!r:.80}.'
    )


def check_declarations(
    cases: Mapping[str, Case],
    requirements: Sequence[Requirement],
    tolerances: Mapping[str, Tolerance],
) -> None:
    """Raise for a mistake in the form of a problem's declarations."""
    require_count("The number of cases", len(as_mapping("cases", cases)), MOST_CASES, least=0)
    for name, case in as_mapping("cases", cases).items():
        if not (isinstance(name, str) and name.strip() and isinstance(case, Case)):
            raise InputError(
                f'cases must map names to cases, as in {{"load step": Case(...)}}, but it has '
                f"{name!r}: {case!r:.80}."
            )
    listed = isinstance(requirements, list | tuple)
    if not (listed and all(isinstance(each, Requirement) for each in requirements)):
        raise InputError(f"requirements must be a list of Requirement, not {requirements!r:.80}.")
    for requirement in requirements:
        for name in requirement.case_names:
            if not (isinstance(name, str) and name in (cases or {})):
                raise InputError(
                    f'The requirement on "{requirement.signal}" is for the case "{name}", which '
                    f"the problem does not have. {suggest(name, cases or {})}"
                )
    if len(as_mapping("tolerances", tolerances)) > MOST_TOLERANCES:
        raise InputError(
            f"{len(tolerances)} tolerances would give 2^{len(tolerances)} corners; the limit is "
            f"{MOST_TOLERANCES} tolerances. Keep those that matter most."
        )
    for name, given in as_mapping("tolerances", tolerances).items():
        tolerance_ends(name, given)
