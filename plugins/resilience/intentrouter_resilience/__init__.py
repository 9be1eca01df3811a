"""Retries, circuit breakers, rate limits and token budgets for intentrouter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import import_on_use

if TYPE_CHECKING:
    from ._breaker import CircuitBreaker
    from ._budget import TokenBudget
    from ._rate_limit import RateLimit
    from ._retry import Retry
else:
    __getattr__ = import_on_use(
        __name__,
        {
            "._breaker": ["CircuitBreaker"],
            "._budget": ["TokenBudget"],
            "._rate_limit": ["RateLimit"],
            "._retry": ["Retry"],
        },
    )

__all__ = ["CircuitBreaker", "RateLimit", "Retry", "TokenBudget"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if config:
        from ._config import configured_policies

        for policy in configured_policies(router, config):
            router.add_plugin(policy)
