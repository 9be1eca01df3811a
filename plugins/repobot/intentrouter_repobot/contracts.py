"""The steps that another plugin may serve too, with their types."""

import attrs

from intentrouter import Intent


@attrs.frozen
class Issue:
    number: int
    title: str
    body: str | None = None


@attrs.frozen
class Change:
    lines: int


@attrs.frozen
class Commit:
    id: str
    message: str


@attrs.frozen
class Repository:
    default_branch: str


@attrs.frozen
class PushEvent:
    ref: str
    repository: Repository
    commits: list[Commit]
    forced: bool = False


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


LABEL = Intent[Issue, list[str]]("repobot.label")
SIZE = Intent[Change, str]("repobot.size")
CHECK = Intent[PushEvent, list[str]]("repobot.check")
DRAFT = Intent[ReleaseEvent, str]("repobot.draft")
