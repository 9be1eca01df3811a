"""The cattrs converter behind typed payloads and the wire. `strict.py` puts it together."""

from collections.abc import Callable
from functools import cache
from typing import Any

from cattrs import Converter

from .schemas import SchemaWriter
from .strict import StrictConverter, strict_converter


def make_converter() -> Converter:
    """A new converter that coerces nothing and unstructures to JSON forms.

    Register hooks for your own types on it, then pass it as `converter=`. A hook gets the JSON
    form, and is not called for a value that is already an instance of its class. A hook for a whole
    class decides for itself about unknown keys.

    cattrs' converter-wide options, such as `omit_if_default` and `use_alias`, have no effect. To
    rename keys, register a hook made with `cattrs.gen.make_dict_structure_fn`.
    """
    return strict_converter()


def json_schema(
    type_: Any,
    /,
    *,
    converter: Converter | None = None,
    forbid_extra: bool = False,
    output: bool = False,
    fallback: Callable[[Any], dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """The JSON Schema of what `input=type_` takes, or with `output`, of how its values are written.

    `fallback` gives the schema of each type whose JSON form is unknown, such as one with a hook on
    `converter`. Without it such a type allows anything. Raises `RegistrationError` for a type
    that cannot be built.

    `forbid_extra` allows no unknown keys. `output` adds computed fields, and uses a model's
    serialisation aliases.

    What other languages' validators would read differently goes into the `description`: every
    `format` but `date` and `uuid`, a `multipleOf` that is not a whole number, a `pattern` in an
    output schema, and one that Python and JavaScript read differently. Every array has `items`, and
    every object has `properties`.
    """
    converter = default_converter() if converter is None else converter
    check_converter(converter)
    return SchemaWriter(converter, forbid_extra, output, fallback or (lambda _: {})).write(type_)


def check_converter(converter: object) -> None:
    if not isinstance(converter, StrictConverter):
        raise TypeError(
            "converter must come from make_converter(), since a plain one coerces silently. "
            "Register your hooks on the one that it returns."
        )


@cache
def default_converter() -> Converter:
    """Shared by every router that was given none, so nothing may be registered on it."""
    return make_converter()
