"""A wait's time and type. They travel in a header, so they are no part of the step's identity."""

import json
import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta

import attrs

ASK, SLEEP, WAIT_FOR, START = "human.ask", "durable.sleep", "durable.wait_for", "durable.start"
HEADER = "Durable-Terms"


@attrs.frozen
class Terms:
    after: float | None = None  # seconds from the first run, by the store's clock
    at: float | None = None
    answer_type: str | None = None  # as `describe` gives it

    @classmethod
    def until(cls, name: str, when: object, answer_type: str | None = None) -> "Terms":
        if when is None:
            return cls(answer_type=answer_type)
        if isinstance(when, timedelta):
            return cls(after=when.total_seconds(), answer_type=answer_type)
        if not isinstance(when, datetime):
            raise TypeError(
                f"{name} must be a timedelta or a datetime, not {type(when).__name__}. "
                "Write, for example, timedelta(hours=2)."
            )
        if when.utcoffset() is None:
            raise ValueError(f"{name} has no time zone. Give it one, such as tzinfo=UTC.")
        return cls(at=when.timestamp(), answer_type=answer_type)

    @classmethod
    def read(cls, headers: Mapping[str, str], *, inherited: Mapping[str, str]) -> "Terms":
        """Follow-ups inherit headers, and a request's sender must not set its waits' terms."""
        if headers.get(HEADER) in (None, inherited.get(HEADER)):
            return cls()
        return cls(**json.loads(headers[HEADER])["terms"])

    def as_headers(self) -> dict[str, str]:
        # With an id, so that it never equals an inherited one.
        return {HEADER: json.dumps({"terms": attrs.asdict(self), "id": uuid.uuid4().hex})}

    def moment(self, now: float) -> float | None:
        moment = self.at if self.after is None else now + self.after
        return None if moment is None else min(max(moment, 0), _LATEST)


_LATEST = datetime.fromisoformat("9999-01-01T00:00Z").timestamp()  # it must be a datetime again
