"""An agent that lets a model call the router's intents."""

from collections.abc import Iterable
from typing import Any

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ConfigError,
    Effects,
    ErrorCode,
    Intent,
    IntentEnvelope,
    IntentRef,
    PluginError,
    Router,
    Topic,
)
from intentrouter.plugin_kit import IntentPattern, check_integer, check_type
from intentrouter.plugin_kit.tools import list_tools

from ._gate import Gate
from ._history import Question, can_be_question, messages_of, question_of
from ._loop import Loop
from ._messages import COMPLETE
from ._toolbox import Toolbox

KIND = "assistant"  # by which a Conversation knows whose NEEDS_CONFIRMATION to take up

Name = str | IntentRef | Intent[Any, Any] | Topic[Any]


class Assistant(BaseAgent):
    """Takes `{"text": ..., "history": [...]}` and answers a string, with intents as its tools.

    A tool whose effects are not "none" runs only if it matches `trusted`. Otherwise the answer is
    `NEEDS_CONFIRMATION`, with `calls`, `done` and `text` in its details. What a "none" tool emits
    must be "none" or trusted too, except `llm.complete`. Another assistant of this router needs no
    yes as a tool, though its own calls do.

    A text may have 32,000 characters. The model gets the newest 40 entries of the history, up to
    as many characters. An entry or a tool's answer is cut at 8,000 characters, and a tool's
    description at 1,000. One turn runs at most 16 calls.

    :param intent: A name, or a contract with `effects="repeatable"` that gives a str, and takes a
        str, a dict, or a class with `text` and perhaps `history`.
    :param instructions: The model's system prompt.
    :param tools: The intents, contracts or patterns of this router to offer, with their
        descriptions and schemas. One whose payload has no JSON form is left out.
    :param trusted: The tools that may run on the model's word alone. Trusting one does not offer
        it. The same call runs once in a turn, but a later turn may make it again.
    :param max_turns: The calls of the model, after which the error is `TOO_MANY_TURNS`.
    :param name: The agent's, by default the intent.
    :param description: The agent's. Give one to an assistant that is another's tool.
    """

    def __init__(
        self,
        intent: str | IntentRef | Intent[Any, str],
        *,
        instructions: str,
        tools: Iterable[Name] = (),
        trusted: Iterable[Name] = (),
        max_turns: int = 8,
        name: str | None = None,
        description: str = "",
    ) -> None:
        capability = _capability(intent)
        self._intent = IntentRef(str(intent))
        self._instructions = check_type("instructions", instructions, str)
        self._tools = _patterns("tools", tools)
        self._trusted = [_pattern(each) for each in _patterns("trusted", trusted)]
        self._max_turns = check_integer("max_turns", max_turns, 1)
        self._listed: tuple[list[BaseAgent], Toolbox] | None = None
        self.definition = AgentDefinition(
            str(intent) if name is None else name,
            [capability],
            kind=KIND,
            description=description,
            emits=[COMPLETE, *self._tools],
        )

    def before_register(self, router: Router) -> None:
        self._router = router
        try:
            self._gate = router.find_plugin(Gate)
        except PluginError:
            self._gate = Gate(router)
            router.add_plugin(self._gate, name="llm-gate")

    def on_start(self) -> None:
        self._gate.watch(self)

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        try:
            question = question_of(env.payload, self._router)
        except ValueError as error:
            return AgentResponse.failure(self.error(str(error), code=ErrorCode.VALIDATION_ERROR))
        toolbox = self._toolbox()
        loop = Loop(self._router, self.context, toolbox, self._trusts)
        return loop.run(self._instructions, messages_of(question, toolbox), self._max_turns)

    def _toolbox(self) -> Toolbox:
        """Listed anew whenever agents have come or gone, as a peer's or a tool server's do."""
        agents, listed = list(self._router.agents.values()), self._listed
        if listed is None or listed[0] != agents:
            tools = list_tools(self._router, self._tools)
            offered = [each for each in tools if each.intent not in (self._intent, COMPLETE)]
            for text in self._tools:
                if not any(_pattern(text).matches(each.intent) for each in offered):
                    self.context.logger.warning("No agent of this router is a tool for %r.", text)
            assistants = [each.definition.name for each in agents if isinstance(each, Assistant)]
            listed = self._listed = agents, Toolbox(offered, assistants)
        return listed[1]

    def _trusts(self, intent: IntentRef) -> bool:
        return any(each.matches(intent) for each in self._trusted)

    def _check_patterns(self) -> None:
        """One that matches nothing may be for a peer's agents, unless it looks like a slip."""
        definitions = (each.definition for each in self._router.agents.values())
        served = [each.intent for one in definitions for each in one.capabilities]
        for text in (*self._tools, *(each.text for each in self._trusted)):
            if meant := IntentPattern(text).likely_meant(served):
                raise ConfigError(
                    f"Assistant {self.definition.name!r} lists {text!r}, which nothing serves. "
                    f"Did you mean {meant!r}?"
                )


def _capability(intent: object) -> Capability:
    if isinstance(intent, str | IntentRef):
        return Capability(str(intent), input=Question, output=str, effects="repeatable")
    if not isinstance(intent, Intent):
        raise TypeError("intent must be a name, such as 'help.ask', or an Intent.")
    if intent.output is not str or not can_be_question(intent.input):
        raise TypeError(
            f"An assistant cannot serve {intent!r}. Its contract gives a str, and takes a str, a "
            "dict, or a class with the field `text` and no other but `history`."
        )
    if intent.effects is not Effects.REPEATABLE:
        raise ValueError(f'An assistant calls a model, so give {intent!r} effects="repeatable".')
    return Capability(intent)


def _patterns(what: str, names: Iterable[Name]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f'{what} must be a list of intents or patterns, such as ["order.*"].')
    return tuple(Capability(each).intent for each in names)


def _pattern(text: str) -> IntentPattern:
    """As in `tools`, an exact name with no version means the first."""
    return IntentPattern(text if "@" in text or "*" in text else f"{text}@1.0")
