"""Sizing pull requests: a function agent with a follow-up."""

from typing import Any

import attrs

from intentrouter import AgentContext, IntentEnvelope, agent

from .contracts import SIZE, Change

MOST_LINES = {"size/XS": 10, "size/S": 100, "size/M": 500, "size/L": 1000}


@attrs.frozen
class PullRequest:
    number: int
    additions: int
    deletions: int
    draft: bool = False


@attrs.frozen
class PullRequestEvent:
    pull_request: PullRequest


@agent(
    "github.pull_request.opened",
    "github.pull_request.reopened",
    "github.pull_request.synchronize",
    "github.pull_request.ready_for_review",
    input=PullRequestEvent,
    emits=[SIZE],
    effects="repeatable",
)
def size_pull_request(
    env: IntentEnvelope[PullRequestEvent], context: AgentContext
) -> dict[str, Any]:
    """Labels a pull request with its size, and asks to split a huge one."""
    pull = env.payload.pull_request
    label = context.call(SIZE, Change(pull.additions + pull.deletions))
    actions: list[dict[str, Any]] = [{"do": "label", "issue": pull.number, "labels": [label]}]
    if label == "size/XL" and not pull.draft:
        text = "This is a lot to review at once. Could it be split?"
        actions.append({"do": "comment", "issue": pull.number, "text": text})
    return {"actions": actions}


@SIZE.handler(name="size_label", effects="none")
def size_label(change: Change) -> str:
    """Names the size of a change."""
    fitting = (label for label, most in MOST_LINES.items() if change.lines <= most)
    return next(fitting, "size/XL")
