"""Intent names, and the patterns that match them."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import attrs

from . import checks
from .slips import one_slip
from .text import quoted

DEFAULT_VERSION = "1.0"
ANY = "*"

_VERSION = re.compile(r"[0-9A-Za-z][0-9A-Za-z.+_-]{0,49}")


def _version(text: str) -> str:
    if not _VERSION.fullmatch(checks.instance("An intent's version", text, str)):
        raise ValueError(f"{quoted(text)} is not a version. Write it like '2.0'.")
    return f"{text}.0" if text.isdigit() else text


class _WithContract:
    """Not a field of `IntentRef`, since fields are written wherever one is part of a payload."""

    __slots__ = ("contract",)
    contract: Any


@attrs.frozen(init=False, eq=False)
class IntentRef(_WithContract):
    """An intent's name and version. It prints as, and equals, `name` or `name@version`.

    `contract` is the sender's, and None for a request that came by name or over the wire.
    """

    name: str
    version: str
    _text: str = attrs.field(init=False, repr=False)

    def __init__(self, name: str, version: str = DEFAULT_VERSION) -> None:
        bare, marked, written = checks.instance("An intent", name, str).partition("@")
        bare = checks.name("An intent's name", bare)
        if ANY in bare:
            raise ValueError(
                f"The intent {bare!r} has a '*'. Only capabilities and routes take patterns."
            )
        version = _version(version)
        if marked:
            if version not in (DEFAULT_VERSION, _version(written)):
                raise ValueError(f"{name!r} and version={version!r} disagree. Give one version.")
            version = _version(written)
        text = bare if version == DEFAULT_VERSION else f"{bare}@{version}"
        object.__setattr__(self, "name", bare)
        object.__setattr__(self, "version", version)
        object.__setattr__(self, "contract", None)
        object.__setattr__(self, "_text", text)

    @property
    def is_topic(self) -> bool:
        """Was it sent as a `Topic`?"""
        return self.contract is not None and self.contract.is_topic

    def _under(self, contract: object) -> "IntentRef":
        ref = IntentRef(self._text)
        object.__setattr__(ref, "contract", contract)
        return ref

    def __reduce__(self) -> tuple[Any, ...]:
        return IntentRef, (self._text,)  # not every type in a contract can be pickled

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, IntentRef | str):
            return self._text == str(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)


class Named:
    """What stands for an intent wherever a name is taken."""

    __slots__ = ()
    ref: IntentRef


_parse_intent = lru_cache(maxsize=16384)(IntentRef)


def as_intent(value: str | IntentRef | Named) -> IntentRef:
    if type(value) is str:
        return _parse_intent(value)
    if isinstance(value, Named):
        return value.ref
    return value if isinstance(value, IntentRef) else IntentRef(value)


class Pattern(NamedTuple):
    """A name (`a.b`, `a.*` or `*`) and a version (`2.0`, `2.*` or `*`)."""

    name: str
    version: str

    @classmethod
    def parse(cls, text: str, exact_version: str = DEFAULT_VERSION) -> "Pattern":
        """`exact_version` is what an exact name means when it states no version."""
        name, marked, version = checks.instance("An intent pattern", text, str).partition("@")
        checks.name("An intent pattern", name)
        for part in (name, version):
            if part != ANY and (ANY in part.removesuffix(".*") or part == ".*"):
                raise ValueError(
                    f"{quoted(text)} misplaces a '*'. It stands alone or as the last part: "
                    "'*', 'billing.*' or 'billing.charge@2.*'."
                )
        if not marked:
            return cls(name, ANY if name.endswith(ANY) else exact_version)
        if version.endswith(".*"):
            _version(version[:-2])
        return cls(name, version if version.endswith(ANY) else _version(version))

    def matches(self, intent: IntentRef) -> bool:
        return covers(self.name, intent.name) and covers(self.version, intent.version)

    def overlaps(self, other: "Pattern") -> bool:
        """Is there an intent that both match?"""
        return all(covers(a, b) or covers(b, a) for a, b in zip(self, other, strict=True))

    def example(self) -> IntentRef:
        """An intent that it matches, and that hardly any other pattern names."""
        version = DEFAULT_VERSION if self.version == ANY else self.version.replace(ANY, "0")
        return IntentRef(self.name.replace(ANY, "~"), version)

    @property
    def vagueness(self) -> tuple[int, int]:
        """Sorts the patterns that match one intent, the most specific first."""
        return _vagueness(self.name), _vagueness(self.version)


def covers(part: str, text: str) -> bool:
    if part.endswith(ANY):
        return len(text) >= len(part) and text.startswith(part[:-1])
    return part == text


def _vagueness(part: str) -> int:
    return checks.MAX_NAME_LENGTH + 1 - len(part) if part.endswith(ANY) else 0


def pattern_names(name: str) -> Iterator[str]:
    """Every pattern name that matches `name`, the most specific first."""
    yield name
    end = len(name) - 1
    while (end := name.rfind(".", 0, end)) > 0:
        yield name[:end] + ".*"
    yield ANY


def likely_meant(pattern: Pattern, served: Collection[Pattern]) -> str | None:
    """For a pattern that matches nothing but a catch-all: the served name that is one slip away."""
    served = [each for each in served if each.name != ANY]
    if any(map(pattern.overlaps, served)):
        return None
    names = {name for each in served for name in pattern_names(each.name)} - {ANY}
    if pattern.name in names:  # in another version
        return None
    respelt = (f"{pattern.name}.*", pattern.name.removesuffix(".*"))
    return next((each for each in respelt if each in names), None) or one_slip(pattern.name, names)


def policy_text(what: str, value: object) -> str:
    """In a policy a bare name means all its versions, but a contract means its own."""
    if isinstance(value, Named):
        return f"{value.ref.name}@{value.ref.version}"
    return pattern_text(what, value)


def pattern_text(what: str, value: object) -> str:
    text = str(value) if isinstance(value, IntentRef | Named) else checks.instance(what, value, str)
    Pattern.parse(text)
    return str.__str__(text)
