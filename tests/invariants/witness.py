"""The record of what happened, kept by a plugin and by the agents, for the promises to judge."""

import itertools
import time
from dataclasses import dataclass, field

from intentrouter import AgentResponse, ErrorInfo, hookimpl

from .draws import Order, Spec

PATIENCE = 30  # seconds for what takes a millisecond on an idle machine
ABORTED = ErrorInfo("ABORTED", "By a plugin.")


@dataclass
class Run:
    """One root request."""

    order: Order
    specs: dict  # of the agents that are registered, by name
    is_durable: bool = False
    response: AgentResponse | None = None
    tries: list = field(default_factory=list)  # in the order in which they began
    answers: list = field(default_factory=list)  # each request, with its response
    ended: list = field(default_factory=list)
    calls: itertools.count = field(default_factory=itertools.count)
    published: list = field(default_factory=list)
    events: list = field(default_factory=list)
    cancel: object = None  # the reader's way to abort
    aborter: "Try | None" = None
    aborted: bool = False  # by the aborter, or by a plugin under test
    is_concurrent: bool = False

    @property
    def ran(self):
        return [each for each in self.tries if each.spec]

    def tries_of(self, request):
        return [each for each in self.tries if each.request is request]


@dataclass(eq=False)
class Try:
    """One attempt."""

    id: str
    run: Run
    request: object
    above: "Try | None"
    agent: str
    pattern: str
    place: tuple  # the way to it from the root, the same on every run of a durable request
    began: int  # how many attempts of the run had ended by then
    began_after_abort: bool
    # From the agent, if it is called.
    spec: Spec | None = None
    envelope: object = None
    outcome: str | None = None
    loop: object = None
    is_streaming: bool | None = None
    signs_of_abort: list = field(default_factory=list)
    in_handler: bool = False
    # From its end.
    response: AgentResponse | None = None
    restored: bool = False
    abandoned: bool = False
    ended_after_abort: bool = False

    @property
    def code(self):
        return self.response.error and self.response.error.code

    @property
    def declared(self):
        return self.run.specs[self.agent]

    @property
    def below(self):
        return [each for each in self.run.tries if each.above is self]

    @property
    def timed_out(self):
        return self.abandoned and self.code == "AGENT_TIMEOUT"

    @property
    def was_lost(self):
        """Did it time out, or say itself that its answer was lost?"""
        return self.timed_out or (self.outcome == "unsure" and self.code == "UNSURE")

    @property
    def failed_retryably(self):
        """By itself, and not by passing on the error of a follow-up."""
        return self.outcome == "flaky" and self.code == "FLAKY"


class Witness:
    def __init__(self, run=None):
        self.run, self.tries = run, {}

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, envelope, request, attempt):
        above = self.tries[request.emitter.id] if request.emitter else None
        run, name = above.run if above else self.run, attempt.definition.name
        place = (above.place, request.position) if above else run.order.key
        record = self.tries[attempt.id] = Try(
            attempt.id,
            run,
            request,
            above,
            name,
            attempt.capability.intent,
            place=(place, envelope.intent.name, name),
            began=len(run.ended),
            began_after_abort=request.aborted is not None,
        )
        run.tries.append(record)
        run.is_concurrent |= request.strategy in ("gather", "parallel")
        attempt.headers["try"] = attempt.id

    @hookimpl(trylast=True)
    def intentrouter_attempted(self, request, attempt, response):
        record = self.tries[attempt.id]
        record.response, record.restored = response, attempt.restored
        record.abandoned = attempt.abandoned
        record.ended_after_abort = request.aborted is not None
        record.run.ended.append(record)

    @hookimpl(trylast=True)
    def intentrouter_routed(self, request, is_root, response):
        run = self.run if is_root else self.tries[request.emitter.id].run
        run.answers.append((request, response))
        if is_root:
            self.run.aborted = request.aborted is not None


def eventually(holds):
    """An abort leaves workers behind, which end a moment after the response."""
    limit = time.monotonic() + PATIENCE
    while not holds() and time.monotonic() < limit:
        time.sleep(0.001)
    return holds()
