"""Announcing releases: the text comes from a follow-up, so a better writer can take over."""

from typing import Any

import attrs

from intentrouter import AgentContext, IntentEnvelope, agent


@attrs.frozen
class Release:
    tag_name: str
    html_url: str
    name: str | None = None
    body: str | None = None
    prerelease: bool = False


@attrs.frozen
class Project:
    full_name: str


@attrs.frozen
class ReleaseEvent:
    release: Release
    repository: Project


@agent(
    "github.release.published", input=ReleaseEvent, emits=["repobot.draft"], effects="repeatable"
)
def announce_release(env: IntentEnvelope[ReleaseEvent], context: AgentContext) -> dict[str, Any]:
    """Announces a release on the channel that suits it."""
    text = context.emit_intent("repobot.draft", env.payload).unwrap()
    channel = "testers" if env.payload.release.prerelease else "everyone"
    return {"actions": [{"do": "announce", "to": channel, "text": text}]}


@agent("repobot.draft", input=ReleaseEvent, output=str, effects="none")
def draft_announcement(env: IntentEnvelope[ReleaseEvent]) -> str:
    """Drafts an announcement from a release's notes."""
    release = env.payload.release
    headline = f"{env.payload.repository.full_name} {release.name or release.tag_name} is out."
    summary = (release.body or "").strip().partition("\n")[0].strip()
    return " ".join(filter(None, [headline, summary, release.html_url]))
