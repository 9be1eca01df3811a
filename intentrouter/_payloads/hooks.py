"""Finding the hook for a type, whether it is ours or the host's."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .instances import checker
from .pydantic_types import is_for_pydantic, pydantic_hook
from .recursion import made_once
from .scalars import SCALARS

Hook = Callable[[Any, Any], Any]


class HostHook:
    """A hook that the host registered. It is written for JSON forms, so instances go past it."""

    def __init__(self, hook: Hook, type_: Any) -> None:
        classes = (
            hints.instance_class(hints.without_wrappers(one)) for one in hints.union_members(type_)
        )
        self._classes = tuple(cls for cls in classes if cls)
        self._check = checker(type_)
        self.hook = hook
        self._kind = type_

    def __call__(self, value: Any, _: Any) -> Any:
        if type(value) not in hints.JSON_TYPES and isinstance(value, self._classes):
            self._check(value)
            return value
        return self.hook(value, self._kind)


def is_built_in(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(f"{__package__}.")


def class_taken_as_is(hook: Hook, type_: Any) -> type | None:
    """The class of the values that `hook` would only hand back, so a loop can skip the call."""
    return None if isinstance(hook, HostHook) else hints.always_valid_class(type_)


def generic_host_hook(converter: Converter, type_: Any) -> Hook | None:
    """The host's hook for `Page`, given `Page[int]`: cattrs sees no link between the two."""
    if hints.is_generic(type_):
        with suppress(RegistrationError):
            if isinstance(hook := hook_for(converter, hints.class_of(type_)), HostHook):
                return HostHook(hook.hook, type_)
    return None


def is_built_by_pydantic(converter: Converter, type_: Any) -> bool:
    """Pydantic's markers do not take a type away from the host's hook for it."""
    return is_for_pydantic(type_) and (
        hints.is_pydantic_class(type_) or not _has_host_hook_inside(converter, type_)
    )


def _has_host_hook_inside(converter: Converter, type_: Any) -> bool:
    parts = get_args(type_)
    for part in parts[:1] if get_origin(type_) is Annotated else parts:
        with suppress(RegistrationError, TypeError):  # pydantic builds more types than we do
            if isinstance(hook_for(converter, part), HostHook):
                return True
        if not hints.is_literal(part) and _has_host_hook_inside(converter, part):
            return True
    return False


def hook_for(converter: Converter, type_: Any) -> Hook:
    """Builds the hooks of nested types too, so that what cannot be built raises now."""

    def look_up() -> Hook:
        hook = converter.get_structure_hook(type_, cache_result=False)
        if not is_built_in(hook):
            return HostHook(hook, type_)
        # cattrs gives a subclass of str or int to the hook of its base, past our factory.
        if isinstance(type_, type) and issubclass(type_, tuple(SCALARS)) and is_for_pydantic(type_):
            return pydantic_hook(type_, forbid_extra=False)
        return hook

    return made_once((converter, type_), look_up)
