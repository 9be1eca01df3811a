"""What pydantic, annotated-types and msgspec put in `Annotated`, read without importing them."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args, get_origin

_LIBRARIES = frozenset({"pydantic", "annotated_types", "msgspec"})


def markers_of(type_: Any) -> list[Any]:
    """The markers on the outermost layer, with groups such as `Field(...)` opened up."""
    return list(_opened(get_args(type_)[1:])) if get_origin(type_) is Annotated else []


def _opened(metadata: Iterable[Any]) -> Iterator[Any]:
    for marker in metadata:
        if is_field_info(marker):
            yield marker
            yield from _opened(marker.metadata)
        elif hasattr(type(marker), "__is_annotated_types_grouped_metadata__"):
            yield from _opened(marker)
        elif _libraries_of(marker) or has_core_schema(marker):
            yield marker


def _libraries_of(marker: Any) -> frozenset[str]:
    return _LIBRARIES & {base.__module__.partition(".")[0] for base in type(marker).__mro__}


def is_field_info(marker: Any) -> bool:
    """Whether it is what pydantic's `Field(...)` returns."""
    return "pydantic" in _libraries_of(marker) and hasattr(marker, "validation_alias")


def has_core_schema(class_or_marker: Any) -> bool:
    return hasattr(class_or_marker, "__get_pydantic_core_schema__")


def needs_pydantic(marker: Any) -> bool:
    """Whether only pydantic can apply it, as with a validator or a pattern."""
    is_pydantics = "pydantic" in _libraries_of(marker) and not is_field_info(marker)
    return is_pydantics or has_core_schema(marker)


def description_of(type_: Any) -> str | None:
    texts = (getattr(marker, "description", None) for marker in reversed(markers_of(type_)))
    return next((text for text in texts if isinstance(text, str)), None)
