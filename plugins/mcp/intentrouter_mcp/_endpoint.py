"""Where a tool server is, and how to get to it."""

import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

import attrs

from intentrouter import IntentRef
from intentrouter.plugin_kit import check_seconds, check_type

MAX_PREFIX = 100

_CHECK_COMMAND = "Check its command (one word to an item), env and cwd, and its stderr."
_CHECK_URL = "Check its headers, and that url is for Streamable HTTP: most end in /mcp, not /sse."


@attrs.frozen(kw_only=True, repr=False)  # it holds secrets
class Endpoint:
    """Checks the arguments of `mcp_agents`. No message quotes a value that could be a secret."""

    prefix: str
    command: Sequence[str | os.PathLike[str]] | None
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    url: str | None
    headers: Mapping[str, str] | None
    connect_timeout: float

    def __attrs_post_init__(self) -> None:
        check_type("prefix", self.prefix, str)
        if IntentRef(self.prefix).name != self.prefix.strip(".")[:MAX_PREFIX] or "@" in self.prefix:
            raise ValueError(
                f"prefix must be a name like 'files': at most {MAX_PREFIX} characters, "
                "with no version and no dot at either end."
            )
        check_seconds("connect_timeout", self.connect_timeout)
        if (self.command is None) == (self.url is None):
            raise ValueError("Give either command, to start a server, or url, to reach one.")
        if self.url is None:
            self._check_command()
        else:
            self._check_url()

    @property
    def remedy(self) -> str:
        return _CHECK_URL if self.url else _CHECK_COMMAND

    def _check_command(self) -> None:
        if self.headers is not None:
            raise ValueError("headers go with url. Give a command its secrets in env.")
        words = self.command if isinstance(self.command, list | tuple) else ()
        if not words or not all(isinstance(word, str | os.PathLike) for word in words):
            raise TypeError('command must be a list of strings, as in ["python", "server.py"].')
        if not isinstance(self.cwd, str | os.PathLike | None):
            raise TypeError("cwd must be a path.")
        _check_table("env", self.env, r"[^=\0]+", r"[^\0]*")

    def _check_url(self) -> None:
        if self.env is not None or self.cwd is not None:
            raise ValueError("env and cwd go with command. Give a url its secrets in headers.")
        parts = urlsplit(self.url if isinstance(self.url, str) else "")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must start with http:// or https://, and name a host.")
        if re.search(r"\s", str(self.url)):
            raise ValueError("url has white space in it. Look for a line break at its end.")
        if "@" in parts.netloc or "${" in parts.geturl():
            raise ValueError("url takes no password or variable, as URLs get logged. Use headers.")
        _check_table("headers", self.headers, r"[\w!#$%&'*+.^`|~-]+", r"([!-~]([ -~]*[!-~])?)?")


def _check_table(what: str, table: object, names: str, values: str) -> None:
    if table is None:
        return
    if not isinstance(table, Mapping):
        raise TypeError(f"{what} must map names to strings.")
    for name, value in table.items():
        if not (isinstance(name, str) and re.fullmatch(names, name, re.ASCII)):
            raise ValueError(f"A name in {what} is empty, or has a character that it cannot have.")
        if not isinstance(value, str):
            raise TypeError(f"{what}[{name!r}] must be a string. Put it in quotes.")
        if not re.fullmatch(values, value):
            raise ValueError(
                f"{what}[{name!r}] has a character that cannot be sent. "
                "Look for a line break, or a space at either end."
            )
