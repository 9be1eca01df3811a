"""A plugin's or an agent's own policy for an intent."""

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    RegistrationError,
    Router,
    RoutingOptions,
    hookimpl,
)

DEFAULT = RoutingOptions(strategy="fallback", timeout=5)


def routing(router):
    options = router.explain("job.run").routing
    return options.strategy and options.strategy.value, options.timeout


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ({}, ("fallback", 5)),
        ({"*": RoutingOptions(strategy="broadcast")}, ("broadcast", 5)),
        ({"job.*": RoutingOptions(timeout=9)}, ("fallback", 9)),
    ],
)
def test_even_the_vaguest_of_the_hosts_routes_beats_a_default(routes, expected):
    router = Router(routes=routes)
    router.add_default_route("job.run", DEFAULT)

    assert routing(router) == expected


def test_two_defaults_for_one_intent_must_agree():
    router = Router()
    router.add_default_route("job.run", DEFAULT)
    router.add_default_route("job.run", DEFAULT)

    with pytest.raises(RegistrationError, match="another default route"):
        router.add_default_route("job.run", RoutingOptions(timeout=1))


def test_a_plugin_that_fails_to_load_leaves_no_default():
    class Broken:
        @hookimpl
        def intentrouter_setup(self, router):
            router.add_default_route("job.run", DEFAULT)
            raise OSError

    assert routing(Router(plugins=[Broken()], strict=False)) == (None, None)


class Worker(BaseAgent):
    definition = AgentDefinition("worker", ["job.run"])

    def before_register(self, router):
        self.router = router
        router.add_default_route("job.run", DEFAULT)

    def handle_intent(self, env):
        return AgentResponse.success()


def test_an_agent_gets_its_own_router_and_no_other():
    router = Router([worker := Worker()])

    with pytest.raises(RegistrationError, match="given to a router before"):
        Router([worker])

    assert (worker.router, routing(router)) == (router, ("fallback", 5))


def test_a_disabled_agent_gets_no_router():
    router = Router([Worker()], config={"agents": {"worker": {"enabled": False}}})

    assert routing(router) == (None, None)
