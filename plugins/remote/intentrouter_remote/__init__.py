"""The same agent in another process, on another machine or on a Celery cluster."""

from collections.abc import Iterable, Mapping
from typing import Any

from intentrouter import Problem, Router, hookimpl

from ._celery.agents import celery_agents, serve_celery
from ._check import problems
from ._config import configured_agents
from ._http.agents import http_agents
from ._http.app import wsgi_app
from ._process.agent import ProcessAgent

__all__ = ["ProcessAgent", "celery_agents", "http_agents", "serve_celery", "wsgi_app"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    for agent in configured_agents(router, config):
        router.register(agent)


@hookimpl
def intentrouter_check(router: Router) -> Iterable[Problem]:
    return list(problems(router))
