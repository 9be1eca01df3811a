"""A call to another router, as each transport is handed it, and what all of them can run into."""

import ssl
from collections.abc import Callable
from time import monotonic
from typing import Protocol

import attrs

from ._proxy import TransportError

_LASTING_TLS_FAULTS = {
    "CERTIFICATE_VERIFY_FAILED": "shows a certificate that is not trusted",
    "RECORD_LAYER_FAILURE": "does not speak TLS",
    "WRONG_VERSION_NUMBER": "does not speak TLS",
    "SSLV3_ALERT_HANDSHAKE_FAILURE": "refuses the TLS handshake",
    "TLSV13_ALERT_CERTIFICATE_REQUIRED": "wants a client certificate",
    "TLSV1_ALERT_PROTOCOL_VERSION": "has no TLS version in common with this host",
    "UNSUPPORTED_PROTOCOL": "has no TLS version in common with this host",
    "TLSV1_UNRECOGNIZED_NAME": "has no certificate for that name",
}


@attrs.define
class Call:
    message: str
    allowed: float  # the seconds in which it must be done
    grace: float = 0  # how much longer the host waits for the answer
    notice: float = 0  # how much earlier it must know that the call has not begun
    is_cancelled: Callable[[], bool] = lambda: False
    on_event: Callable[[bytes], None] | None = None  # if someone streams
    may_repeat: bool = False
    sent_before: bool = False
    due: float = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.due = monotonic() + self.allowed

    @property
    def expires(self) -> float:
        return self.due + self.grace

    def left(self) -> float:
        return max(0.0, self.expires - monotonic())


class Peer(Protocol):
    """A way to another router. Its calls raise `TransportError`."""

    label: str  # for messages and `node_id`; it holds no secret

    def describe(self, seconds: float) -> bytes:
        """The listing of its agents."""

    def send(self, call: Call) -> bytes:
        """The response to an envelope."""

    def hang_up(self) -> None:
        """Close the connections: the idle ones now, the others when their calls end."""


class Misconfigured(TransportError):
    """Something answers, but not as a peer should. `check()` reports it."""


class Refused(Misconfigured):
    """Waiting does not mend it, so at start-up it is an error."""

    def __init__(self, reason: str, *, sent: bool = False) -> None:
        super().__init__(reason, sent=sent, retryable=False)


def tls_fault(error: BaseException | None) -> str | None:
    """What the other end does wrong, if a lasting TLS fault is behind the error."""
    while error is not None:
        if isinstance(error, ssl.SSLError):
            fault = _LASTING_TLS_FAULTS.get(getattr(error, "reason", ""))
            detail = getattr(error, "verify_message", None)
            return f"{fault} ({detail})" if fault and detail else fault
        error = error.__cause__ or error.__context__
    return None
