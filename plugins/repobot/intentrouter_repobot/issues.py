"""Triage of new issues: a class agent, with a fallback chain behind it."""

import re
from typing import Any

import attrs

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorInfo,
    IntentEnvelope,
    agent,
)

from .contracts import LABEL, Issue

KEYWORDS = {
    "bug": {"bug", "crash", "crashes", "broken", "fails", "traceback"},
    "documentation": {"docs", "readme", "spelling", "typo"},
    "enhancement": {"feature", "proposal", "support"},
}


@attrs.frozen
class IssueEvent:
    issue: Issue


class Triage(BaseAgent):
    definition = AgentDefinition(
        "triage",
        [
            Capability("github.issues.opened", input=IssueEvent, effects="repeatable"),
            Capability("github.issues.reopened", input=IssueEvent, effects="repeatable"),
        ],
        description="Labels a new issue, and asks for details if it has none.",
        emits=[LABEL],
    )

    def handle_intent(self, env: IntentEnvelope[IssueEvent]) -> AgentResponse:
        issue = env.payload.issue
        labels = self.context.call(LABEL, issue, strategy="fallback")
        actions: list[dict[str, Any]] = [{"do": "label", "issue": issue.number, "labels": labels}]
        if not (issue.body or "").strip():
            text = "Thank you! Please say what you did, what you expected and what happened."
            actions.append({"do": "comment", "issue": issue.number, "text": text})
        if team := self.context.config.get("team"):
            actions.append({"do": "assign", "issue": issue.number, "team": team})
        return AgentResponse.success({"actions": actions})


@LABEL.handler(name="label_by_keyword", node_priority=10, effects="none")
def label_by_keyword(issue: Issue, context: AgentContext) -> list[str] | ErrorInfo:
    """Picks labels from the words of an issue."""
    words = set(re.findall(r"\w+", f"{issue.title} {issue.body or ''}".lower()))
    labels = [label for label, keywords in KEYWORDS.items() if keywords & words]
    return labels or context.error("No keyword matched.", code="NO_LABEL")


@LABEL.handler(name="label_for_humans", node_priority=20, effects="none")
def label_for_humans(issue: Issue) -> list[str]:
    """Leaves the issue to a person."""
    return ["needs-triage"]


@agent(
    "github.issues.labeled",
    when={"label.name": ["security", "regression"], "issue.state": "open"},
    input=IssueEvent,
    effects="none",
)
def escalate(env: IntentEnvelope[IssueEvent]) -> dict[str, Any]:
    """Tells the maintainers of an open issue that cannot wait."""
    issue = env.payload.issue
    text = f"Issue {issue.number} is urgent: {issue.title}"
    return {"actions": [{"do": "announce", "to": "maintainers", "text": text}]}
