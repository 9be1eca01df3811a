"""Counts that processes share through Redis, and leaving a server alone once it has failed."""

import re
from collections.abc import Callable
from time import monotonic, time
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from limits import RateLimitItem
from limits.errors import ConfigurationError
from limits.storage import RedisStorage

from intentrouter import ConfigError
from intentrouter.plugin_kit import Request, did_you_mean, printable

from ._policy import LOCK, log

T = TypeVar("T")

PAUSE = 1.0  # seconds for which a server that has failed is left alone
_TIMEOUT = 1.0  # seconds to wait for it, unless the URL says otherwise
_STALL = 0.05  # a failure that took this many seconds has kept its request waiting

_SCHEMES = ("redis", "rediss", "redis+unix")
_OPTIONS: dict[str, Any] = {
    "socket_timeout": _TIMEOUT,
    "socket_connect_timeout": _TIMEOUT,
    "max_connections": 100_000,  # past redis's default of 100, a burst would pass for an outage
}


class Away(Exception):
    """Redis has failed, just now or a moment ago."""


class Server:
    """The health of one server, which all the limits on it share."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._paused_until: float | None = None  # None while it works
        self._stalls = False

    @property
    def is_down(self) -> bool:
        return self._paused_until is not None

    @property
    def has_just_stalled(self) -> bool:
        return self._stalls and monotonic() < (self._paused_until or 0)

    def take_probe(self) -> bool:
        """After a pause, one caller finds out whether the server is back."""
        with LOCK:
            if monotonic() < (self._paused_until or 0):
                return False
            if self.is_down:
                self._paused_until = monotonic() + _TIMEOUT + PAUSE
            return True

    def failed(self, cause: str, *, stalled: bool) -> None:
        with LOCK:
            was_down = self.is_down
            self._paused_until, self._stalls = monotonic() + PAUSE, stalled
        if not was_down:
            log.error(
                "Redis at %s has failed. Until it is back, limits count in this process's memory, "
                "and those with fail_closed refuse. %s",
                self.address,
                cause,
            )

    def took_a_write(self) -> None:
        with LOCK:
            was_down, self._paused_until = self.is_down, None
        if was_down:
            log.info("Redis at %s is back.", self.address)


_servers: WeakValueDictionary[str, Server] = WeakValueDictionary()


class Redis:
    """One limit's database. Nothing connects until `connect`."""

    def __init__(self, url: str, rate: RateLimitItem) -> None:
        self._storage, self._rate = _open(url), rate
        self._client: Any = self._storage.storage
        settings = self._client.connection_pool.connection_kwargs
        host, port = settings.get("host", "localhost"), settings.get("port", 6379)
        address = settings.get("path") or f"{host}:{port}"
        self.database = address, settings.get("db", 0)
        self._password = settings.get("password")
        with LOCK:
            self._server = _servers.setdefault(address, Server(address))

    def connect(self) -> None:
        """Raise if the server rejects the URL. One that is merely away may come back."""
        if self._server.has_just_stalled:
            return
        began = monotonic()
        try:
            self.try_a_write()
        except self._storage.base_exceptions as error:
            if self._is_rejection(error):
                raise ConfigError(
                    f"Redis at {self._server.address} rejects this limit's storage URL. Check its "
                    f"user, password and database number. {self._cause(error)}"
                ) from None
            self._server.failed(self._cause(error), stalled=monotonic() - began >= _STALL)
        else:
            self._server.took_a_write()

    def use(self, request: Request, work: Callable[["Redis"], T]) -> T:
        """Do the work, or raise `Away`. No root waits twice for a server that stalls."""
        server, notes = self._server, request.root.state
        is_probe = server.is_down
        if is_probe and (server in notes or not server.take_probe()):
            raise Away
        began = monotonic()
        try:
            if is_probe:
                self.try_a_write()
            result = work(self)
        except self._storage.base_exceptions as error:
            if stalled := monotonic() - began >= _STALL:
                notes[server] = "has waited"
            server.failed(self._cause(error), stalled=stalled)
            raise Away from None
        if is_probe:
            server.took_a_write()
        return result

    def try_a_write(self) -> None:
        """A replica and a full server answer reads, so only a write shows that it can count."""
        self._storage.incr("intentrouter/probe", expiry=1, amount=0)

    def requests_full_for(self, key: str) -> float | None:
        amount, length = self._rate.amount, self._rate.get_expiry()
        oldest, taken = self._storage.get_moving_window(self._rate.key_for(key), amount, length)
        return max(0.0, oldest + length - time()) if taken >= amount else None

    def take_place(self, key: str) -> bool:
        rate = self._rate
        return self._storage.acquire_entry(rate.key_for(key), rate.amount, rate.get_expiry())

    def give_place_back(self, key: str) -> None:
        self._client.lpop(self._stored(key))  # `limits` keeps a list of times, the newest first

    def tokens_spent(self, key: str) -> tuple[int, float]:
        """With the time at which their window ends."""
        now, stored = time(), self._stored(key)
        spent, left = self._client.pipeline(transaction=False).get(stored).pttl(stored).execute()
        return int(spent or 0), now + left / 1000

    def add_tokens(self, key: str, tokens: int) -> None:
        self._storage.incr(self._rate.key_for(key), self._rate.get_expiry(), tokens)

    def _stored(self, key: str) -> str:
        return self._storage.prefixed_key(self._rate.key_for(key))

    def _is_rejection(self, error: Exception) -> bool:
        from redis import exceptions  # an optional package

        denials = (
            exceptions.AuthenticationError,
            exceptions.AuthenticationWrongNumberOfArgsError,
            exceptions.NoPermissionError,
        )
        # These have no class of their own.
        words = "DB index|SELECT is not allowed|WRONGPASS|NOAUTH"
        return isinstance(error, denials) or re.search(words, str(error)) is not None

    def _cause(self, error: Exception) -> str:
        # Redis repeats the start of a command that it does not know, be that a password.
        text = str(error).partition(", with args beginning")[0]
        if self._password:
            text = text.replace(self._password, "***")
        return printable(f"{type(error).__name__}: {text}")


def _open(url: str) -> RedisStorage:
    """No message repeats the URL, which may hold a password."""
    scheme = url.partition("://")[0]
    if scheme not in _SCHEMES:
        hint = did_you_mean(f"{scheme}://", [f"{each}://" for each in ("memory", *_SCHEMES)])
        raise ValueError(f'storage must be "memory://" or the URL of a Redis server.{hint}')
    try:
        storage = RedisStorage(url, **_OPTIONS)
        storage.storage.connection_pool.make_connection()  # it checks the URL's options
    except ConfigurationError:
        raise ValueError(
            "This storage needs the redis package. "
            "Run: pip install 'intentrouter-resilience[redis]'"
        ) from None
    except (TypeError, ValueError):
        raise ValueError(
            'storage must be a URL, such as "redis://:password@host:6379/0?socket_timeout=2". '
            "Check its port and its options."
        ) from None
    # The redis package would take any other path for database 0.
    if scheme != "redis+unix" and not re.fullmatch("/?[0-9]*/?", urlsplit(url).path):
        raise ValueError('The database in storage must be a number, as in "redis://host:6379/0".')
    return storage
