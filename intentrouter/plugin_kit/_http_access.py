"""Whom a router's HTTP servers answer: the token, the address and web pages."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

from .._values import checks
from .._values.errors import ConfigError

TOKEN_VARIABLE = "INTENTROUTER_TOKEN"

_HOST_AND_PORT = r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?"
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


def check_token(token: str | None) -> str | None:
    """A bearer token, less the white space around it: one read from a file ends with a newline."""
    if token is None:
        return None
    token = checks.instance("token", token, str).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError(
            "A token must be ASCII text without spaces, and not empty. "
            "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        )
    return token


def read_token(variable: str = TOKEN_VARIABLE) -> str | None:
    """The bearer token in an environment variable, or None if that is not set."""
    try:
        return check_token(os.environ.get(variable))
    except ValueError as error:
        raise ConfigError(f"In the environment variable {variable!r}: {error}") from None


class HttpRefusal(NamedTuple):
    """What a server answers in place of doing what was asked."""

    status: int
    reason: str
    headers: tuple[tuple[str, str], ...] = ()


class HttpAccess:
    """A server answers whoever has its token. Without one, only programs on this machine."""

    def __init__(self, token: str | None) -> None:
        self.token = check_token(token)

    def check_host(self, host: str) -> None:
        """Raises `ValueError` if listening on `host` would let strangers in."""
        if self.token is None and not _is_loopback(host):
            raise ValueError(
                f"Anyone who can reach {host!r} could call every agent as any tenant. "
                f"Set {TOKEN_VARIABLE} to a long random secret, or leave out --host."
            )

    def listen(self, host: str, port: int) -> tuple[socket.socket, str]:
        """A listening socket and its URL. Raises `ValueError` for an unsafe or unusable address."""
        self.check_host(host)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
            raise ValueError(
                f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
            ) from error
        address, port = listener.getsockname()[:2]
        return listener, f"http://{f'[{address}]' if ':' in address else address}:{port}"

    def refusal(self, client: str | None, headers: Mapping[str, str]) -> HttpRefusal | None:
        """None if the request may go on. `client` is its address, which a Unix socket lacks.

        The names of `headers` may be in any case, with `-` or `_`.
        """
        headers = {name.lower().replace("_", "-"): value for name, value in headers.items()}
        if self.token is not None:
            if _has_token(headers, self.token):
                return None
            reason = "The token is missing or wrong. Send the header Authorization: Bearer <token>."
            return HttpRefusal(401, reason, (("WWW-Authenticate", "Bearer"),))
        if (sender := _stranger(client, headers)) is None:
            return None
        return HttpRefusal(403, f"This server has no token, so it refuses requests from {sender}.")


def _has_token(headers: Mapping[str, str], token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
    return matches and scheme.lower() == "bearer"


def _stranger(client: str | None, headers: Mapping[str, str]) -> str | None:
    """Who sent the request, unless it was a program on this machine."""
    is_proxied = any(name.startswith(_PROXY_HEADERS) for name in headers)
    if is_proxied or (client and not _is_loopback(client)):
        return "another machine, or through a proxy"
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        return "a web page"
    host = re.fullmatch(_HOST_AND_PORT, headers.get("host", ""))
    if not (host and _is_loopback(host[1] or host[2])):  # a page can point its own name here
        return "a client whose Host is not localhost or a loopback address"
    return None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
