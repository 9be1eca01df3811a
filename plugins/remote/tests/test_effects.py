"""Over every transport, the router repeats and replaces only what it would locally."""

import threading
from contextlib import contextmanager
from wsgiref.simple_server import make_server

import pytest
import remote_effects as specimens
from remote_rigs import ProcessRig, eventually, lines

from intentrouter import (
    AgentInitializationError,
    Effects,
    ErrorInfo,
    IntentContext,
    Router,
    agent,
    hookimpl,
)
from intentrouter_remote import ProcessAgent, http_agents, wsgi_app


@agent("job", effects="repeatable", node_priority=200)
def backup(env):
    specimens.note(env, "backup")
    return "backup"


class RetryOnce:
    @hookimpl
    def intentrouter_retry(self, envelope, attempt):
        return 0 if envelope.payload.get("retry") and attempt.number == 1 else None


def moved(rig, *names):
    """Proxies for those agents, and what the host needs for their follow-ups."""
    if not isinstance(rig, ProcessRig):
        return rig.agents(*names)
    helpers = [each for each in specimens.HELPERS if each.__name__ not in names]
    return [*(ProcessAgent(f"remote_effects:{name}") for name in names), *helpers]


@pytest.fixture(scope="module")
def far(rig):
    agents = moved(rig, "card", "model", "broker", "reader")
    with Router([*agents, backup], plugins=[RetryOnce()]) as router:
        yield router


@pytest.fixture(scope="module")
def near():
    with Router([*specimens.SERVED, backup], plugins=[RetryOnce()]) as router:
        yield router


def run(router, ledger, name, deeds, *, retry=False, **routing):
    """The work that was done, and whether the caller is told that it may stand."""
    payload = {"ledger": str(ledger), "deeds": deeds, "retry": retry}
    error = router.send("job", payload, target_agent=name, **routing).error
    return lines(ledger), error and error.may_have_run


MISHAPS = [
    ("card", ["refuse"], ["card"], False),
    ("card", ["raise"], ["card"], True),
    ("card", ["doubt"], ["card"], True),
    ("model", ["refuse"], ["model"], False),
    ("model", ["raise"], ["model"], False),
    ("model", ["doubt"], ["model"], True),
    ("broker", ["refuse"], ["broker"], False),
    ("broker", ["raise"], ["broker"], False),
    ("broker", ["charge", "refuse"], ["broker", "charge"], True),
    ("broker", ["charge", "raise"], ["broker", "charge"], True),
    ("reader", ["raise"], ["reader"], False),
]


@pytest.mark.parametrize(("name", "deeds", "work", "stands"), MISHAPS, ids=str)
def test_a_fallback_goes_on_only_if_no_work_may_stand(
    far, near, tmp_path, name, deeds, work, stands
):
    there = run(far, tmp_path / "far", name, deeds, fallback_agents=["backup"])

    assert there == ((work, True) if stands else ([*work, "backup"], None))
    assert there == run(near, tmp_path / "near", name, deeds, fallback_agents=["backup"])


@pytest.mark.parametrize(("name", "deeds", "work", "stands"), MISHAPS, ids=str)
def test_a_retry_comes_only_if_no_work_may_stand(far, near, tmp_path, name, deeds, work, stands):
    there = run(far, tmp_path / "far", name, deeds, retry=True)

    assert there == (work if stands else work * 2, stands)
    assert there == run(near, tmp_path / "near", name, deeds, retry=True)


@pytest.mark.parametrize(
    ("name", "deeds", "outcome"),
    [
        ("card", [], (["card"], True)),
        ("model", [], (["model", "backup"], None)),
        ("broker", ["charge"], (["broker", "charge"], True)),
    ],
)
def test_an_answer_that_cannot_be_sent_stands_as_its_work_does(far, tmp_path, name, deeds, outcome):
    deeds = [*deeds, "return a set"]

    assert run(far, tmp_path / "ledger", name, deeds, fallback_agents=["backup"]) == outcome


@pytest.mark.parametrize(
    ("name", "deeds", "outcome"),
    [
        ("card", ["hang"], (["card"], True)),
        ("model", ["hang"], (["model", "backup"], None)),
        ("broker", ["charge", "hang"], (["broker", "charge"], True)),
    ],
)
def test_a_timeout_goes_on_only_if_no_work_may_stand(far, tmp_path, name, deeds, outcome):
    ledger = tmp_path / "ledger"

    assert run(far, ledger, name, deeds, fallback_agents=["backup"], timeout=2) == outcome


def test_an_agent_that_changes_nothing_cannot_pay_by_a_follow_up(far, tmp_path):
    assert run(far, tmp_path / "ledger", "reader", ["charge"]) == (["reader"], False)


def test_a_race_runs_no_work_that_must_be_done_once(rig, tmp_path):
    def race(name, deeds):
        refuser = agent("job", name="other", effects="none")(lambda env: ErrorInfo("NO", "No."))
        with Router([*moved(rig, name), refuser]) as router:
            payload = {"ledger": str(tmp_path / name), "deeds": deeds}
            return router.send("job", payload, strategy="parallel")

    assert race("model", []).payload == "model"
    assert race("card", []).error.code == "ROUTING_ERROR"
    assert not race("broker", ["charge"]).ok
    assert "charge" not in lines(tmp_path / "broker")
    assert lines(tmp_path / "card") == []


@pytest.mark.parametrize(("name", "deeds"), [("card", []), ("broker", ["charge"])])
def test_nothing_is_paid_beneath_an_agent_that_changes_nothing(rig, tmp_path, name, deeds):
    @agent("look", effects="none")
    def looker(env, context):
        return context.emit_intent("job", env.payload).unwrap()

    with Router([looker, *moved(rig, name)]) as router:
        response = router.send("look", {"ledger": str(tmp_path / "ledger"), "deeds": deeds})

    assert "UNAUTHORIZED" in {each.error.code for each in response.failures}
    assert not {"card", "charge"} & set(lines(tmp_path / "ledger"))


def test_an_agent_and_its_follow_ups_get_the_keys_of_a_local_run(rig, near):
    options = {"headers": {"Idempotency-Key": "order-1"}}

    with Router(moved(rig, "key_teller")) as router:
        keys = router.send("keys", {}, **options).unwrap()

    assert keys == near.send("keys", {}, **options).unwrap()
    assert len(set(keys)) == 4
    assert keys[0] == "order-1"


def test_in_a_fallback_follow_ups_get_the_keys_that_another_agent_would_give_them(rig, near):
    options = {"headers": {"Idempotency-Key": "order-1"}, "strategy": "fallback"}

    with Router(moved(rig, "key_teller")) as router:
        keys, resent = (router.send("keys", {}, **options).unwrap() for _ in range(2))

    other = agent("keys", name="other", effects="none")(specimens.key_teller.__wrapped__)
    with Router([other, specimens.step_key]) as router:
        assert keys[1:] == router.send("keys", {}, **options).unwrap()[1:]
    assert keys == resent == near.send("keys", {}, **options).unwrap()
    assert len({"order-1", *keys}) == 5


def test_the_user_and_the_session_cross_over(rig):
    with Router(moved(rig, "who")) as router:
        seen = router.send("who", context=IntentContext(user_id="u", session_id="s")).unwrap()

    assert seen == ["u", "s"]


def test_a_value_that_no_type_declares_never_arrives_as_a_string(rig):
    with Router(moved(rig, "valuer")) as router:
        for name, value in specimens.UNDECLARED.items():
            there, back = (
                router.send("value", {"it": value}).error,
                router.send("value", name).error,
            )

            assert (there.details, back.details) == ({"sent": False}, {"sent": True})
            assert "$.payload.it" in there.message
            assert "$.payload.it" in back.message


def test_a_child_never_gets_a_follow_ups_undeclared_value_as_a_string():
    with Router([ProcessAgent("remote_effects:asker"), specimens.valuer]) as router:
        for name in specimens.UNDECLARED:
            assert "$.payload.it" in router.send("value.ask", name).unwrap()


@pytest.mark.parametrize(
    ("name", "deeds", "outcome"),
    [
        ("card", [], (["card"], True)),
        ("model", [], (["model", "backup"], None)),
        ("broker", [], (["broker", "backup"], None)),
        ("broker", ["charge"], (["broker", "charge"], True)),
    ],
)
def test_a_child_that_dies_is_replaced_only_if_no_work_may_stand(
    process_rig, tmp_path, name, deeds, outcome
):
    with Router([*moved(process_rig, name), backup]) as router:
        done = run(router, tmp_path / "ledger", name, [*deeds, "die"], fallback_agents=["backup"])

    assert done == outcome


def test_the_hosts_config_gives_a_child_its_effects(process_rig, tmp_path):
    config = {"agents": {"undeclared": {"effects": "repeatable"}}}

    with Router([*moved(process_rig, "undeclared"), backup], config=config) as router:
        done = run(router, tmp_path / "ledger", "undeclared", ["raise"], fallback_agents=["backup"])

    assert done == (["undeclared", "backup"], None)


@pytest.mark.parametrize(("name", "code"), [("model", "DEADLINE_EXCEEDED"), ("card", None)])
def test_a_success_after_is_stopping_counts_only_as_a_receipt(far, tmp_path, name, code):
    payload = {"ledger": str(tmp_path / "ledger"), "deeds": ["wait for the end"]}

    def is_as_expected():  # on a busy machine one may miss the grace
        error = far.send("job", payload, target_agent=name, deadline=0.3).error
        assert error is not None or code is None
        return (error and error.code) == code

    eventually(is_as_expected)


def test_a_child_that_forgets_to_await_an_emit_fails(process_rig):
    with Router(moved(process_rig, "forgetter")) as router:
        assert router.send("forget").error.code == "INVALID_RESPONSE"


def test_a_child_that_ignores_lost_hops_fails(process_rig):
    with Router(moved(process_rig, "spender"), max_hops=5) as router:
        assert router.send("spend").error.code == "HOP_LIMIT_EXCEEDED"


@contextmanager
def peer(*agents, plugins=()):
    with (
        Router(agents, plugins=plugins) as router,
        make_server("127.0.0.1", 0, wsgi_app(router)) as server,
    ):
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def idle(intent, effects, emits=None):
    return agent(intent, name=intent, effects=effects, emits=emits)(lambda env: None)


@pytest.mark.parametrize(
    ("emits", "others", "listed"),
    [
        (None, [idle("a", "repeatable"), idle("b", "none")], Effects.REPEATABLE),
        (None, [idle("pay", "once")], Effects.ONCE),
        (None, [idle("pay", None)], Effects.ONCE),
        ([], [idle("pay", "once")], Effects.REPEATABLE),
        (["pay.*"], [idle("pay.card", "once")], Effects.ONCE),
        (["a"], [idle("a", "repeatable", ["pay"]), idle("pay", "once")], Effects.ONCE),
        (["a"], [idle("a", "repeatable", ["top"]), idle("pay", "once")], Effects.REPEATABLE),
        (["a"], [idle("a", "none"), idle("pay", "once")], Effects.REPEATABLE),
    ],
)
def test_a_peer_lists_as_once_what_could_have_such_work_beneath_it(emits, others, listed):
    with peer(idle("top", "repeatable", emits), *others) as url:
        top = http_agents(url)[0]

    assert top.definition.capabilities[0].effects is listed


def test_a_host_is_told_at_the_start_why_an_agent_counts_as_once(caplog):
    with peer(idle("top", "repeatable"), idle("pay", "once")) as url:
        Router(http_agents(url)).__enter__().close()
        overruled = Router(http_agents(url), config={"agents": {"top": {"effects": "repeatable"}}})

    [warning] = caplog.messages
    assert "'pay'" in warning
    assert "emits=[]" in warning
    with pytest.raises(AgentInitializationError):
        overruled.start()
    assert "emits=[]. The host's config cannot overrule that." in caplog.text


@pytest.mark.parametrize(
    ("emits", "effects"), [(None, "once"), (["a"], "once"), ([], "repeatable")]
)
def test_a_given_definition_is_repeatable_only_if_it_emits_nothing(emits, effects):
    with peer() as url:
        [proxy] = http_agents(url, definitions=[idle("top", "repeatable", emits).definition])

    assert proxy.definition.capabilities[0].effects is Effects(effects)


def test_a_lost_call_says_why_its_agent_counts_as_once(peer_rig, tmp_path):
    with Router(peer_rig.agents("broker", timeout=1.5)) as router:
        error = router.send("job", {"ledger": str(tmp_path / "ledger"), "deeds": ["hang"]}).error

    assert (error.may_have_run, error.details["sent"]) == (True, True)
    assert "'charger'" in error.message


@pytest.mark.parametrize("retryable", [True, False])
@pytest.mark.parametrize(("name", "deeds"), [("card", []), ("broker", ["charge"])])
def test_work_that_stands_reaches_the_host_after_an_abort(tmp_path, name, deeds, retryable):
    class Aborter:
        @hookimpl
        def intentrouter_attempted(self, request):
            request.abort(ErrorInfo("STORE_DOWN", "Not recorded.", retryable=retryable))

    with (
        peer(*specimens.SERVED, plugins=[Aborter()]) as url,
        Router([*http_agents(url), backup]) as router,
    ):
        done = run(router, tmp_path / "ledger", name, deeds, fallback_agents=["backup"])

    assert done == ([name, *deeds], True)


def test_every_refusal_of_an_agent_that_is_listed_as_once_has_its_true_remedy(peer_rig, tmp_path):
    payload = {"ledger": str(tmp_path / "ledger"), "deeds": ["hang"]}
    viewer = agent("view", name="viewer", effects="none")(
        lambda env, context: context.emit_intent("job", payload, target_agent="broker")
    )

    with Router([*peer_rig.agents("broker"), backup, viewer]) as router:
        failures = [
            router.send("job", payload, strategy="fallback", target_agent="broker", timeout=1),
            router.send("job", payload, strategy="parallel"),
            router.send("view"),
        ]
    with Router(peer_rig.agents("broker", "model")) as router:
        failures.append(router.send("job", payload))

    for message in (each.error.message for each in failures):
        assert message.count("counts as `once` here") == 1
        assert '"repeatable"' not in message
