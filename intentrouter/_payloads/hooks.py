"""Finding the hook for a type, whether it is ours or the host's."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._values.errors import RegistrationError
from . import kinds
from .instances import checker
from .recursion import made_once

if TYPE_CHECKING:
    from cattrs import Converter

Hook = Callable[[Any, Any], Any]


class HostHook:
    """A hook that the host registered. It is written for JSON forms, so instances go past it."""

    def __init__(self, hook: Hook, kind: Any) -> None:
        classes = (kinds.instance_class(kinds.bare(one)) for one in kinds.union_members(kind))
        self._classes = tuple(cls for cls in classes if cls)
        self._check = checker(kind)
        self.hook = hook
        self._kind = kind

    def __call__(self, value: Any, _: Any) -> Any:
        if type(value) not in kinds.JSON_TYPES and isinstance(value, self._classes):
            self._check(value)
            return value
        return self.hook(value, self._kind)


def is_ours(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith(f"{__package__}.")


def generic_host_hook(converter: "Converter", kind: Any) -> Hook | None:
    """The host's hook for `Page`, given `Page[int]`: cattrs takes the two for strangers."""
    if kinds.is_generic(kind):
        with suppress(RegistrationError):
            if isinstance(hook := hook_for(converter, kinds.class_of(kind)), HostHook):
                return HostHook(hook.hook, kind)
    return None


def hook_for(converter: "Converter", kind: Any) -> Hook:
    """Builds the hooks of nested types too, so that what cannot be built raises now."""

    def look_up() -> Hook:
        hook = converter.get_structure_hook(kind, cache_result=False)
        return hook if is_ours(hook) else HostHook(hook, kind)

    return made_once((converter, kind), look_up)
