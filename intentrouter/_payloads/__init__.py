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

    Besides a value of the type itself, it takes these:

    - `str`, `bool` and `bytes` take nothing else. `bytes` have no JSON form until you register one.
    - `int` takes a whole float such as `3.0`, up to `2**53`, and `float` takes an integer. Neither
      takes a bool, a string, NaN or infinity. numpy's numbers count as Python's.
    - `Decimal` takes a string, an integer, or a float of up to 15 digits, but no NaN or infinity.
    - `datetime`, `date` and `time` take ISO 8601 text, but no number. A date is no datetime, nor
      the reverse.
    - `UUID` and `Path` take a string.
    - An enum or a `Literal` takes a member's value, and not its name.
    - `list`, `tuple`, `deque`, `Sequence` and `NamedTuple` take a list or a tuple. `set` and
      `frozenset` take a set too.
    - `dict` and `Mapping` take a mapping, with `"7"` for the key `7`.
    - A dataclass, attrs class or TypedDict takes a mapping, or another class with its fields. It
      may be generic or recursive.
    - A pydantic model follows its own rules, but a strict one still takes its JSON form, such as a
      string for a `datetime`. Models are written under their aliases.

    An instance is checked and passed on as it is, so `Item(qty=2.0)` is refused where `{"qty":
    2.0}` is converted. If a class's own validator raises, only the exception's type is shown.

    In a union, a value that already has a member's type stays as it is, so a string in `date | str`
    stays a string. Between classes, `Literal` fields decide first, then required keys, then the
    number of known keys. A tie is refused.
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
