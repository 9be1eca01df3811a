"""What tells sessions and messages apart. Stored sessions depend on these digests."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import attrs

from intentrouter import AgentResponse, IntentEnvelope, Router, hookimpl
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, Request, fold_key

from ._confirmed import durable_of
from ._contract import MESSAGE
from ._gates import AGENT

_HEADER = "Chat-Message"


def session_key(env: IntentEnvelope[Any]) -> str:
    who = env.context
    return _digest(who.tenant_id, who.project_id, who.user_id, who.session_id)


def message_key(env: IntentEnvelope[Any]) -> str | None:
    """In the envelope that the agent gets."""
    return env.metadata.headers.get(_HEADER) or None


class Keys:
    """`on_replay` gets the message, and its key, whose old reply a `Durable` has repeated."""

    def __init__(
        self, router: Router, on_replay: Callable[[IntentEnvelope[Any], str], None]
    ) -> None:
        self._router, self._on_replay = router, on_replay

    @hookimpl(trylast=True)
    def intentrouter_admit(self, request: Request) -> IntentEnvelope | None:
        """Two sessions may number their messages alike, and a `Durable` would take them for one."""
        env = request.envelope
        if not self._is_durable(request):
            return None
        headers = {name: it for name, it in env.metadata.headers.items() if not _is_a_key(name)}
        headers[IDEMPOTENCY_KEY] = _digest(env.context.session_id, _key_of(env))
        return attrs.evolve(env, metadata=attrs.evolve(env.metadata, headers=headers))

    @hookimpl
    def intentrouter_admit_attempt(self, request: Request, attempt: Attempt) -> None:
        """An attempt's own key depends on the strategy and on plugins."""
        if attempt.definition.name == AGENT:
            attempt.headers[_HEADER] = _key_of(request.envelope)

    @hookimpl
    def intentrouter_routed(self, request: Request, response: AgentResponse) -> None:
        if request.restored and response.ok and self._is_durable(request):
            self._on_replay(request.envelope, _key_of(request.envelope))

    def _is_durable(self, request: Request) -> bool:
        env = request.envelope
        is_a_message = request.emitter is None and env.intent == MESSAGE.ref
        return is_a_message and _key_of(env) != "" and durable_of(self._router) is not None


def _key_of(env: IntentEnvelope[Any]) -> str:
    """Empty if it has none."""
    for name, value in env.metadata.headers.items():
        if _is_a_key(name) and value.strip():
            return _digest(value.strip())[:20]
    return ""


def _is_a_key(header: str) -> bool:
    return fold_key(header) == fold_key(IDEMPOTENCY_KEY)


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
