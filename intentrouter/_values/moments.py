"""Times, kept as a clock reading until someone asks for a `datetime`."""

from datetime import UTC, datetime

Moment = datetime | float


def as_datetime(moment: Moment | None) -> datetime | None:
    return datetime.fromtimestamp(moment, UTC) if isinstance(moment, float) else moment
