"""One request to an assistant: the model's turns, and the calls that each of them asks for."""

from collections.abc import Callable
from typing import Any

import attrs

from intentrouter import (
    AgentContext,
    AgentResponse,
    Effects,
    ErrorInfo,
    IntentEnvelope,
    IntentRef,
    Router,
)
from intentrouter.plugin_kit.tools import Tool

from ._gate import NEEDS_CONFIRMATION
from ._messages import COMPLETE, Message, Prompt, ToolCall, cut
from ._toolbox import MAX_RESULT, MistakeError, Toolbox, result_of

MAX_CALLS = 16  # in one turn

_NOT_RUN = "Not run, as another call of this turn is wrong. Mend that one, and send both again."
_TWICE = "Not run, as this turn has made the same call. If you mean it twice, send it again."


class Loop:
    def __init__(
        self,
        router: Router,
        context: AgentContext,
        toolbox: Toolbox,
        trusts: Callable[[IntentRef], bool],
    ) -> None:
        self._router = router
        self._context = context
        self._toolbox = toolbox
        self._trusts = trusts
        self._pending: list[dict[str, Any]] = []  # this turn's calls that need a yes
        self._has_mistake = False  # in this turn
        self._must_ask = False  # an inner assistant has acted, and would again if it were resent
        self._turn_start = 0  # where this turn's calls begin in `_done`
        self._done: list[dict[str, Any]] = []  # the trusted calls that have acted, as history

    def run(self, instructions: str, messages: list[Message], max_turns: int) -> AgentResponse:
        for turns_left in reversed(range(max_turns)):
            prompt = Prompt(list(messages), instructions, self._toolbox.specs)
            turn = self._context.call(COMPLETE, prompt)
            if not turn.calls:
                return AgentResponse.success(turn.text)
            self._pending, self._has_mistake, self._turn_start = [], False, len(self._done)
            messages.append(turn)
            for number, call in enumerate(turn.calls):
                result = self._answer(call, number, may_run=turns_left > 0)
                messages.append(Message("tool", result, call_id=call.id))
            # A person is asked about all that the model meant, or about none of it.
            if self._pending and (self._must_ask or not self._has_mistake):
                return AgentResponse.failure(self._question(turn))
        message = f"The model came to no answer in {max_turns} turns. Raise max_turns, or ask less."
        return AgentResponse.failure(ErrorInfo("TOO_MANY_TURNS", message))

    def _answer(self, call: ToolCall, number: int, *, may_run: bool) -> str:
        """What the model is told of its call, if it gets another turn."""
        try:
            if number >= MAX_CALLS:
                raise MistakeError(f"Not run. Make at most {MAX_CALLS} calls in one turn.")
            tool, payload = self._toolbox.read(call)
        except MistakeError as mistake:
            self._has_mistake = True
            return cut(str(mistake), MAX_RESULT)
        is_trusted = self._trusts(tool.intent)
        runs_unasked = tool.effects is Effects.NONE or is_trusted or self._toolbox.asks(tool)
        if runs_unasked and (self._pending or not may_run):
            return _NOT_RUN  # it would overtake a call that waits, or no model would see its answer
        if self._has_acted(tool, payload):
            return _TWICE
        response = self._emit(tool, payload)
        if self._take_up(tool, payload, response):
            return _NOT_RUN
        if response.error is not None and response.error.may_have_run:
            response.unwrap()  # the model would only try again
        result = result_of(response, self._router)
        self._has_mistake |= not (response.ok or runs_unasked)
        if response.ok and tool.effects is not Effects.NONE:
            call_made = {"intent": str(tool.intent), "payload": payload}
            self._done.append({"role": "tool", **call_made, "status": "done", "text": result})
        return result

    def _has_acted(self, tool: Tool, payload: Any) -> bool:
        """In this turn. Models repeat a call by mistake, before they have seen its answer."""
        calls = [(each["intent"], each["payload"]) for each in self._done[self._turn_start :]]
        return (str(tool.intent), payload) in calls

    def _emit(self, tool: Tool, payload: Any) -> AgentResponse:
        if payload is not None:
            return self._context.emit_intent(tool.intent, payload)
        # `emit_intent` takes None for no payload, and makes it {}.
        return self._context.route(attrs.evolve(IntentEnvelope.create(tool.intent), payload=None))

    def _take_up(self, tool: Tool, payload: Any, response: AgentResponse) -> bool:
        """Note what needs a yes. Only the gate or a local assistant can say so."""
        error, name = response.error, response.metadata.agent
        if error is None or error.code != NEEDS_CONFIRMATION:
            return False
        if name is None:
            calls = [{"intent": str(tool.intent), "payload": payload}]
        elif self._toolbox.is_assistant(name):
            calls = error.details["calls"]
            self._done += error.details["done"]
            self._must_ask |= bool(error.details["done"]) or error.may_have_run
        else:
            return False
        for each in calls:
            if each not in self._pending:
                self._pending.append(each)
        return True

    def _question(self, turn: Message) -> ErrorInfo:
        intents = ", ".join(dict.fromkeys(repr(each["intent"]) for each in self._pending))
        return ErrorInfo(
            NEEDS_CONFIRMATION,
            f"The model wants to call {intents}. Ask a person and send each call yourself, or "
            "list the tool in the assistant's `trusted`.",
            final=True,
            details={"calls": self._pending, "done": self._done, "text": turn.text},
        )
