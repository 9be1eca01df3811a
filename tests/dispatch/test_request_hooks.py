import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import attrs
import cattrs
import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    PluginError,
    Problem,
    Router,
    TokenUsage,
    agent,
    hookimpl,
    wire,
)


@attrs.frozen
class Receipt:
    amount: int


def shop(ran, output=Receipt):
    @agent("pay", output=output)
    def payer(env, context):
        ran.append("payer")
        context.emit_intent("log")
        return AgentResponse.success({"amount": 5}, usage=TokenUsage(input_tokens=2))

    return [payer, agent("log", name="logger")(lambda env: ran.append("logger"))]


@pytest.fixture
def recorded():
    return wire.load_response(wire.dump_response(Router(shop([])).send("pay")))


def restorer(hook, recorded):
    def of_request(request):
        answer = request.restore(recorded) if request.envelope.intent == "pay" else None
        return answer if hook == "route" else None

    def of_attempt(attempt):
        is_payer = attempt.definition.name == "payer"
        answer = attempt.restore(recorded.attempts[0]) if is_payer else None
        return answer if hook == "handle" else None

    function = of_attempt if hook in ("admit_attempt", "handle") else of_request
    return type("Restorer", (), {f"intentrouter_{hook}": staticmethod(hookimpl(function))})()


HOOKS = ["before_admit", "after_admit", "route", "admit_attempt", "handle"]


@pytest.mark.parametrize("hook", HOOKS)
def test_a_restored_answer_has_its_agent_tree_usage_and_type_under_the_new_ids(hook, recorded):
    ran, envelope = [], IntentEnvelope.create("pay")

    response = Router(shop(ran), plugins=[restorer(hook, recorded)], strict=True).route(envelope)

    assert (ran, response.payload, response.attempts[0].payload) == ([], Receipt(5), Receipt(5))
    assert [each.metadata.agent for each in response.walk()] == ["payer", "logger"]
    assert response.total_usage.total_tokens == 2
    own = envelope.metadata.request_id
    assert response.metadata.request_id == response.follow_ups[0].metadata.causation_id == own


@pytest.mark.parametrize("hook", HOOKS)
def test_a_restored_answer_costs_its_hops_again(hook, recorded):
    @agent("top")
    def top(env, context):
        context.emit_intent("pay")
        return context.hops_left()

    router = Router([top, *shop([])], plugins=[restorer(hook, recorded)], max_hops=10)

    assert router.send("top").payload == 7


@pytest.mark.parametrize("hook", HOOKS)
def test_a_recorded_answer_that_no_longer_fits_is_a_final_failure(hook, recorded):
    error = Router(shop([], list[int]), plugins=[restorer(hook, recorded)]).send("pay").error

    assert (error.code, error.final) == ("INVALID_RESPONSE", True)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_first_and_last_word_do_not_depend_on_the_order_of_plugins(order):
    seen = []

    class Before:
        @hookimpl
        def intentrouter_before_admit(self, envelope):
            seen.append(envelope.context.tenant_id)

    class SignsIn:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return attrs.evolve(envelope, context=IntentContext(tenant_id="acme"))

    class After:
        @hookimpl
        def intentrouter_after_admit(self, envelope):
            seen.append(envelope.context.tenant_id)
            return ErrorInfo("OVER", "Too many.")

    plugins = [[Before, SignsIn, After][at]() for at in order]

    assert Router(shop([]), plugins=plugins).send("log").error.code == "OVER"
    assert seen == [None, "acme"]


def test_a_verdict_of_the_wrong_type_names_the_plugin():
    class Confused:
        @hookimpl
        def intentrouter_after_admit(self):
            return False

    error = Router(shop([]), plugins=[Confused()]).send("log").error

    assert "of plugin 'Confused' returned bool. It must return None or" in error.message


@pytest.mark.parametrize(
    ("strategy", "pinned", "path"),
    [
        ("direct", "c", ("c",)),
        ("fallback", "b", ("b", "a", "c")),
        ("gather", "c", ("c", "a", "b")),
        ("fallback", "gone", ("gone", "a", "b", "c")),
    ],
)
def test_a_pinned_agent_is_next_and_has_one_turn(strategy, pinned, path):
    class Pins:
        @hookimpl
        def intentrouter_after_admit(self, request):
            request.pin(pinned)

    agents = [agent("job", name=name)(lambda env: ErrorInfo("NO", "No.")) for name in "abc"]

    response = Router(agents, plugins=[Pins()]).send("job", strategy=strategy)

    assert response.metadata.decision_path == path


def test_follow_ups_know_their_root_and_emitter_and_their_place_on_the_handlers_thread():
    requests = []

    class Collects:
        @hookimpl
        def intentrouter_admit(self, request):
            requests.append(request)

    @agent("top")
    def top(env, context):
        context.emit_intent("log")
        with ThreadPoolExecutor() as pool:
            pool.submit(context.emit_intent, "log").result()
        context.route(IntentEnvelope.create("log"))

    Router([top, *shop([])], plugins=[Collects()]).send("top")

    root, *below = requests
    assert [each.position for each in requests] == [None, 0, None, 1]
    assert (root.emitter, root.root) == (None, root)
    assert {(each.root, each.emitter.request) for each in below} == {(root, root)}


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copied_envelope_with_no_context_still_inherits_one(twin):
    @agent("top", context_scope="none")
    def top(env, context):
        fresh, handed = IntentEnvelope.create("who"), attrs.evolve(env, intent="who")
        return [context.route(twin(each)).payload for each in (fresh, handed)]

    who = agent("who", name="who")(lambda env: env.context.tenant_id)

    response = Router([top, who]).send("top", context=IntentContext(tenant_id="acme"))

    assert response.payload == ["acme", "acme"]


def test_cattrs_builds_a_context_from_some_of_its_fields():
    assert cattrs.structure({"tenant_id": "t"}, IntentContext) == IntentContext(tenant_id="t")


def test_send_takes_headers_and_a_correlation_id():
    echo = agent("job", name="echo")(lambda env: env.metadata)

    metadata = Router([echo]).send("job", headers={"a": "b"}, correlation_id="c").payload

    assert (metadata.headers, metadata.correlation_id) == ({"a": "b"}, "c")


def test_a_plugin_is_found_by_its_class_and_adds_to_the_check():
    class Picky:
        @hookimpl
        def intentrouter_check(self):
            yield Problem(kind="picky", message="Not good enough.")

    class Broken:
        @hookimpl
        def intentrouter_check(self):
            return ["text"]

    plugin = Picky()
    router = Router(plugins=[Broken(), plugin])

    assert router.find_plugin(Picky) is plugin
    assert [problem.kind for problem in router.check()] == ["picky", "broken_plugin"]
    with pytest.raises(PluginError, match="has no Receipt plugin"):
        router.find_plugin(Receipt)


def test_a_plugins_agents_can_be_made_from_a_path_beside_the_config(tmp_path):
    class Reads:
        @hookimpl
        def intentrouter_agents(self, router):
            return [agent((router.base_dir / "intent.txt").read_text(), name="a")(lambda env: 1)]

    (tmp_path / "intent.txt").write_text("job")
    (tmp_path / "router.toml").write_text("[router]\nplugins = []")

    assert Router.from_config(tmp_path / "router.toml", plugins=[Reads()]).send("job").ok


def test_a_request_knows_the_time_that_those_above_it_leave():
    left = {}

    class Clock:
        @hookimpl
        def intentrouter_attempted(self, envelope, request):
            left[str(envelope.intent)] = request.time_left()

    with Router(shop([]), plugins=[Clock()], strict=True) as router:
        router.send("pay", timeout=100)
        assert left["pay"] is None
        assert 50 < left["log"] < 100
        router.send("pay", deadline=1000)
        assert 500 < left["pay"] < left["log"] < 1000
