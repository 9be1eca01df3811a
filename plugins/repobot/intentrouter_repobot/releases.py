"""Announcing releases: the text comes from a follow-up, so a better writer can take over."""

from typing import Any

from intentrouter import AgentContext, IntentEnvelope, agent

from .contracts import DRAFT, ReleaseEvent


@agent("github.release.published", input=ReleaseEvent, emits=[DRAFT], effects="repeatable")
def announce_release(env: IntentEnvelope[ReleaseEvent], context: AgentContext) -> dict[str, Any]:
    """Announces a release on the channel that suits it."""
    text = context.call(DRAFT, env.payload)
    channel = "testers" if env.payload.release.prerelease else "everyone"
    return {"actions": [{"do": "announce", "to": channel, "text": text}]}


@DRAFT.handler(name="draft_announcement", effects="none")
def draft_announcement(event: ReleaseEvent) -> str:
    """Drafts an announcement from a release's notes."""
    release = event.release
    headline = f"{event.repository.full_name} {release.name or release.tag_name} is out."
    summary = (release.body or "").strip().partition("\n")[0].strip()
    return " ".join(filter(None, [headline, summary, release.html_url]))
