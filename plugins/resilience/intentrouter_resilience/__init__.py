"""Retries, circuit breakers, rate limits and token budgets for intentrouter."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl

_MODULES = {
    "CircuitBreaker": "._breaker",
    "RateLimit": "._rate_limit",
    "Retry": "._retry",
    "TokenBudget": "._budget",
}

if TYPE_CHECKING:
    from ._breaker import CircuitBreaker
    from ._budget import TokenBudget
    from ._rate_limit import RateLimit
    from ._retry import Retry
else:

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import `limits`.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)


__all__ = ["CircuitBreaker", "RateLimit", "Retry", "TokenBudget"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if config:
        from ._config import configured_policies

        for policy in configured_policies(router, config):
            router.add_plugin(policy)
