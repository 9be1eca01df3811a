"""Asking a person, who answers with `intentrouter durable answer`."""

from typing import TypeVar

from intentrouter import AgentContext

T = TypeVar("T")


def ask_staff(context: AgentContext, question: str, answer_type: type[T], *, told: str) -> T:
    """The request waits here, with no thread held, and the customer is `told` why."""
    while True:  # after "yes" in place of true, ask again rather than guess
        answer = context.emit_intent("human.ask", {"question": question, "told": told}).unwrap()
        if isinstance(answer, answer_type):
            return answer
