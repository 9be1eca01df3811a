"""What the journal says of exceptions, retries, open circuits, waits and late answers."""

import inspect
import threading
from contextlib import closing

import pytest

from intentrouter import AgentResponse, ErrorInfo, Router, TokenUsage, agent, hookimpl
from intentrouter_journal import Journal

HANG_GUARD = 30
SECRET = "hunter2"


def add(a, b):
    return a + b


@agent("job", node_priority=1, effects="none")
def buggy(env):
    try:
        return add(1, "two")
    except TypeError as error:
        raise ValueError(SECRET) from error


@agent("job", node_priority=2, effects="none")
def spare(env):
    return "fine"


def lines(file, request="@1"):
    """The tree that `show` draws, without the times."""
    tree = file.run("show", request).stdout.split("\n\n", 1)[1].splitlines()
    return [line if "|" in line else line.rsplit("  ", 1)[0] for line in tree]


def replay(file, agents, *arguments, plugins=()):
    with closing(Router(agents, plugins=plugins)) as today:
        report = file.json("replay", *arguments, router=today)
    found = [each for request in report["requests"] for each in request["differences"]]
    return [(each["kind"], each["recorded"], each["now"]) for each in found]


@pytest.mark.parametrize("settings", [{}, {"payloads": False}])
@pytest.mark.parametrize("routing", [{}, {"timeout": HANG_GUARD, "strategy": "fallback"}])
def test_an_exception_is_kept_as_its_frames_and_causes_without_its_text(file, settings, routing):
    with Router([buggy, spare], plugins=[Journal(file, **settings)]) as router:
        trace_id = router.send("job", **routing).metadata.trace_id
    (noted,) = file.json("show", "@1")["routes"][trace_id]["attempts"]
    outer, cause = noted["raised"]
    line = inspect.getsourcelines(add)[1] + 1
    assert (noted["agent"], outer["type"], cause["type"]) == ("buggy", "ValueError", "TypeError")
    assert [frame["function"] for frame in outer["frames"]] == ["buggy"]
    assert cause["frames"][-1] == {"file": __file__, "line": line, "function": "add"}
    assert f"{__file__}:{line} in add" in file.run("show", "@1").stdout
    assert SECRET.encode() not in file.all_bytes()


@pytest.mark.parametrize("unwrap", [True, False])
def test_a_follow_ups_exception_is_shown_once_where_it_was_raised(file, unwrap):
    @agent("order", effects="none")
    def orders(env, context):
        response = context.emit_intent("job")
        return response.unwrap() if unwrap else response

    with Router([orders, buggy], plugins=[Journal(file)]) as router:
        router.send("order")
    assert [line for line in lines(file) if "| raised" in line] == ["      | raised ValueError"]


def test_a_hooks_exception_a_group_and_a_runaway_recursion_are_kept_within_bounds(file):
    def again():
        again()

    class Broken:
        @hookimpl
        def intentrouter_admit(self):
            try:
                again()
            except RecursionError as error:
                raise ExceptionGroup(SECRET, [error, *map(KeyError, range(50))]) from None

    with Router([spare], plugins=[Journal(file), Broken()]) as router:
        trace_id = router.send("job").metadata.trace_id
    raised = file.json("show", "@1")["routes"][trace_id]["raised"]
    assert [each["type"] for each in raised[:3]] == ["ExceptionGroup", "RecursionError", "KeyError"]
    assert (len(raised), len(raised[1]["frames"])) == (8, 100)
    assert "  | raised ExceptionGroup" in lines(file)


class Retry:
    @hookimpl
    def intentrouter_retry(self, attempt, response):
        return 0 if response.error.retryable and attempt.number < 3 else None


def flaky(failures):
    left = list(range(failures))

    @agent("job", name="flaky", node_priority=1, effects="none")
    def handler(env, context):
        context.emit_intent("log", {"left": len(left), "token": SECRET})
        if not left:
            return "fine"
        left.pop()
        return context.error("Busy", code="BUSY", retryable=True, details={"password": SECRET})

    return handler


def logger(name="logger"):
    return agent("log", name=name, effects="none")(lambda env: {"api_key": SECRET})


def test_list_finds_the_requests_that_got_over_a_failure(file):
    @agent("race", node_priority=1, effects="none")
    def slow(env, context):
        release.wait(HANG_GUARD)

    @agent("order", effects="none")
    def orders(env, context):
        return context.emit_intent("job", strategy="fallback").unwrap()

    release, quick = (
        threading.Event(),
        agent("race", name="quick", effects="none")(lambda env: {"status": "error"}),
    )
    agents = [buggy, spare, slow, quick, orders, flaky(1), logger()]
    with Router(agents, plugins=[Journal(file), Retry()]) as router:
        router.send("job", target_agent="buggy", fallback_agents=["spare"])
        router.send("job", target_agent="flaky")
        router.send("order")
        router.send("job", target_agent="buggy")
        router.send("job", target_agent="spare")
        router.send("race", strategy="parallel")
        release.set()
    assert file.numbers("--recovered") == [3, 2, 1]


def test_a_request_of_schema_1_that_a_fallback_saved_is_found(schema_1):
    assert schema_1.numbers("--recovered") == [1]


@pytest.mark.parametrize("payload", [{}, {"bad": object()}], ids=["whole", "salvaged"])
def test_each_try_has_a_row_with_its_follow_ups_and_no_secret(file, payload):
    log = agent("log", name="logger", effects="none")(lambda env: {"api_key": SECRET, **payload})
    with Router([flaky(1), log], plugins=[Journal(file), Retry()]) as router:
        router.send("job")
    assert [line for line in lines(file) if "|" not in line] == [
        "job  ok",
        "    -> flaky [none] (try 1)  BUSY",
        "        log -> logger [none]  ok",
        "    -> flaky [none] (try 2)  ok",
        "        log -> logger [none]  ok",
    ]
    assert SECRET.encode() not in file.all_bytes()


def test_a_dry_replay_goes_by_the_last_try_and_sees_every_trys_follow_ups(file):
    with Router([flaky(2), spare, logger()], plugins=[Journal(file), Retry()]) as router:
        router.send("job", strategy="fallback")
    assert replay(file, [flaky(0), spare, logger()]) == []
    assert replay(file, [flaky(0), logger("new")]) == [("agents", ["logger"], ["new"])] * 3


def test_execute_compares_the_tries(file):
    with Router([flaky(1), logger()], plugins=[Journal(file), Retry()]) as router:
        router.send("job")
    assert replay(file, [flaky(1), logger()], "--execute", plugins=[Retry()]) == []
    assert replay(file, [flaky(0), logger()], "--execute") == [("tries", ["BUSY", "ok"], ["ok"])]


def test_an_open_circuit_shows_as_its_agents_attempt_and_moves_nothing(file):
    class Breaker:
        @hookimpl
        def intentrouter_admit_attempt(self, definition):
            return ErrorInfo("CIRCUIT_OPEN", "Open") if definition.name == "buggy" else None

    with Router([buggy, spare], plugins=[Journal(file), Breaker()]) as router:
        router.send("job", strategy="fallback")
    assert "    -> buggy [none]  CIRCUIT_OPEN" in lines(file)
    assert (file.numbers("--recovered"), replay(file, [buggy, spare])) == ([1], [])


class Stopping:
    def __init__(self, code):
        self.code = code

    @hookimpl
    def intentrouter_admit(self, request):
        if request.envelope.intent == "human.ask":
            request.abort(ErrorInfo(self.code, "Ask later"))


@agent("job", node_priority=1, effects="repeatable")
def asker(env, context):
    return context.emit_intent("human.ask")


def test_a_request_that_waits_for_a_person_is_no_failure(file):
    with Router([asker], plugins=[Journal(file), Stopping("REQUEST_WAITING")]) as router:
        router.send("job")
    assert [each["status"] for each in file.json("list")] == ["waiting"]
    assert (file.numbers("--outcome", "waiting"), file.numbers("--outcome", "failed")) == ([1], [])
    assert lines(file)[:3] == [
        "job -> asker [repeatable]  waiting",
        "  | sent   {}",
        "  | waits  Ask later",
    ]


@pytest.mark.parametrize("code", ["REQUEST_WAITING", "STORE_ERROR"])
def test_no_fallback_is_expected_past_an_abort(file, code):
    with Router([asker], plugins=[Journal(file), Stopping(code)]) as router:
        router.send("job", strategy="fallback")
    assert replay(file, [asker, spare]) == []


def test_a_restored_answer_is_marked_and_not_taken_for_a_decision(file):
    class Store:
        response = None

        @hookimpl
        def intentrouter_after_admit(self, request):
            if self.response is not None:
                request.restore(self.response)

    store = Store()
    with Router([spare], plugins=[Journal(file), store]) as router:
        store.response = router.send("job")
        router.send("job")
    assert [lines(file, each)[0] for each in ("@1", "@2")] == [
        "job -> spare [none]  ok",
        "job -> spare [none] (restored)  ok",
    ]
    assert replay(file, [buggy]) == [("agents", ["spare"], ["buggy"])]
    ran = []
    replay(file, [agent("job", name="spare", effects="none")(ran.append)], "--execute")
    assert len(ran) == 1


@pytest.mark.parametrize("before_the_end", [True, False])
def test_a_late_answer_is_added_to_its_attempt_with_its_tokens(file, tmp_path, before_the_end):
    entered, release, reported = (threading.Event() for _ in range(3))

    @agent("race", node_priority=1, effects="none")
    def slow(env, context):
        context.add_usage(TokenUsage(input_tokens=10))
        entered.set()
        release.wait(HANG_GUARD)
        return AgentResponse.success(usage=TokenUsage(output_tokens=5))

    class Watcher:
        @hookimpl(tryfirst=True)
        def intentrouter_routed(self):
            if before_the_end:
                release.set()
                reported.wait(HANG_GUARD)

        @hookimpl(trylast=True)
        def intentrouter_late_outcome(self):
            reported.set()

    quick = agent("race", name="quick", effects="none")(lambda env: entered.wait(HANG_GUARD))
    with Router([slow, quick], plugins=[Journal(file), Watcher()]) as router:
        router.send("race", strategy="parallel")
        release.set()
        assert reported.wait(HANG_GUARD)
    (late,) = (line for line in lines(file) if "| late" in line)
    assert late.startswith("      | late   ok after ")
    assert late.endswith(", 15 tokens")
    file.run("show", "@1", "--html", tmp_path / "page.html")
    assert "<dt>Tokens</dt><dd>15</dd>" in (tmp_path / "page.html").read_text()
