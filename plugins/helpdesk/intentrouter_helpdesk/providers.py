"""An agent for each LLM provider. Retries, the breaker and the budget are in the config."""

from collections.abc import Sequence
from typing import Any

import openai

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    Capability,
    ErrorInfo,
    IntentEnvelope,
    ShutdownReason,
    TokenUsage,
    agent,
    aio,
)

from .settings import ProviderSettings, secret

_INSTRUCTIONS = (
    "You answer the customers of a shop for tea and coffee ware, briefly. You cannot see or change "
    "orders, and you promise nothing. For an order's status or a refund, ask for its number."
)


def chain(providers: Sequence[ProviderSettings]) -> list[Any]:
    return [Provider(each, rank) for rank, each in enumerate(providers)] or [no_provider]


@agent("llm.chat", effects="none")
def no_provider(env: IntentEnvelope[str]) -> ErrorInfo:
    """Says that no provider is configured."""
    return ErrorInfo("NO_PROVIDER", "Add a [[plugins.helpdesk.providers]] table to the config.")


class Provider(aio.BaseAgent):
    def __init__(self, settings: ProviderSettings, rank: int) -> None:
        chat = Capability("llm.chat", input=str, effects="repeatable")
        self.definition = AgentDefinition(settings.name, [chat], node_priority=rank)
        self._settings = settings

    async def on_start(self) -> None:
        # The SDK's own retries would hide failures from the breaker.
        url = str(self._settings.url)
        self._client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)

    async def on_stop(self, reason: ShutdownReason) -> None:
        await self._client.close()

    async def handle_intent(self, env: IntentEnvelope[str]) -> AgentResponse:
        try:
            answer, finish_reason = await self._write(env.payload)
            if finish_reason not in ("length", "content_filter"):
                return AgentResponse.success(answer)
            failure = self.error("The provider cut its answer short.", code="CUT_SHORT")
        except openai.RateLimitError as error:
            asked = error.response.headers.get("retry-after", "")
            wait = int(asked) if asked.isdecimal() else 1
            failure = self.error("Throttled.", code="THROTTLED", retry_after=wait)
        except (openai.InternalServerError, openai.APIConnectionError, EOFError):
            failure = self.error("The provider is down.", code="PROVIDER_DOWN", retryable=True)
        except openai.BadRequestError:  # as an exception, it would count against the provider
            failure = self.error("The provider refused the request.", code="BAD_REQUEST")
        return AgentResponse.failure(failure)

    def _credentials(self) -> dict[str, str | openai.Omit]:
        """In place of those in OPENAI_* variables, which the SDK would send to any provider."""
        # Read at each call, so that staff can run `durable answer` without the key.
        key = secret(self._settings.key_env) if self._settings.key_env else "none"
        return {
            "Authorization": f"Bearer {key}",
            "OpenAI-Organization": openai.omit,
            "OpenAI-Project": openai.omit,
        }

    async def _write(self, question: str) -> tuple[str, str]:
        stream = await self._client.chat.completions.create(
            model=self._settings.model,
            messages=[
                {"role": "system", "content": _INSTRUCTIONS},
                {"role": "user", "content": question},
            ],
            stream=True,
            stream_options={"include_usage": True},
            extra_headers=self._credentials(),
        )
        answer, finish_reason, usage = "", None, None
        try:
            async for chunk in stream:
                usage = chunk.usage or usage
                for choice in chunk.choices or ():  # the SDK lets a provider leave fields out
                    finish_reason = choice.finish_reason or finish_reason
                    if choice.delta and choice.delta.content:
                        answer += choice.delta.content
                        await self.context.publish(choice.delta.content)
        finally:
            # The count comes last. Without an estimate, hanging up early would dodge the budget.
            sent = usage.prompt_tokens if usage else len(_INSTRUCTIONS + question) // 4
            received = usage.completion_tokens if usage else len(answer) // 4
            self.context.add_usage(TokenUsage(input_tokens=sent, output_tokens=received))
            await stream.close()
        if not (finish_reason and answer):
            raise EOFError("The stream ended before the answer did.")
        return answer, finish_reason
