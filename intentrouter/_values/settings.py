"""A router's checked arguments, with their defaults."""

from collections.abc import Callable

import attrs
from cattrs import Converter

from .enums import ContextScope
from .request import IntentContext


@attrs.frozen
class Settings:
    has_feature: Callable[[str, IntentContext], bool] | None
    converter: Converter
    propagate: tuple[type[BaseException], ...]
    node_id: str | None = None
    environment: str | None = None
    studio_id: str | None = None
    max_depth: int = 32
    max_hops: int = 1000
    max_workers: int = 256
    undo_timeout: float = 30.0
    max_scope: ContextScope = ContextScope.FULL
    strict: bool = True
    debug: bool = False
