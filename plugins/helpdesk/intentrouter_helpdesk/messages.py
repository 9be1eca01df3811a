"""What a customer sends, and all that a customer gets to see."""

from typing import Literal

from pydantic import BaseModel, Field

from intentrouter import AgentResponse, IntentContext, IntentEnvelope

DEMO_TENANT = "demo"


class Pending(BaseModel, extra="forbid"):
    """What the desk has asked: for an order's number or, if it has one, whether to refund it."""

    intent: Literal["order.status", "order.refund"]
    order: int | None = Field(default=None, ge=0, lt=10**9)


class Message(BaseModel, extra="forbid"):
    text: str = Field(min_length=1, max_length=1000)
    pending: Pending | None = None  # from the last reply, so that the desk keeps no sessions


class Reply(BaseModel):
    text: str
    status: Literal["done", "waiting", "failed"] = "done"
    pending: Pending | None = None


_EXCUSES = {
    "KEY_CONFLICT": "That Idempotency-Key belongs to another message. Give each its own.",
    "RATE_LIMITED": "That was too many messages. Please wait a minute.",
}


def envelope_for(message: Message, *, tenant: str, key: str) -> IntentEnvelope[Message]:
    context, headers = IntentContext(tenant_id=tenant), {"Idempotency-Key": key}
    return IntentEnvelope.create("desk.message", message, context=context, headers=headers)


def reply_from(response: AgentResponse) -> Reply:
    """The tree, the errors' own words and the questions' ids all stay behind."""
    if (error := response.error) is None:
        return Reply.model_validate(response.payload)
    if error.code == "REQUEST_WAITING":
        return Reply(text=error.details["questions"][0]["payload"]["told"], status="waiting")
    if error.code == "REQUEST_IN_PROGRESS":
        return Reply(text="I am still working on that.", status="waiting")
    excuse = _EXCUSES.get(error.code, "Something went wrong on our side. Please send that again.")
    return Reply(text=excuse, status="failed")
