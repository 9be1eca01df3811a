"""The cattrs converter behind typed payloads and the wire. `strict.py` puts it together."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import cattrs


def make_converter() -> "cattrs.Converter":
    """A new converter that coerces nothing and unstructures to JSON forms.

    Register hooks for your own types on it, then pass it as `converter=`.
    """
    from .strict import strict_converter  # only typed payloads pay for importing cattrs

    return strict_converter()


def check_converter(converter: object) -> None:
    from .strict import StrictConverter

    if not isinstance(converter, StrictConverter):
        raise TypeError(
            "converter must come from make_converter(), since a plain one coerces silently. "
            "Register your hooks on the one that it returns."
        )


@cache
def default_converter() -> "cattrs.Converter":
    """Shared by every router that was given none, so nothing may be registered on it."""
    return make_converter()
