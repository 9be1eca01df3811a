"""What the senders and the servers of an intent agree on. `Intent` and `Topic` are built on it."""

from collections.abc import Callable, Iterable, Mapping
from types import NoneType
from typing import Any, Generic, TypeAlias, TypeVar

import attrs
from attrs import field

from . import checks
from .enums import Effects, as_effects
from .intents import IntentRef, Named, as_intent
from .mappings import EMPTY
from .text import type_name
from .validators import TEXT_OR_NONE, is_a

P = TypeVar("P")
R = TypeVar("R")


def as_examples(value: Iterable[str] | None) -> tuple[str, ...]:
    texts = checks.instances("examples", () if value is None else value, str)
    if not all(text.strip() for text in texts):
        raise ValueError("examples has a blank text. Write what a person might say.")
    return texts


def _raises(values: Iterable[type[Exception]]) -> tuple[type[Exception], ...]:
    def exception(what: str, value: object) -> type[Exception]:
        if not (isinstance(value, type) and issubclass(value, Exception)):
            raise TypeError(f"{what} must be an exception class, not {type_name(value)}.")
        if value is Exception:
            raise ValueError(
                "raises lists the exceptions that are answers, after which nothing has been done. "
                "With Exception, every bug would count as one. Name classes of your own."
            )
        return value

    return checks.sequence("raises", values, exception)


def _prompts(value: Mapping[str, str] | None) -> Mapping[str, str]:
    return checks.mapping("prompts", value, of=str)


@attrs.frozen(eq=False, repr=False, kw_only=True, getstate_setstate=False)
class Contract(Named, Generic[P, R]):
    """A name with its types. It prints as, and equals, that name."""

    input: Any
    output: Any
    is_topic: bool
    declared_effects: Effects | None = field(default=None, converter=as_effects)
    raises: tuple[type[Exception], ...] = field(default=(), converter=_raises)
    forbid_extra: bool = field(default=False, validator=is_a(bool))
    description: str | None = field(default=None, validator=TEXT_OR_NONE)
    examples: tuple[str, ...] = field(default=(), converter=as_examples)
    prompts: Mapping[str, str] = field(default=EMPTY, converter=_prompts)
    confirm: "str | Contract[P, str] | None" = None
    reply: str | Callable[[R], str] | None = None
    ref: IntentRef

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "ref", self.ref._under(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)
        self.__attrs_post_init__()

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    @property
    def name(self) -> str:
        return self.ref.name

    @property
    def version(self) -> str:
        return self.ref.version

    @property
    def effects(self) -> Effects:
        return self.declared_effects or Effects.ONCE

    @property
    def takes_nothing(self) -> bool:
        return self.input is NoneType

    def disagreement(self, other: "Contract[Any, Any]") -> str | None:
        """The first term that differs, of those that a sender relies on."""
        terms = {
            "whether it is a topic": self.is_topic == other.is_topic,
            "the payload's type": self.input == other.input,
            "the result's type": self.output == other.output,
            "effects": self.effects == other.effects,
            "raises": set(self.raises) == set(other.raises),
        }
        return next((term for term, is_same in terms.items() if not is_same), None)

    def __str__(self) -> str:
        return str(self.ref)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {str(self)!r}>"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Contract):
            return self.ref == other.ref and self.disagreement(other) is None
        return self.ref == other

    def __hash__(self) -> int:
        return hash(self.ref)


class Call(Contract[P, R]):
    """The contract of an `Intent`, for the signatures that must not take a topic."""

    __slots__ = ()


class News(Contract[P, None]):
    """The contract of a `Topic`."""

    __slots__ = ()


Name: TypeAlias = IntentRef | str | Contract[Any, Any]


def called(intent: Name) -> IntentRef:
    """The name that `call` is given."""
    if isinstance(intent, News):
        raise TypeError(f"{str(intent)!r} is a topic, which gives no result. Use notify().")
    return as_intent(intent)


class TopicName(str):
    """A topic in `emits`, which nobody need serve."""

    __slots__ = ()
