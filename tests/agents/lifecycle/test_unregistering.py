import pytest

from intentrouter import AgentState, RegistrationError, Router, ShutdownReason, hookimpl


def test_unregister_stops_the_agent_without_a_checkpoint_and_frees_its_name(probe):
    old = probe()
    with Router([old]) as router:
        router.unregister("a")
        assert (old.state, old.events) == (AgentState.TERMINATED, ["start", "stop REQUESTED"])
        assert router.send("a").error.code == "CAPABILITY_NOT_FOUND"
        with pytest.raises(RegistrationError, match="No agent is named 'a'"):
            router.unregister("a")
        with pytest.raises(RegistrationError, match="make a new one"):
            router.register(old)
        router.register(probe())
        with pytest.raises(RegistrationError, match="Two agents"):
            router.register(probe())
        assert router.send("a").ok
    assert len(old.events) == 2


@pytest.mark.parametrize("reason", [ShutdownReason.COMPLETED, "resource_limit"])
def test_the_host_can_give_the_reason(probe, reason):
    one = probe()
    with Router([one]) as router:
        router.unregister("a", reason=reason)
    assert one.events[-1] == f"stop {reason.upper()}"


def test_unregister_tells_the_calls_in_flight_and_waits_for_them(probe, hold, aside, until):
    one = probe(work=lambda env: (hold(), one.context.is_stopping())[1], effects="once")
    with Router([one]) as router:
        call = aside(router.send, "a")
        hold.reached()
        unregistered = aside(router.unregister, "a")
        until(lambda: one.state is AgentState.TERMINATING)
        assert "a" not in router.agents
        assert one.events == ["start"]
        hold.release()
        unregistered()
        assert call().payload is True
        assert one.events == ["start", "stop REQUESTED"]


@pytest.mark.parametrize("timeout", [None, 60])
def test_an_agent_can_unregister_itself(probe, aside, timeout):
    one = probe(work=lambda env: router.unregister("a", reason="completed"))
    with Router([one]) as router:
        assert aside(router.send, "a", timeout=timeout)().ok
        assert one.events == ["start", "stop COMPLETED"]


def test_a_call_that_unregister_waits_for_can_close_the_router(probe, aside, until):
    def work(env):
        until(lambda: one.state is AgentState.TERMINATING)
        router.close()

    one = probe(work=work)
    router = Router([one])
    call = aside(router.send, "a")
    until(lambda: one.state is AgentState.PROCESSING)
    aside(router.unregister, "a")()
    assert call().ok
    assert one.events == ["start", "stop REQUESTED"]


def test_a_child_knows_its_parent(probe):
    parent, child = probe("parent"), probe("child")
    with Router([parent]) as router:
        router.register(child, parent=parent)
        assert (parent.context.parent_id, child.context.parent_id) == (None, parent.id)


def test_stopping_a_parent_stops_its_descendants_first(probe, journal):
    with Router([probe("parent"), probe("stranger")]) as router:
        router.register(probe("child"), parent="parent")
        router.register(probe("grandchild"), parent="child")
        router.unregister("parent")
        assert list(router.agents) == ["stranger"]
        assert journal[4:] == [
            "grandchild stop PARENT_TERMINATED",
            "child stop PARENT_TERMINATED",
            "parent stop REQUESTED",
        ]


def test_a_parent_outlives_its_child(probe):
    with Router([probe("parent")]) as router:
        router.register(probe("child"), parent="parent")
        router.unregister("child")
        assert router.send("parent").ok


def test_close_checkpoints_and_stops_children_before_their_parent(probe, journal):
    with Router([probe("parent")]) as router:
        router.register(probe("child"), parent="parent")
    assert journal[2:] == [
        "child pause",
        "child stop SYSTEM_SHUTDOWN",
        "parent pause",
        "parent stop SYSTEM_SHUTDOWN",
    ]


def test_an_unknown_parent_is_refused_and_the_child_stays_usable(probe):
    child = probe("child")
    with Router([probe("parent")]) as router:
        with pytest.raises(RegistrationError, match="Did you mean 'parent'"):
            router.register(child, parent="parnet")
        router.register(child, parent="parent")
        assert router.send("child").ok


def test_a_router_that_could_not_be_built_leaves_its_agents_usable(probe):
    one = probe()
    with pytest.raises(RegistrationError):
        Router([one, probe()])
    with Router([one]) as router:
        assert router.send("a").ok


def test_an_agent_that_unregisters_itself_in_on_start_never_serves(probe):
    one = probe(on_start=lambda: router.unregister("a"))
    with Router() as router:
        router.register(one)
        assert router.send("a").error.code == "CAPABILITY_NOT_FOUND"
    assert one.events == ["start", "stop REQUESTED"]


def test_an_agent_that_unregisters_itself_in_on_pause_stays_stopped(probe):
    one = probe(on_pause=lambda: router.unregister("a"))
    with Router([one]) as router:
        router.pause("a")
        assert one.state is AgentState.TERMINATED


def test_the_agents_of_a_plugin_that_fails_on_a_started_router_are_stopped(probe):
    class Broken:
        @hookimpl
        def intentrouter_setup(self, router):
            router.register(one)
            raise OSError

    one = probe()
    with Router(strict=False) as router:
        assert router.add_plugin(Broken()).error
        assert not router.agents
        assert one.events == ["start", "stop ERROR"]
