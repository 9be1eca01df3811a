"""What plugins have in common: argument checks, config tables, patterns, secrets and safe text."""

import os
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import attrs

from .._agents.base import BaseAgent
from .._hooks.views import Attempt, Request
from .._locks import Lock
from .._router.config import read_table
from .._values.checks import instance as check_type
from .._values.checks import instances as check_list
from .._values.checks import integer as check_integer
from .._values.checks import number as check_number
from .._values.checks import seconds as check_seconds
from .._values.contracts import Name
from .._values.enums import ErrorCode
from .._values.errors import ConfigError, ErrorInfo
from .._values.intents import ANY, Pattern, as_intent, likely_meant, policy_text
from .._values.mappings import HARMLESS_NAMES, IDEMPOTENCY_KEY, SENSITIVE_WORDS, is_sensitive
from .._values.text import did_you_mean, fold_key, printable, type_name
from ._http_access import HttpAccess, HttpRefusal, check_token, read_token

__all__ = [
    "HARMLESS_NAMES",
    "IDEMPOTENCY_KEY",
    "SENSITIVE_WORDS",
    "Attempt",
    "HttpAccess",
    "HttpRefusal",
    "IntentPattern",
    "Lock",
    "Request",
    "check_integer",
    "check_list",
    "check_number",
    "check_seconds",
    "check_token",
    "check_type",
    "did_you_mean",
    "fold_key",
    "import_on_use",
    "is_async",
    "is_sensitive",
    "printable",
    "read_path",
    "read_table",
    "read_token",
    "refuse_for_asker",
]


def import_on_use(package: str, names: Mapping[str, Iterable[str]]) -> Callable[[str], Any]:
    """A `__getattr__` for a plugin's package, from each submodule to the names that it holds.

    Every installed plugin is imported, so an idle one should not import its libraries. Write
    `__getattr__ = import_on_use(__name__, {"._cache": ["Cache"]})`.
    """
    homes = {name: module for module, held in names.items() for name in held}

    # With no `__dir__` beside it, since pluggy reads each name that `dir()` lists.
    def __getattr__(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name], package), name)

    return __getattr__


def is_async(agent: BaseAgent) -> bool:
    """Does this one of `router.agents` run on the event loop?"""
    return agent._runs_on_loop


def refuse_for_asker(request: Request) -> ErrorInfo | None:
    """For a follow-up that a text has chosen: may the agent that sent the text not emit it?

    Otherwise that agent could reach by text what its `emits` keeps it from naming.
    """
    asker = request.emitter.request.emitter if request.emitter else None
    if asker is None or asker.definition.emits is None:
        return None
    intent = request.envelope.intent
    if any(map(IntentPattern(f"{intent.name}@{intent.version}").overlaps, asker.definition.emits)):
        return None
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"The text means {str(intent)!r}, which agent {asker.definition.name!r} may not emit. "
        "Add it to the agent's `emits`.",
    )


def read_path(where: str, value: object, base_dir: Path) -> Path:
    """A path from a config, with `~` expanded. A relative one starts at `base_dir`."""
    if not isinstance(value, str | os.PathLike) or not value:
        given = "empty" if value == "" else type_name(value)
        raise ConfigError(f"{where} must be the name of a file or a folder, not {given}.")
    return base_dir / os.path.expanduser(value)


def _pattern_text(value: Name) -> str:
    return policy_text("An intent pattern", value)


@attrs.frozen
class IntentPattern:
    """A pattern such as `llm.*`. As in `routes`, a name with no version means all its versions."""

    text: str = attrs.field(converter=_pattern_text)
    _parsed: Pattern = attrs.field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_parsed", Pattern.parse(self.text, ANY))

    def matches(self, intent: Name) -> bool:
        return self._parsed.matches(as_intent(intent))

    def overlaps(self, capability: str) -> bool:
        """Does a capability's intent or pattern serve some intent that this matches?"""
        return self._parsed.overlaps(Pattern.parse(capability))

    def likely_meant(self, capabilities: Iterable[str]) -> str | None:
        """If it matches none of these intents and patterns: the one that is a slip away, if any."""
        return likely_meant(self._parsed, [Pattern.parse(each) for each in capabilities])

    @property
    def rank(self) -> tuple[int, int]:
        """Of the patterns that match one intent, the most specific has the lowest."""
        return self._parsed.vagueness
