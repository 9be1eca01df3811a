"""A model of pydantic-ai's as an agent."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import attrs
from pydantic_ai import direct
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    ConfigError,
    ErrorCode,
    IntentEnvelope,
    Router,
    RoutingOptions,
    ShutdownReason,
    aio,
)
from intentrouter.plugin_kit import check_type

from ._failures import failure_of, flaw_of, keep_bad_ending
from ._messages import COMPLETE, Prompt
from ._providers import check_settings, innermost, make_model, sdk_of, withheld_headers
from ._tokens import ChatCounts, estimated, reported
from ._translation import history_of, message_of, parameters_of

KIND = "model"


class ModelAgent(aio.BaseAgent):
    """Serves `llm.complete`. Several fall back in the order in which the router gets them.

    Tokens are counted for failed and cancelled answers too. Without the provider's final counts
    they are estimated at four bytes a token, and `metadata.extra` has `usage_estimated`.

    :param model: A name such as "anthropic:claude-haiku-4-5", the name of a model at `base_url`,
        or a pydantic-ai `Model`. In a host that forks, use a name, so that each child has its own
        connections.
    :param name: The agent's, by default the model's.
    :param node_priority: Its place in the fallback, by default after the models before it.
    :param timeout: The seconds for one whole answer.
    :param base_url: A server with OpenAI's chat protocol, or with Anthropic's if `model` starts
        with "anthropic:".
    :param api_key: By default the provider's variable. What the `OPENAI_*` and `ANTHROPIC_*`
        variables hold goes only to that maker's host, or to the one in its `*_BASE_URL`.
    :param settings: pydantic-ai's `ModelSettings`, such as `max_tokens`. A server's own fields go
        under "extra_body".
    """

    def __init__(
        self,
        model: str | Model,
        *,
        name: str | None = None,
        node_priority: int | None = None,
        timeout: float | None = 120,
        base_url: str | None = None,
        api_key: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        _check_model(model, base_url, api_key)
        self._given, self._base_url, self._api_key = model, base_url, api_key
        self._own_settings = dict(check_type("settings", settings or {}, Mapping))  # type: ignore[type-abstract]
        if "max_retries" in self._own_settings:
            raise ValueError("The router cannot see an SDK's retries. Use the Retry plugin.")
        if isinstance(model, str):  # a Model of the host's may have settings of its own
            check_settings(self._own_settings)
        self._is_ranked = node_priority is not None
        self._opened = AsyncExitStack()
        model_name = model if isinstance(model, str) else model.model_name
        self.definition = AgentDefinition(
            "-".join(model_name.split()) if name is None else name,
            [COMPLETE],
            kind=KIND,
            node_priority=100 if node_priority is None else node_priority,
            timeout=timeout,
            emits=(),
        )

    def before_register(self, router: Router) -> None:
        try:  # now, since the router hides the text of an error in `on_start`
            self._make()
        except (UserError, ImportError, ValueError) as error:
            raise ConfigError(
                f"Agent {self.definition.name!r} needs a name such as 'openai:<model>' with that "
                f"provider's key and package, or a base_url. {error}"
            ) from error
        router.add_default_route(COMPLETE, RoutingOptions(strategy="fallback"))
        if not self._is_ranked:
            others = (each.definition for each in router.agents.values())
            after = [each.node_priority + 1 for each in others if each.kind == KIND]
            self.definition = attrs.evolve(self.definition, node_priority=max([100, *after]))

    def _make(self) -> Model:
        if isinstance(self._given, Model):
            return self._given
        return make_model(self._given, self._base_url, self._api_key)

    async def on_start(self) -> None:
        model = self._make()  # anew, so that a forked child has connections of its own
        self._opened = AsyncExitStack()
        self._model = await self._opened.enter_async_context(model)
        self._gives_reasons = sdk_of(model) is not None
        self._settings: Any = {**self._own_settings, "max_retries": 0}
        if withheld := withheld_headers(model, is_key_given=self._api_key is not None):
            own = {**(model.settings or {}), **self._own_settings}.get("extra_headers", {})
            self._settings["extra_headers"] = withheld | own

    async def on_stop(self, reason: ShutdownReason) -> None:
        await self._opened.aclose()

    async def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        try:
            history = history_of(env.payload)
        except ValueError as error:
            return self._invalid(str(error))
        try:
            response = await self._ask(env.payload, history)
        except UnicodeEncodeError:
            return self._invalid("A text has half of a surrogate pair, which cannot be sent.")
        except (AgentRunError, UserError) as error:
            return AgentResponse.failure(failure_of(error))
        if flaw := flaw_of(response, gives_reasons=self._gives_reasons):
            return AgentResponse.failure(flaw)
        return AgentResponse.success(message_of(response))

    async def _ask(self, prompt: Prompt, history: list[ModelMessage]) -> ModelResponse:
        """The model's turn. Its tokens are counted, however the call ends."""
        context, counts = self.context, ChatCounts()
        options: dict[str, Any] = {
            "model_settings": self._settings,
            "model_request_parameters": parameters_of(prompt),
        }
        response = None
        try:
            if not _can_stream(innermost(self._model)):
                response = await direct.model_request(self._model, history, **options)
                await self._publish(context, response.text)
                return response
            async with direct.model_request_stream(self._model, history, **options) as stream:
                counts.take_from(stream)
                keep_bad_ending(stream)
                try:
                    async for event in stream:
                        await self._publish(context, _text_of(event))
                finally:
                    response = stream.get()
            return response
        except asyncio.CancelledError:  # the provider has the prompt, even if it has said nothing
            response = response or ModelResponse([], state="incomplete")
            raise
        finally:
            if response is not None:
                self._charge(context, counts, prompt, response)

    async def _publish(self, context: aio.AgentContext, text: str | None) -> None:
        if text and context.is_streaming():
            await context.publish(text)

    def _charge(
        self, context: aio.AgentContext, counts: ChatCounts, prompt: Prompt, response: ModelResponse
    ) -> None:
        usage = counts.usage or reported(response)
        has_ended = response.finish_reason is not None or not self._gives_reasons
        if not (usage.total_tokens and response.state == "complete" and has_ended):
            usage = estimated(usage, prompt, response)
            context.add_metadata("usage_estimated", True)
        context.add_usage(usage)

    def _invalid(self, message: str) -> AgentResponse:
        return AgentResponse.failure(self.error(message, code=ErrorCode.VALIDATION_ERROR))


def _check_model(model: object, base_url: str | None, api_key: str | None) -> None:
    if not isinstance(model, str | Model):
        raise TypeError('model must be a name, such as "openai:<model>", or a pydantic-ai Model.')
    if isinstance(model, Model) and (base_url, api_key) != (None, None):
        raise ValueError("base_url and api_key go with a model's name. A Model has its own.")
    if isinstance(model, Model) and isinstance(innermost(model), FallbackModel):
        raise ValueError("Give each of its models a ModelAgent, and the router falls back.")
    if api_key is not None:
        check_type("api_key", api_key, str)
    if base_url is not None:
        url = urlsplit(check_type("base_url", base_url, str))
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("base_url must start with http:// or https://, and name a host.")
        if "@" in url.netloc:
            raise ValueError("base_url takes no password, as each answer records it. Use api_key.")


def _can_stream(model: Model) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


def _text_of(event: ModelResponseStreamEvent) -> str | None:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return None
