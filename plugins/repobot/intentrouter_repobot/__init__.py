"""A repository assistant for GitHub webhooks. It returns the actions to take, as data.

So its own agents change nothing. Those that emit are "repeatable" and not "none", which lets
another plugin's agent with effects of its own serve a follow-up.
"""

from collections.abc import Mapping
from typing import Any

from intentrouter import AgentProtocol, ConfigError, IntentEnvelope, agent, hookimpl

from .issues import Triage, escalate, label_by_keyword, label_for_humans
from .pull_requests import size_label, size_pull_request
from .pushes import check_push, guard_default_branch, lint_commits
from .releases import announce_release, draft_announcement


@agent("github.*", effects="none")
def acknowledge(env: IntentEnvelope) -> dict[str, Any]:
    """Acknowledges the events that no other agent wants."""
    return {"actions": []}


@hookimpl
def intentrouter_agents(config: Mapping[str, Any]) -> list[AgentProtocol]:
    if config:
        raise ConfigError("[plugins.repobot] takes no keys. Set the team in [agents.triage].")
    return [
        acknowledge,
        Triage(),
        label_by_keyword,
        label_for_humans,
        escalate,
        size_pull_request,
        size_label,
        check_push,
        guard_default_branch,
        lint_commits,
        announce_release,
        draft_announcement,
    ]
