"""`Conversation`, and reading one from `[plugins.chat]`."""

import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intentrouter import (
    BaseAgent,
    ConfigError,
    Intent,
    IntentRef,
    PluginError,
    Problem,
    Router,
    hookimpl,
)
from intentrouter.plugin_kit import check_seconds, read_path, read_table

from ._agent import ConversationAgent, Settings
from ._checks import faults
from ._gates import Gates
from ._keys import Keys
from ._phrases import GivenPhrases, Phrases
from ._pieces import Writers
from ._storage.sqlite import File, Memory
from ._storage.store import Database, Store

_TABLE = "[plugins.chat]"
_NOT_A_PATH = re.compile(r".*://|\s*\w+\s*=")


class Conversation:
    """Serves `chat.message`, beside a `TextRouter`.

    `store` is None for memory, which keeps the newest 100,000 sessions. It is a path for a SQLite
    file, or a URL for PostgreSQL's table `chat_sessions`. In the config, `store_env` may name a
    variable that holds it. A process that dies holds its session up for 10 seconds.

    There is one session for each tenant, project, user and `session_id`. It holds the last 40
    lines and the last 200 keys. It is deleted `expires` seconds after its last message, or after
    90 days while a request goes on.

    `fallback` is the intent for what matches nothing. It gets `{"text", "history"}`, with no
    confirmation. If its answer ends with a question mark it gets the next message too, unless that
    is plainly a request. `handover` is the intent to offer when that gives no answer. It gets
    `{"text"}` after a yes, and the offer lapses if the person says something else.

    `phrases` replace ours, by the names in `_phrases.py`.

    A value that a confirmation leaves out is appended to it. A field named `text` gets the whole
    sentence, unless it has a prompt, and so does a payload of `str`. A `reply=` template may name
    `{result}`, its fields and the payload's. `router.check()` reports a prompt or a `confirm` that
    names no field.

    After an aside, a report or ten minutes, a yes only brings the confirmation back. A correction
    that comes after the yes makes another request, and the reply says so.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        fallback: Intent[Any, Any] | IntentRef | str | None = None,
        *,
        handover: Intent[Any, Any] | IntentRef | str | None = None,
        phrases: GivenPhrases | None = None,
        expires: float = 86400,
    ) -> None:
        self._phrases = Phrases(phrases)
        self._fallback = _named("fallback", fallback)
        self._handover = _named("handover", handover)
        self._expires = check_seconds("expires", expires)
        self._store = store
        _database(store)  # so that a wrong one is refused here

    @hookimpl
    def intentrouter_agents(self, router: Router) -> list[BaseAgent]:
        store = Store(_database(self._store))
        settings = Settings(store, self._fallback, self._handover, self._phrases, self._expires)
        agent = ConversationAgent(router, settings)
        router.add_plugin(Gates(), name="chat-gates")
        router.add_plugin(Keys(router, agent.note_replay), name="chat-keys")
        router.add_plugin(Writers(), name="chat-writers")
        return [agent]

    @hookimpl
    def intentrouter_check(self, router: Router) -> list[Problem]:
        named = {"fallback": self._fallback, "handover": self._handover}
        return [Problem(kind="chat", message=each) for each in faults(router, named)]


def _named(role: str, given: object) -> str | None:
    if given is None:
        return None
    if not isinstance(given, Intent | IntentRef | str):
        raise TypeError(f"{role} must be an intent or its name, not {type(given).__name__}.")
    ref = given.ref if isinstance(given, Intent) else given
    ref = IntentRef(ref) if isinstance(ref, str) else ref
    if ref.name == "chat.message":
        raise ValueError(f"The {role} cannot be chat.message itself. Name another intent.")
    return str(ref)


def _database(store: object) -> Database:
    if store is None:
        return Memory()
    if not isinstance(store, str | os.PathLike):
        raise TypeError(f"store must be None, a path or a URL, not {type(store).__name__}.")
    if not _is_url(store):
        if (path := Path(store).expanduser()).name in ("", ":memory:"):
            raise ValueError("store must name a file, such as 'chat.db'. For memory, give None.")
        return File(path)
    if not str(store).startswith(("postgresql://", "postgres://")):
        raise ValueError("store must be a postgresql:// URL, or the plain path of a SQLite file.")
    try:
        from ._storage.postgres import PostgreSQL
    except ImportError as error:
        raise PluginError(
            "A PostgreSQL store needs its driver: pip install 'intentrouter-chat[postgres]'."
        ) from error
    return PostgreSQL(str(store))


def _is_url(store: object) -> bool:
    return isinstance(store, str) and _NOT_A_PATH.match(store) is not None


def from_table(table: Mapping[str, Any], base_dir: Path) -> Conversation:
    keys = [*inspect.signature(Conversation).parameters, "store_env"]
    settings = read_table(_TABLE, table, keys)
    if (variable := settings.pop("store_env", None)) is not None:
        if "store" in settings:
            raise ConfigError(f"{_TABLE} has both store and store_env. Keep one.")
        if not isinstance(variable, str) or not os.environ.get(variable):
            raise ConfigError(f"store_env in {_TABLE} names no environment variable that is set.")
        settings["store"] = os.environ[variable]
    if "store" in settings and not _is_url(settings["store"]):
        settings["store"] = read_path(f"store in {_TABLE}", settings["store"], base_dir)
    try:
        return Conversation(**settings)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In {_TABLE}: {error}") from None
