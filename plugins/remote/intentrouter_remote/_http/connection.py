"""One kept-alive connection, whose waits end as soon as its call is out of time or cancelled."""

import ssl
from contextlib import AbstractContextManager, suppress
from typing import Any

import httpcore

from .._calls import Call
from .._proxy import Cancelled

_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 5.0
_LOOK_SECONDS = 0.1


class Connection(httpcore.SyncBackend):
    """It follows no redirect, keeps no cookie and uses no proxy."""

    call: Call

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._pool = httpcore.ConnectionPool(
            ssl_context=tls, keepalive_expiry=_IDLE_SECONDS, network_backend=self
        )

    def request(
        self, method: str, url: str, headers: dict[str, str], call: Call
    ) -> AbstractContextManager[httpcore.Response]:
        self.call, seconds = call, max(call.left(), 0.001)
        limits = {"connect": min(seconds, _CONNECT_SECONDS), "write": seconds}
        return self._pool.stream(
            method,
            url,
            headers=list(headers.items()),
            content=call.message.encode() or None,
            extensions={"timeout": limits},
        )

    def close(self) -> None:
        self._pool.close()

    def connect_tcp(self, *args: Any, **kwargs: Any) -> httpcore.NetworkStream:
        return _Stream(super().connect_tcp(*args, **kwargs), self)


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, connection: Connection) -> None:
        self._stream = stream
        self._connection = connection

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        call = self._connection.call
        while seconds := call.left():
            if call.is_cancelled():
                raise Cancelled(sent=True)
            with suppress(httpcore.ReadTimeout):
                return self._stream.read(max_bytes, min(seconds, _LOOK_SECONDS))
        raise httpcore.ReadTimeout

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, timeout)

    def close(self) -> None:
        self._stream.close()

    def start_tls(self, *args: Any, **kwargs: Any) -> httpcore.NetworkStream:
        return _Stream(self._stream.start_tls(*args, **kwargs), self._connection)

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
