"""`Intent` and `Topic`: what teams share in a module of contracts."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from types import GenericAlias, NoneType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, get_args, overload

from .._agents.functions import FunctionAgent
from .._values import checks
from .._values.contracts import Call, Contract, News
from .._values.enums import Effects
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .handlers import DefinitionArguments, decorator

P = TypeVar("P")
R = TypeVar("R")
Rest = ParamSpec("Rest")

Later = Coroutine[Any, Any, R]


class Decorator(Protocol[P, R]):
    """For type checkers: it takes a function of the payload that gives the result."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[P, Rest], Later[R]], /
    ) -> FunctionAgent[Concatenate[P, Rest], Later[R]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[P, Rest], Later[R | ErrorInfo]], /
    ) -> FunctionAgent[Concatenate[P, Rest], Later[R | ErrorInfo]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[P, Rest], R], /
    ) -> FunctionAgent[Concatenate[P, Rest], R]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[P, Rest], R | ErrorInfo], /
    ) -> FunctionAgent[Concatenate[P, Rest], R | ErrorInfo]: ...


class BareDecorator(Protocol[R]):
    """As `Decorator`, where there is no payload."""

    @overload
    def __call__(
        self, function: Callable[Rest, Later[R | ErrorInfo]], /
    ) -> FunctionAgent[Rest, Later[R | ErrorInfo]]: ...
    @overload
    def __call__(self, function: Callable[Rest, R], /) -> FunctionAgent[Rest, R]: ...
    @overload
    def __call__(
        self, function: Callable[Rest, R | ErrorInfo], /
    ) -> FunctionAgent[Rest, R | ErrorInfo]: ...


class _WithTypes(GenericAlias):
    """`Intent[P, R]`. Python's own alias tells an instance its types only after `__init__`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        types = tuple(NoneType if each is None else each for each in get_args(self))
        cls: Any = self.__origin__
        return cls(*args, **kwargs, _types=types)


class Intent(Call[P, R]):
    """An intent that takes a `P` and gives an `R`: `Intent[Order, int]("order.place")`.

    `effects` is "none", "repeatable" or "once", which is the default. `raises` lists the
    exceptions that are answers. `examples`, `prompts`, `confirm` and `reply` are for conversations.

    `description`, `examples` and `forbid_extra` are as a `Capability`'s. A `P` or an `R` that
    cannot be built from JSON, such as an ORM's class, is checked by `isinstance` and works only
    inside one process. `call` builds the result by the caller's contract, whoever answered.

    An exception in `raises` gives the error `REJECTED`, and is not logged. If it comes from another
    process or a store, `call` builds the listed class from its `args` and attributes, without
    running `__init__`. JSON values, `Decimal`, `UUID`, dates, times and the built-in containers of
    these come back as they were. Annotate any other attribute, in the class or in `__init__`. If
    one cannot be built again, `call` raises `IntentError`, and the error's `details["rejection"]`
    has the class's name.
    """

    __slots__ = ()

    def __class_getitem__(cls, types: Any) -> Any:
        return _WithTypes(cls, types)

    def __init__(
        self,
        name: str,
        *,
        effects: Effects | str | None = None,
        raises: Iterable[type[Exception]] = (),
        description: str | None = None,
        examples: Iterable[str] = (),
        forbid_extra: bool = False,
        prompts: Mapping[str, str] | None = None,
        confirm: "str | Intent[P, str] | None" = None,
        reply: str | Callable[[R], str] | None = None,
        _types: tuple[Any, ...] = (),
    ) -> None:
        if len(_types) != 2:
            raise TypeError(f"Give its payload's type and its result's: Intent[P, R]({name!r}).")
        if not isinstance(reply, str | None):
            checks.synchronous("reply", reply)
        super().__init__(
            ref=IntentRef(name),
            input=_types[0],
            output=_types[1],
            is_topic=False,
            declared_effects=effects,
            raises=raises,
            description=description,
            examples=examples,
            forbid_extra=forbid_extra,
            prompts=prompts,
            confirm=_confirmation(confirm, _types[0]),
            reply=reply,
        )

    @overload
    def handler(
        self: "Intent[None, R]", **fields: Unpack[DefinitionArguments]
    ) -> BareDecorator[R]: ...
    @overload
    def handler(self, **fields: Unpack[DefinitionArguments]) -> Decorator[P, R]: ...
    def handler(self, *misplaced: object, **fields: Any) -> Any:
        """Make an agent of a plain or async function, which stays callable.

        Its first parameter is the payload. The others are filled by their annotations: with the
        context, the envelope, or the service under that type.

        It returns an `R` or an `ErrorInfo`. The keywords are `effects`, `when` and the fields of an
        `AgentDefinition`. The default name is `<top package>.<function>`.
        """
        return decorator(self, "handler", misplaced, fields)


class Topic(News[P]):
    """News of a `P`, for no subscriber, one or many: `Topic[OrderPlaced]("order.placed")`.

    Subscribers run in rank order. Each gets its own copy of the payload's dataclasses and
    containers, and costs a hop. An agent with a pattern such as `order.*` hears a family of topics,
    but a bare `*` hears none.

    A policy can give the subscribers a `timeout`, or run them at once with `gather`. Other
    strategies do not apply to a topic.

    `notify` raises for a payload of the wrong type, even with no subscriber. Sending the topic's
    name with `send` also reaches every subscriber, but fails if none is registered.
    """

    __slots__ = ()

    def __class_getitem__(cls, types: Any) -> Any:
        return _WithTypes(cls, types)

    def __init__(
        self, name: str, *, description: str | None = None, _types: tuple[Any, ...] = ()
    ) -> None:
        if len(_types) != 1:
            raise TypeError(f"Give its payload's type: Topic[P]({name!r}).")
        super().__init__(
            ref=IntentRef(name),
            input=_types[0],
            output=NoneType,
            is_topic=True,
            description=description,
        )

    @overload
    def subscriber(
        self: "Topic[None]", **fields: Unpack[DefinitionArguments]
    ) -> BareDecorator[None]: ...
    @overload
    def subscriber(self, **fields: Unpack[DefinitionArguments]) -> Decorator[P, None]: ...
    def subscriber(self, *misplaced: object, **fields: Any) -> Any:
        """As `Intent.handler`, for a function that gets each notification."""
        return decorator(self, "subscriber", misplaced, fields)


def _confirmation(confirm: Any, payload: Any) -> Any:
    is_question = isinstance(confirm, Contract) and (
        (confirm.input, confirm.output, confirm.effects) == (payload, str, Effects.NONE)
    )
    if not (is_question or isinstance(confirm, str | None)):
        raise TypeError(
            'confirm must be a text, or an Intent with effects="none" that takes the same payload '
            "and gives a str."
        )
    return confirm
