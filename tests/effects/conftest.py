import asyncio
import threading
from itertools import count

import pytest

from intentrouter import agent, aio, hookimpl

TIMEOUT = 0.25


class Cast:
    """Makes agents, plain or async, that note each call, emit, and then end as they are told."""

    def __init__(self, is_async):
        self.is_async = is_async
        self.calls = []
        self.keys = []
        self.over = threading.Event()
        self._ranks = count()

    def __call__(self, name, intent="pay", *, ends="succeeds", sends=(), unwraps=False, **fields):
        """Each ranks below the last. `ends` may be a list, with one ending for each call."""
        endings = [ends] if isinstance(ends, str) else list(ends)
        fields = {"name": name, "node_priority": next(self._ranks), **fields}
        if "times out" in endings:
            fields["timeout"] = TIMEOUT
        if "answers unfit" in endings:
            fields["output"] = int

        def begin(env):
            self.calls.append(name)
            self.keys.append(env.metadata.headers.get("Idempotency-Key"))
            return endings.pop(0) if len(endings) > 1 else endings[0]

        def plain(env, context):
            ending = begin(env)
            for each in sends:
                response = context.emit_intent(each, env.payload)
                if unwraps:
                    response.unwrap()
            if ending in ("times out", "hangs"):
                self.over.wait(60)
            return end(ending, name, context)

        async def coroutine(env, context):
            ending = begin(env)
            for each in sends:
                response = await context.emit_intent(each, env.payload)
                if unwraps:
                    response.unwrap()
            if ending in ("times out", "hangs"):
                await asyncio.sleep(60)
            return end(ending, name, context)

        if self.is_async:
            return aio.agent(intent, **fields)(coroutine)
        return agent(intent, **fields)(plain)


def end(ending, name, context):
    match ending:
        case "raises":
            raise ConnectionError
        case "declines":
            return context.error("Not now.", code="DECLINED", retryable=True)
        case "refuses":
            return context.error("Never.", code="REFUSED", final=True)
        case "is unsure":
            return context.error("No receipt.", code="NO_RECEIPT", may_have_run=True)
        case "returns a generator":
            return (each for each in name)
    assert ending in ("succeeds", "answers unfit", "times out", "hangs")
    return name


class ThreeTries:
    def __init__(self, allow_repeat=False):
        self.allow_repeat = allow_repeat

    @hookimpl
    def intentrouter_retry(self, attempt):
        if self.allow_repeat:
            attempt.allow_repeat()
        return 0 if attempt.number < 3 else None


@pytest.fixture(params=["plain", "async"])
def cast(request, make_router):  # after `make_router`, so that hung agents end before it closes
    made = Cast(request.param == "async")
    yield made
    made.over.set()


@pytest.fixture
def three_tries():
    return ThreeTries


@pytest.fixture(params=["raises", "times out", "answers unfit", "returns a generator"])
def mishap(request):
    """An ending after which nobody knows what the agent has done."""
    return request.param
