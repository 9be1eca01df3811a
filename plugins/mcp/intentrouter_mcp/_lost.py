"""Why a server gave no answer, and whether the call had started there."""

import ssl
from collections.abc import Iterator

import httpx2
from mcp import ConnectionClosedError, MCPError

from ._endpoint import Endpoint
from ._http_client import HttpStatus

_TLS_REMEDY = "Check the url, or name a private authority's certificate in SSL_CERT_FILE"


class Lost(Exception):
    """No answer came. `is_outage` tells a server that is away from one that is wrongly set up.

    `sent` is false only if the call certainly never started at the server.
    """

    def __init__(
        self, reason: str, *, sent: bool, is_outage: bool = False, status: int | None = None
    ) -> None:
        super().__init__(reason)
        self.sent = sent
        self.is_outage = is_outage
        self.status = status


def lost_by(error: BaseException, endpoint: Endpoint, *, is_sent: bool) -> Lost:
    """Other people's exceptions can quote a header, so their text is mostly left out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        error = error.__cause__ or error
    is_outage, status = endpoint.url is not None, None
    match error:
        case HttpStatus():
            reason, is_outage, status = f"it answered {error}", error.is_outage, error.status
            is_sent = is_sent and error.may_have_run
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            reason = f"it could not be reached ({str(error) or 'timed out'})"
            is_sent = is_sent and error.request.method == "GET"  # as for a status
            if any(_is_wrong_tls(cause) for cause in _causes(error)):
                reason, is_outage = f"TLS failed ({error}). {_TLS_REMEDY}", False
        case httpx2.RequestError() | ConnectionClosedError():
            reason = "the connection broke" if is_outage else "its process ended"
        case TimeoutError():
            reason = f"it was not ready within connect_timeout={endpoint.connect_timeout:g} seconds"
        case OSError():
            reason = f"it could not be started ({error})"
        case Lost():
            reason, is_outage = str(error), False
        case MCPError():
            reason, is_outage = f"it refused the handshake with {error.message[:200]!r}", False
        case _:
            reason, is_outage = f"it does not speak MCP ({type(error).__name__})", False
    return Lost(reason, sent=is_sent, is_outage=is_outage, status=status)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_wrong_tls(error: BaseException) -> bool:
    """A certificate that is not trusted, or a port with no TLS. A handshake cut off is neither."""
    return type(error) in (ssl.SSLCertVerificationError, ssl.SSLError)
