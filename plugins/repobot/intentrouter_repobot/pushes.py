"""Checking pushes: a broadcast, so that another plugin can add a check of its own."""

from typing import Any

from intentrouter import AgentContext, IntentEnvelope, agent

from .contracts import CHECK, PushEvent

LONGEST_SUBJECT = 72


@agent("github.push", input=PushEvent, emits=[CHECK], effects="repeatable")
def check_push(env: IntentEnvelope[PushEvent], context: AgentContext) -> dict[str, Any]:
    """Runs every check on a push, and reports what they found."""
    checks = context.emit_intent(CHECK, env.payload, strategy="broadcast")
    checks.unwrap()  # if a check failed, so does this
    findings = [finding for check in checks.attempts for finding in check.payload]
    return {"actions": [{"do": "warn", "ref": env.payload.ref, "text": each} for each in findings]}


@CHECK.handler(name="guard_default_branch", effects="none")
def guard_default_branch(push: PushEvent) -> list[str]:
    """Finds a force push to the default branch."""
    if push.forced and push.ref == f"refs/heads/{push.repository.default_branch}":
        return ["The default branch's history was rewritten."]
    return []


@CHECK.handler(name="lint_commits", effects="none")
def lint_commits(push: PushEvent) -> list[str]:
    """Finds unfinished commits and long subjects."""
    findings = []
    for commit in push.commits:
        subject = commit.message.partition("\n")[0]
        if subject.startswith(("fixup!", "squash!", "WIP")):
            findings.append(f"Commit {commit.id[:7]} is unfinished.")
        elif len(subject) > LONGEST_SUBJECT:
            findings.append(f"Commit {commit.id[:7]} has a subject of {len(subject)} characters.")
    return findings
