"""Limiting the tokens that requests spend."""

from contextlib import suppress
from functools import partial
from time import time

from intentrouter import AgentResponse, hookimpl
from intentrouter.plugin_kit import Attempt, Request

from ._failures import BUDGET_EXCEEDED
from ._limit import Limit
from ._memory import FixedWindows
from ._redis import Away, Redis


class TokenBudget(Limit[FixedWindows]):
    """Refuses requests once the tokens spent in and below them reach a rate such as "100000/day".

    The window is fixed, and begins with its first token. `per`, `storage` and `fail_closed` are
    as for a `RateLimit`.
    """

    _code = BUDGET_EXCEEDED
    _counted = "tokens"
    _memory_type = FixedWindows

    @hookimpl
    def intentrouter_after_admit(self, request: Request) -> None:
        self._routed_here(request).add(request.envelope.metadata.request_id)
        # Now, since `per` may read what the agent changes, or what only this thread has.
        request.state[self, "key"] = self._key(request.envelope)

    @hookimpl
    def intentrouter_attempted(self, attempt: Attempt, response: AgentResponse) -> None:
        self._charge_attempt(attempt, response)

    @hookimpl
    def intentrouter_late_outcome(self, attempt: Attempt, response: AgentResponse) -> None:
        self._charge_attempt(attempt, response)

    @hookimpl
    def intentrouter_routed(self, request: Request, response: AgentResponse) -> None:
        if request.restored:  # it may not have come as far as `after_admit`
            self._routed_here(request).update(each.metadata.request_id for each in response.walk())
        elif response.metadata.agent is None:  # a hook's answer, with what the hook spent
            self._charge(request, _tokens(response))

    def _routed_here(self, request: Request) -> set[str | None]:
        """The ids, under this root, of the requests that are charged by themselves or restored."""
        ids: set[str | None] = request.root.state.setdefault(self, set())
        return ids

    def _charge_attempt(self, attempt: Attempt, response: AgentResponse) -> None:
        if attempt.restored:
            ids = (each.metadata.request_id for each in response.walk())
            self._routed_here(attempt.request).update(ids)
            return
        # A proxy's follow-ups ran at its peer, and met no hook here.
        here = self._routed_here(attempt.request)
        spent = _tokens(response) + sum(
            _tokens(each)
            for follow_up in response.follow_ups
            if follow_up.metadata.request_id not in here
            for each in follow_up.walk()
            if each.metadata.request_id not in here
        )
        charged, attempt.state[self] = attempt.state.get(self, 0), spent
        self._charge(attempt.request, spent - charged)

    def _charge(self, request: Request, tokens: int) -> None:
        """Charge each allowance once, of the request and of those above it."""
        if tokens <= 0:
            return
        keys = {request.state.get((self, "key"))}
        while request.emitter is not None:
            request = request.emitter.request
            keys.add(request.state.get((self, "key")))
        for key in filter(None, keys):
            self._memory.add(key, tokens)
            if self._redis is not None:
                with suppress(Away):
                    self._redis.use(request, partial(Redis.add_tokens, key=key, tokens=tokens))

    def _full_in_redis_for(self, key: str, redis: Redis) -> float | None:
        if self._fail_closed:  # the tokens are written only once they are spent, which is too late
            redis.try_a_write()
        spent, end = redis.tokens_spent(key)
        self._memory.catch_up(key, spent, end)
        return max(0.0, end - time()) if spent >= self._rate.amount else None


def _tokens(response: AgentResponse) -> int:
    return response.usage.total_tokens if response.usage else 0
