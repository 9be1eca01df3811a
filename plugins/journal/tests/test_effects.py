"""What agents change: how the journal shows it, predicts by it, and keeps a replay from harm."""

import itertools
from contextlib import closing

import attrs
import pytest

from intentrouter import (
    AgentDefinition,
    BaseAgent,
    Capability,
    ErrorInfo,
    IntentContext,
    Router,
    agent,
    hookimpl,
)
from intentrouter_journal import Journal

EFFECTS = ["none", "repeatable", "once"]


def serving(name, effects, handler=lambda env: "done", intent="job", **options):
    return agent(intent, name=name, effects=effects, **options)(handler)


def raises(env):
    raise ConnectionError


def record(file, agents, payload=None, plugins=(), **options):
    with Router(agents, plugins=[Journal(file), *plugins]) as router:
        return router.send("job", payload, **options)


def replay(file, agents, *arguments):
    with closing(Router(agents)) as today:
        return file.run("replay", *arguments, router=today)


def differences(file, agents):
    with closing(Router(agents)) as today:
        report = file.json("replay", router=today)
    return [each for request in report["requests"] for each in request["differences"]]


def test_a_failure_whose_work_may_stand_is_marked_everywhere(file, tmp_path):
    record(file, [serving("card", None, raises)])
    record(file, [serving("model", "repeatable", raises)])
    record(file, [serving("card", "once")])
    marked = "INTERNAL_AGENT_ERROR (may have run)"

    assert file.numbers("--may-have-run") == [1]
    assert [each["mayHaveRun"] for each in file.json("list")] == [False, False, True]
    assert file.run("list").stdout.count(marked) == 1
    page = tmp_path / "page.html"
    assert f"job -> card [once]  {marked}" in file.run("show", "@1", "--html", page).stdout
    assert (page.read_text().count(marked), page.read_text().count("[once]")) == (2, 1)
    assert "job -> model [repeatable]  INTERNAL_AGENT_ERROR  " in file.run("show", "@2").stdout


def test_user_and_session_are_those_that_the_admit_hooks_left(file, tmp_path):
    class SignIn:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return attrs.evolve(envelope, context=attrs.evolve(envelope.context, user_id="<ada>"))

    claimed = IntentContext(user_id="root", session_id="s-1")
    record(file, [serving("a", "none")], plugins=[SignIn()], context=claimed)
    record(file, [serving("a", "none")])

    assert file.numbers("--user", "<ada>") == file.numbers("--session", "s-1") == [1]
    assert file.numbers("--user", "root") == []
    listed = [(each["userId"], each["sessionId"]) for each in file.json("list")]
    assert listed == [(None, None), ("<ada>", "s-1")]
    shown = file.run("show", "@1", "--html", tmp_path / "page.html").stdout
    assert "user         <ada>\nsession      s-1\n" in shown
    assert "<dd>&lt;ada&gt;</dd>" in (tmp_path / "page.html").read_text()


def test_an_unfinished_request_is_found_by_its_user_whatever_the_name(file):
    name = 'a"\0\ud800'
    looking = serving("a", "none", lambda env: file.numbers("--unfinished", "--user", name))
    assert record(file, [looking], context=IntentContext(user_id=name)).payload == [1]


def pays_and_fails(env, context):
    context.emit_intent("pay")
    return ErrorInfo("NO_STOCK", "Sold out.")


ENDINGS = {
    "raises": raises,
    "declines": lambda env, context: context.error("No."),
    "says that it may have run": lambda env: ErrorInfo("LOST", "Lost.", may_have_run=True),
    "gives an unfit answer": lambda env: (each for each in ()),
    "fails after a follow-up": pays_and_fails,
    "unwraps a failure": lambda env, context: context.emit_intent("crash").unwrap(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_fallback_is_predicted_as_the_router_runs_it_whatever_effects_change(file, ending):
    def agents(own, below):
        return [
            serving("first", own, ENDINGS[ending], node_priority=1),
            serving("second", "once", node_priority=2),
            serving("payer", below, intent="pay"),
            serving("crasher", below, raises, intent="crash"),
        ]

    cases = list(itertools.product(["repeatable", "once"], repeat=2))
    paths = [
        list(record(file, agents(*case), strategy="fallback").metadata.decision_path)
        for case in cases
    ]
    for case, path in zip(cases, paths, strict=True):
        moved = [(each["recorded"], each["now"]) for each in differences(file, agents(*case))]
        assert moved == [(then, path) for then in paths if then != path]


def test_a_fallback_that_a_used_up_payload_stopped_has_not_moved(file):
    agents = [serving("a", "none", raises, node_priority=1), serving("b", "none", node_priority=2)]
    response = record(file, agents, {"rows": iter([1])}, strategy="fallback")
    assert (response.metadata.decision_path, differences(file, agents)) == (("a",), [])


@pytest.mark.parametrize(
    ("strategy", "reason"), [("direct", "equally well"), ("parallel", "A race runs every agent")]
)
def test_a_tie_or_a_race_that_is_now_refused_is_reported_with_the_reason(file, strategy, reason):
    harmless, grave = ([serving(name, each) for name in "ab"] for each in ("none", None))
    record(file, harmless, strategy=strategy)
    record(file, grave, strategy=strategy)

    (refused,) = differences(file, grave)
    assert (refused["kind"], reason in refused["now"]) == ("refused", True)
    assert f"job, now refused: {refused['now']}" in replay(file, grave).stdout
    assert [(each["kind"], each["recorded"]) for each in differences(file, harmless)] == [
        ("agents", [])
    ]


def test_once_work_that_is_now_beneath_an_agent_without_effects_is_reported(file):
    def agents(effects):
        return [serving("shop", effects, pays_and_fails), serving("card", None, intent="pay")]

    record(file, agents("repeatable"))
    record(file, agents("none"))
    found = [(each["kind"], each["agent"]) for each in differences(file, agents("none"))]
    assert found == [("refused", "card")]


@pytest.mark.parametrize("effects", [*EFFECTS, None])
@pytest.mark.parametrize("allow", EFFECTS)
def test_execute_runs_an_agent_only_if_its_effects_are_allowed(file, effects, allow):
    record(file, [serving("a", "none", lambda env: None)])  # today's word counts, and not this
    ran, options = [], [] if allow == "none" else ["--allow", allow]

    result = replay(file, [serving("a", effects, ran.append)], "--execute", *options)

    if EFFECTS.index(effects or "once") <= EFFECTS.index(allow):
        assert (len(ran), result.exit_code) == (1, 0)
    else:
        assert (ran, result.exit_code) == ([], 2)
        assert f"--allow {effects or 'once'} runs it" in result.stdout


def test_execute_ends_a_request_at_once_work_that_was_never_recorded(file):
    ran = []

    def shop(env, context):
        if not context.emit_intent("pay"):
            context.emit_intent("order.fail")

    record(file, [serving("shop", "repeatable")])
    today = [
        serving("shop", "repeatable", shop),
        serving("card", "once", ran.append, "pay"),
        serving("orders", "repeatable", ran.append, "order.fail"),
    ]
    result = replay(file, today, "--execute", "--allow", "repeatable")
    assert ran == []
    assert """Skipped 1: agent 'card' has effects="once". --allow once runs it.""" in result.stdout


def test_a_repeatable_proxy_needs_leave_for_all_that_it_may_emit(file):
    ran = []

    class Proxy(BaseAgent):
        is_proxy = True

        def handle_intent(self, env):
            ran.append(env)

    proxy = Proxy(AgentDefinition("far", [Capability("job", effects="repeatable")]))
    record(file, [serving("far", "repeatable")])
    result = replay(file, [proxy], "--execute", "--allow", "repeatable")
    assert (ran, "--allow once" in result.stdout) == ([], True)


def test_allow_without_execute_is_refused(file):
    result = replay(file, [], "--allow", "once")
    assert (result.exit_code, "--allow needs --execute" in result.stderr) == (2, True)
