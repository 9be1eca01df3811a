"""Limiting the tokens that requests spend."""

from functools import partial

from limits.strategies import FixedWindowRateLimiter

from intentrouter import AgentResponse, hookimpl
from intentrouter.plugin_kit import Attempt, Request

from ._failures import BUDGET_EXCEEDED
from ._limit import Limit


class TokenBudget(Limit):
    """Refuses requests once the tokens spent in and below them reach a rate such as "100000/day".

    The window is fixed, and begins with its first token. The other settings are a `RateLimit`'s.
    """

    _code = BUDGET_EXCEEDED
    _counted = "tokens"
    _window_type = FixedWindowRateLimiter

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
            self._guarded(partial(self._spend, tokens), key)

    def _spend(self, tokens: int, key: str) -> None:
        self._windows.hit(self._rate, key, cost=tokens)


def _tokens(response: AgentResponse) -> int:
    return response.usage.total_tokens if response.usage else 0
