"""Where each message goes: to an order's agents, to an LLM, or to a person."""

import re

from intentrouter import AgentContext, AgentResponse, IntentEnvelope, agent

from .messages import Message, Pending, Reply
from .staff import ask_staff

_NUMBER = r"([0-9]{1,9})(?![.,-]?\w)"  # not the start of 15,000 or 15-2
_ORDER_IN_TEXT = re.compile(rf"(?:order(?: number| no\.?)?:?|#)\s*{_NUMBER}", re.IGNORECASE)
_FILLER = r"(?:no|wait|sorry|actually|i meant|it\W?s|it is|order|number)\W+"
_ORDER_ALONE = re.compile(rf"(?:{_FILLER})*#?{_NUMBER}(?:,? please)?")
_YES = {"y", "yes", "yes please", "yes, please"}
_NO = {"n", "no", "no thanks", "no, thanks", "nope", "never mind"}


@agent(
    "desk.message",
    input=Message,
    output=Reply,
    emits=["text.route", "order.*", "refund.confirmed", "answer.write"],
    effects="repeatable",
)
def reception(env: IntentEnvelope[Message], context: AgentContext) -> Reply | AgentResponse:
    """Takes a message as the answer to the desk's last question, or else by what it means."""
    text, pending = env.payload.text, env.payload.pending
    words = text.casefold().strip(" .!\n")
    match pending:
        case Pending() if number := _ORDER_ALONE.fullmatch(words):
            return context.emit_intent(pending.intent, {"order": int(number[1])})
        case Pending(intent="order.refund", order=int(order)) if words in _YES:
            return context.emit_intent("refund.confirmed", {"order": order})
        case Pending(intent="order.refund") if words in _NO:
            return Reply(text="All right, nothing is refunded.")

    number = _ORDER_IN_TEXT.search(text)
    routed = context.emit_intent("text.route", {"text": text, "order": number and int(number[1])})
    if routed.error and routed.error.code == "NEEDS_INPUT":
        asked = Pending(intent=routed.error.details["intent"])
        return Reply(text="What is the order's number?", pending=asked)
    if routed.error and routed.error.code == "NO_MATCH":
        if pending and pending.order is not None:  # to "ok", a model might say that it has paid
            return context.emit_intent(pending.intent, {"order": pending.order})
        return context.emit_intent("answer.write", text)
    return routed


@agent("answer.write", input=str, emits=["llm.chat", "human.ask"], effects="repeatable")
def answer_writer(env: IntentEnvelope[str], context: AgentContext) -> Reply:
    """Has an LLM answer, and a person if none can."""
    written = context.emit_intent("llm.chat", env.payload)
    if written.error is None:
        return Reply(text=written.payload)
    unset = written.error.code == "NO_PROVIDER"
    reason = "No language model is set up" if unset else "I cannot answer that just now"
    question = f"Answer with a string. The customer wrote: {env.payload}"
    return Reply(text=ask_staff(context, question, str, told=f"{reason}, so a person will answer."))
