"""Finding the hook for a type, whether it is ours or the host's."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._values.errors import RegistrationError
from . import hints
from .instances import checker
from .recursion import made_once

if TYPE_CHECKING:
    from cattrs import Converter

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


def generic_host_hook(converter: "Converter", type_: Any) -> Hook | None:
    """The host's hook for `Page`, given `Page[int]`: cattrs sees no link between the two."""
    if hints.is_generic(type_):
        with suppress(RegistrationError):
            if isinstance(hook := hook_for(converter, hints.class_of(type_)), HostHook):
                return HostHook(hook.hook, type_)
    return None


def hook_for(converter: "Converter", type_: Any) -> Hook:
    """Builds the hooks of nested types too, so that what cannot be built raises now."""

    def look_up() -> Hook:
        hook = converter.get_structure_hook(type_, cache_result=False)
        return hook if is_built_in(hook) else HostHook(hook, type_)

    return made_once((converter, type_), look_up)
