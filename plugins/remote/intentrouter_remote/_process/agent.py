"""The proxy for an agent in child processes."""

import json
import os
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from intentrouter import (
    AgentContext,
    AgentResponse,
    AgentState,
    ConfigError,
    IntentEnvelope,
    LifecycleError,
    RequestAborted,
    ShutdownReason,
    UnrecoverableError,
    wire,
)
from intentrouter.plugin_kit import check_integer

from .. import _arguments as arguments
from .._events import load_event
from .._overload import Patience
from .._proxy import GRACE, Cancellation, Proxy, note_cut_short
from .._replies import dump_reply
from . import loading
from .channel import Frame
from .child import Child, Errand, Gone
from .emitting import Emitter, load_follow_up
from .logs import log_levels
from .pool import Pool, held_above


class ProcessAgent(Proxy):
    """Runs the agent at `"module:attr"` in `workers` child processes, one call at a time each.

    The name is of an agent, or of a class or function that makes one, and the host imports it too.
    `services` and `converter` name the children's in the same way, since objects cannot cross
    over. `include_secrets` also sends secret headers and baggage. An agent with checkpoints can
    have only one worker.

    Lifecycle hooks run in each child, with the `config`, `context_scope` and `effects` of the
    host's `[agents.<name>]`. Its logs go to the host's handlers, and `print` to stderr. The host
    routes its follow-ups, and one that needs the very child that is waiting gets `AGENT_BUSY`. The
    host also sends its undos, even if it is killed, and holds its notifications until a commit.

    A child that still works a quarter of a second after its time is up is killed, with the
    processes that it started. If replacements keep dying, the pause between them grows to five
    seconds. One that hangs as it starts is killed after twice the last good start's time plus five
    seconds, a limit that doubles up to five minutes. The first start has no limit.
    """

    def __init__(
        self,
        agent: str,
        /,
        *,
        workers: int = 1,
        services: str | None = None,
        converter: str | None = None,
        include_secrets: bool = False,
    ) -> None:
        if os.name != "posix":
            raise ConfigError("ProcessAgent needs a POSIX system. Use http_agents() here.")
        self._workers = check_integer("workers", workers, 1)
        if services is not None:
            arguments.imported("services", services)
        blueprint = loading.load_blueprint(agent)
        self._declared = definition = blueprint.definition
        if workers > 1 and loading.saves_state(blueprint):
            raise ValueError(
                f"{loading.one_checkpoint(definition.name, workers)} "
                "If its on_pause only cleans up, do that in on_stop."
            )
        super().__init__(definition, include_secrets, loading.load_converter(converter))
        self._setup: dict[str, Any] = {
            "agent": agent,
            "workers": workers,
            "services": services,
            "converter": converter,
            "include_secrets": include_secrets,
        }
        self._pools: dict[int, Pool] = {}  # by process id: a fork must not share its parent's

    def __repr__(self) -> str:
        return f"ProcessAgent({self._setup['agent']!r}, workers={self._workers})"

    def on_start(self) -> None:
        if loading.importing_in_child:
            raise LifecycleError(
                f"Importing {self._setup['agent']!r} starts a ProcessAgent, so each child would "
                'start another. Put that code under `if __name__ == "__main__":`.'
            )
        self._unbound = self.context
        overrides = {
            "config": wire.to_dict(self._unbound.config, converter=self._converter),
            "context_scope": self.definition.context_scope.value,
        }
        declared, configured = self._declared.capabilities, self.definition.capabilities
        if [each.effects for each in configured] != [each.effects for each in declared]:
            overrides["effects"] = configured[0].effects  # the config has one for them all
        self._setup |= {"overrides": overrides, "log_levels": log_levels(self.definition.name)}
        self._pool().await_start()
        if not self._pool().takes_state and type(self).on_resume is ProcessAgent.on_resume:
            vars(self)["on_resume"] = super().on_resume  # so the start does not wait for the store

    def on_pause(self) -> None:
        """The children save their own states."""
        vars(self).pop("on_resume", None)  # paused children need ours
        pool = self._pool()
        with pool.all_idle() as children:
            for at, child in enumerate(children):
                try:
                    child.tell("pause")
                except LifecycleError:
                    for paused in children[:at]:  # the agent keeps serving
                        paused.tell("resume", pool.checkpoint or {})
                    raise

    def on_resume(self, state: dict[str, Any]) -> None:
        pool = self._pool()
        pool.checkpoint = state
        with pool.all_idle() as children:
            for child in children:
                child.tell("resume", state)

    def on_stop(self, reason: ShutdownReason) -> None:
        if pool := self._pools.get(os.getpid()):
            pool.close(reason)

    def _start_faults(self) -> list[str]:
        pool = self._pools.get(os.getpid())
        return pool.faults if pool and self.state is not AgentState.FAILED else []

    def _pool(self) -> Pool:
        pool = self._pools.get(os.getpid())
        if pool is None:
            fresh = Pool(self._workers, self._setup, self._unbound)
            for earlier in self._pools.copy().values():
                fresh.checkpoint, fresh.start_limit = earlier.checkpoint, earlier.start_limit
            pool = self._pools.setdefault(os.getpid(), fresh)
            pool.start()
        return pool

    def _call(self, context: AgentContext, env: IntentEnvelope) -> AgentResponse:
        pool, frame, intent = self._pool(), None, env.intent
        cancellation = Cancellation(context)
        patience = Patience(
            pool.pace, intent, context.time_left(), lambda: not cancellation.has_come()
        )
        while frame is None:
            child = pool.take(patience)
            try:
                # One that is gone got nothing, so another may take the call.
                with suppress(Gone), pool.pace.timing(intent):
                    frame = self._call_child(child, context, cancellation)
            finally:
                pool.give_back(child)
        response = self._load(frame.body)
        if frame.number:  # the agent saw that it was stopping
            note_cut_short(context)
        if frame.kind == "done":
            return response
        context.adopt(response)
        if response.usage is not None:
            context.add_usage(response.usage)
        if frame.kind == "aborted" and response.error is not None:
            raise RequestAborted(response.error)
        raise UnrecoverableError("The agent has failed for good in its child process.")

    def _call_child(self, child: Child, context: AgentContext, cancellation: Cancellation) -> Frame:
        envelope = context.forward()
        seconds = envelope.routing.deadline
        expires = inf if seconds is None else monotonic() + seconds + GRACE
        held = (*held_above.get(), child)
        answerer = partial(self._answer, context, Emitter(context), envelope, held)
        message, streamed = self._dump(envelope, context.capability.input), context.is_streaming()
        return child.call(Errand(message, expires, streamed, cancellation.has_come, answerer))

    def _answer(
        self,
        context: AgentContext,
        emitter: Emitter,
        call: IntentEnvelope,
        held: tuple[Child, ...],
        question: Frame,
    ) -> tuple[str, str]:
        if question.kind == "event":
            event = load_event(question.body)
            if event.attempt == call.metadata.request_id:  # else from a thread of an earlier call
                context.publish(event.data)
            return "reply", "null"
        if question.kind == "feature":
            return "reply", json.dumps(context.has_feature(json.loads(question.body)))
        follow_up, manner = load_follow_up(question.body)
        if follow_up.metadata.causation_id != call.metadata.request_id:
            return "reply", "null"  # from a thread of an earlier call
        outside = held_above.set(held)
        try:
            return "reply", dump_reply(emitter.send(follow_up, manner), self._converter)
        except RequestAborted as abort:
            return "abort", dump_reply(AgentResponse.failure(abort.error), self._converter)
        finally:
            held_above.reset(outside)
