"""Writes a moment, which is seconds since 1970, for people to read."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_text(seconds: float) -> str:
    """Return the date and time in UTC; or the seconds, if they lie outside the calendar."""
    try:
        return (_EPOCH + timedelta(seconds=float(seconds))).isoformat(" ").removesuffix("+00:00")
    except (OverflowError, ValueError):
        return f"{seconds} s"
