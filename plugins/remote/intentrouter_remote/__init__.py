"""The same agent in another process or on another machine."""

from ._http.agents import http_agents
from ._http.app import wsgi_app
from ._process.agent import ProcessAgent

__all__ = ["ProcessAgent", "http_agents", "wsgi_app"]
