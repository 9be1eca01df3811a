"""Reading the format's objects, field by field, out of plain data."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from .._values import checks
from .._values.intents import IntentRef, as_intent
from .._values.mappings import EMPTY
from .._values.numbers import RoundedFloat
from .._values.text import did_you_mean, fold_key, quoted
from ._faults import Fault
from ._parsing import spellings

T = TypeVar("T")

VERSION = "1.2"
_MINOR = int(VERSION.removeprefix("1."))
_VERSION_1 = re.compile(r"1(?:\.([0-9]{1,9}))?")
_JSON_NAMES: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "a number",
    float: "a number",
    RoundedFloat: "a number",
    bool: "true or false",
    type(None): "null",
}


class Message:
    """What a field's reader may need to know of the whole message."""

    def __init__(self, data: Any, text: str | None) -> None:
        self._data = data
        self._text = text
        self.is_from_later_version = False

    def read(self, record: "Record[T]", version_key: str) -> T:
        # The version comes first, since it decides what the other keys mean.
        for key, value in mapping(self._data, self).items():
            if key == version_key or fold_key(key) == fold_key(version_key):
                if value is not None and value != VERSION:
                    self._accept_version(key, value)
                break
        return record.read(self._data, self)

    def _accept_version(self, key: str, value: object) -> None:
        written = self.spelling(value) if isinstance(value, int | float) else value
        if not isinstance(written, str):
            raise Fault(f'Expected a version such as "{VERSION}".', key)
        if not (match := _VERSION_1.fullmatch(written)):
            raise Fault(
                f"Version {quoted(written)} of the format is not supported. "
                f'Send "{VERSION}", or upgrade intentrouter.',
                key,
            )
        self.is_from_later_version = int(match[1] or 0) > _MINOR

    def spelling(self, number: float) -> str:
        if isinstance(number, float) and self._text:
            return self._spellings[id(number)]
        return str(number)

    @cached_property
    def _spellings(self) -> dict[int, str]:
        return spellings(self._data, self._text or "")


Reader = Callable[[Any, Message], T]


class Record(Generic[T]):
    """An object with known keys. Each keyword names an argument of `build` and its reader.

    A field that is null counts as left out, unless its reader is `anything`.
    """

    def __init__(
        self,
        build: Callable[..., T],
        /,
        *,
        required: Iterable[str] = (),
        dropped: Iterable[str] = (),
        **readers: Reader[Any],
    ) -> None:
        self._build = build
        self._required = tuple(required)
        self._fields: dict[str, tuple[str, Reader[Any] | None]] = {
            _camel(name): (name, readers.get(name)) for name in (*readers, *dropped)
        }
        self._folded = {fold_key(key): field for key, field in self._fields.items()}

    def read(self, data: Any, message: Message) -> T:
        if type(data) is not dict:
            raise expected("an object", data)
        arguments = {}
        for key, value in data.items():
            try:
                name, read = self._fields.get(key) or self._respelt(key, data, message)
                if read is text and type(value) is str:  # most fields, so worth saving the call
                    arguments[name] = value
                elif read and (value is not None or read is anything):
                    arguments[name] = read(value, message)
            except Fault as fault:
                fault.under(key)
                raise
            except (TypeError, ValueError) as error:
                raise Fault(str(error), key) from None
        for name in self._required:
            if name not in arguments:
                raise Fault(f"The key {_camel(name)!r} is missing or null. Give it a value.")
        try:
            return self._build(**arguments)
        except (TypeError, ValueError) as error:
            raise Fault(str(error)) from None

    def _respelt(
        self, key: str, data: dict[str, Any], message: Message
    ) -> tuple[str, Reader[Any] | None]:
        folded = fold_key(key)
        if folded not in self._folded:
            if message.is_from_later_version:
                return key, None
            known = (known for known, (_, read) in self._fields.items() if read)
            raise Fault(f"Unknown key {quoted(key)}.{did_you_mean(key, known) or ' Remove it.'}")
        for other in data:
            if other != key and fold_key(other) == folded:
                raise Fault(f"The key {quoted(key)} is a duplicate of {quoted(other)}. Keep one.")
        return self._folded[folded]


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields worth writing. A reader takes the others to be null or empty."""
    return {
        key: value
        for key, value in fields.items()
        if value is not None and value is not EMPTY and value != ()
    }


def expected(what: str, value: object) -> Fault:
    return Fault(f"Expected {what}, not {_JSON_NAMES[type(value)]}.")


def anything(value: Any, message: Message) -> Any:
    return value


def _only(what: str, *kinds: type) -> Reader[Any]:
    def read(value: Any, message: Message) -> Any:
        if type(value) not in kinds:
            raise expected(what, value)
        return value

    return read


text: Reader[str] = _only("a string", str)
flag: Reader[bool] = _only("true or false", bool)
number: Reader[float] = _only("a number", int, float, RoundedFloat)
mapping: Reader[dict[str, Any]] = _only("an object", dict)


def whole_number(value: Any, message: Message) -> int:
    if number(value, message) % 1:
        raise Fault("Expected a whole number, not a fraction.")
    return int(value)


def name(value: Any, message: Message) -> str:
    return checks.name("The name", text(value, message))


def version(value: Any, message: Message) -> str:
    return message.spelling(value) if type(value) in (int, float) else text(value, message)


def moment(value: Any, message: Message) -> datetime:
    try:
        given = datetime.fromisoformat(text(value, message).upper())
    except ValueError:
        raise Fault('Expected an ISO 8601 time such as "2030-01-31T12:00:00Z".') from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def parsed(parse: Callable[[str], T]) -> Reader[T]:
    return lambda value, message: parse(text(value, message))


def array(read: Reader[T]) -> Reader[tuple[T, ...]]:
    def read_each(values: Any, message: Message) -> tuple[T, ...]:
        if type(values) is not list:
            raise expected("an array", values)
        items = []
        try:
            for value in values:
                items.append(read(value, message))
        except Fault as fault:
            fault.under(len(items))
            raise
        except ValueError as error:
            raise Fault(str(error), len(items)) from None
        return tuple(items)

    return read_each


def shorthand(parse: Callable[[str], T], record: Record[T]) -> Reader[T]:
    """An object for which a string can stand."""

    def read(value: Any, message: Message) -> T:
        if type(value) is str:
            return parse(value)
        if type(value) is not dict:
            raise expected("a string or an object", value)
        return record.read(value, message)

    return read


def _intent(name: str, version: str = "1.0") -> IntentRef:
    return as_intent(name) if version == "1.0" else IntentRef(name, version)  # the first is cached


intent = shorthand(as_intent, Record(_intent, required=["name"], name=text, version=version))
names = array(name)
