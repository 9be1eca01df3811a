"""The bearer token, as both ends take it."""

import os
import re

from intentrouter import ConfigError

from .. import _arguments as arguments

TOKEN_VARIABLE = "INTENTROUTER_TOKEN"


def checked_token(token: str | None) -> str | None:
    """White space around it is dropped, since a token read from a file ends with a newline."""
    if token is None:
        return None
    token = arguments.instance("token", token, str).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError(
            "A token must be ASCII text without spaces, and not empty. "
            "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
        )
    return token


def token_from(variable: str) -> str | None:
    try:
        return checked_token(os.environ.get(variable))
    except ValueError as error:
        raise ConfigError(f"In the environment variable {variable!r}: {error}") from None
