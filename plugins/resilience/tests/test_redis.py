"""Limits on a real Redis that is killed, stalled, full, read-only or wrongly addressed."""

import logging
import subprocess
import sys
import time
import traceback
from collections import Counter
from functools import partial
from operator import attrgetter

import pytest
from redis.connection import AbstractConnection
from redis.exceptions import TimeoutError as RedisTimeout
from resilience_rigs import Scripted, at_once, code, eventually, send, spends

from intentrouter import IntentContext, PluginError
from intentrouter_resilience import RateLimit, TokenBudget

CAUSES = {
    "killed": "ConnectionError: ",
    "stalled": "Timeout",
    "full": "maxmemory",
    "replica": "read only",
}
outages = pytest.mark.parametrize("how", CAUSES)
kinds = pytest.mark.parametrize(
    ("cls", "refusal"), [(RateLimit, "RATE_LIMITED"), (TokenBudget, "BUDGET_EXCEEDED")]
)


@pytest.fixture
def short_pause(monkeypatch):
    monkeypatch.setattr("intentrouter_resilience._redis.PAUSE", 0.01)


@pytest.fixture
def waits(monkeypatch):
    """Each time that the client has waited for an answer in vain."""
    timeouts = []

    def spy(read, *arguments, **options):
        try:
            return read(*arguments, **options)
        except RedisTimeout as error:
            timeouts.append(str(error))
            raise

    read = AbstractConnection.read_response
    monkeypatch.setattr(AbstractConnection, "read_response", lambda *a, **k: spy(read, *a, **k))
    return timeouts


@outages
@kinds
def test_a_limit_holds_before_during_and_after_an_outage(
    make_router, redis, caplog, how, cls, refusal
):
    caplog.set_level(logging.INFO, "intentrouter.resilience")
    router = make_router([Scripted(spends(1))], cls("*", "5/hour", storage=redis.url))
    assert [send(router) for _ in range(2)] == ["ok"] * 2
    redis.break_down(how)

    assert [send(router) for _ in range(10)] == ["ok"] * 3 + [refusal] * 7
    assert send(router, "another") == "ok"
    redis.recover(how)
    while len(caplog.messages) < 2:
        assert send(router) == refusal
        time.sleep(0.05)
    assert send(router) == refusal
    failed, back = caplog.messages
    assert CAUSES[how] in failed
    assert back == f"Redis at {redis.path} is back."


@outages
@kinds
def test_fail_closed_refuses_from_the_first_request_of_an_outage_to_the_last(
    make_router, redis, caplog, short_pause, how, cls, refusal
):
    limit = cls("*", "5/hour", storage=redis.url, fail_closed=True)
    router = make_router([Scripted(spends(1))], limit)
    assert send(router) == "ok"
    redis.break_down(how)

    for _ in range(2):
        error = router.send("llm.chat").error
        assert (error.code, "storage is down" in error.message) == (refusal, True)
        time.sleep(0.02)
    assert len(caplog.messages) == 1
    redis.recover(how)
    eventually(lambda: send(router) == "ok")


@outages
def test_no_request_waits_for_redis_twice(make_router, redis, short_pause, waits, how):
    def plan(env, context):
        for _ in range(3):
            time.sleep(0.02)  # longer than the pause
            context.emit_intent("llm.chat").unwrap()

    limits = [
        cls("*", rate, storage=f"{redis.url}?db={db}&socket_timeout=0.3")
        for cls in (RateLimit, TokenBudget)
        for db, rate in enumerate(["100/hour", "1000/day"])
    ]
    agents = [Scripted(spends(1)), Scripted(plan, name="planner", intents=["plan"])]
    router = make_router(agents, *limits)
    redis.break_down(how)

    for _ in range(3):
        waits.clear()
        assert send(router, intent="plan") == "ok"
        assert len(waits) <= 1
    assert how != "stalled" or waits


def test_limits_on_one_server_share_one_pause(make_router, redis, waits, monkeypatch):
    monkeypatch.setattr("intentrouter_resilience._redis.PAUSE", 900)

    def build(db):
        return make_router(
            [Scripted("hi")], RateLimit("*", "9/hour", storage=f"{redis.url}?db={db}")
        )

    routers = [build(0), build(1)]
    redis.break_down("stalled")

    assert {send(router) for router in routers * 3} | {send(build(2))} == {"ok"}
    assert len(waits) == 1


def test_after_a_pause_one_of_many_threads_waits(make_router, redis, waits):
    router = make_router([Scripted("hi")], RateLimit("*", "11/hour", storage=redis.url))
    redis.break_down("stalled")
    send(router)
    time.sleep(1.05)

    assert Counter(at_once(lambda: send(router))) == {"ok": 10, "RATE_LIMITED": 22}
    assert len(waits) == 2


def test_a_budget_remembers_what_others_spent_until_their_window_ends(make_router, redis, clock):
    clock.now = time.time()
    one, other = (
        make_router([Scripted(spends(40))], TokenBudget("*", "100/day", storage=redis.url))
        for _ in range(2)
    )
    send(one)
    (key,) = redis.command("KEYS", "*tokens*")
    redis.command("EXPIRE", key, 600)
    send(other)
    redis.kill()

    assert [send(other), send(other)] == ["ok", "BUDGET_EXCEEDED"]
    clock.now += 700
    assert send(other) == "ok"


def test_a_limit_starts_without_redis_and_shares_its_counts_once_that_is_there(
    make_router, redis, short_pause
):
    redis.kill()
    router = make_router([Scripted("hi")], RateLimit("*", "1/hour", storage=redis.url))
    assert [send(router), send(router)] == ["ok", "RATE_LIMITED"]
    redis.start()
    time.sleep(0.02)
    assert send(router, "a") == "ok"

    other = make_router([Scripted("hi")], RateLimit("*", "1/hour", storage=redis.url))
    assert send(other, "a") == "RATE_LIMITED"


def test_the_losers_of_a_race_for_a_place_are_charged_to_no_limit(make_router, redis):
    def build(*more):
        wide = RateLimit("llm.chat", "40/hour", storage=f"{redis.url}?socket_timeout=60")
        return make_router([Scripted("hi")], wide, *more)

    router = build(RateLimit("*", "1/hour", storage=f"{redis.url}?socket_timeout=60"))
    redis.command("CLIENT", "PAUSE", 500)  # so that all ask before any is counted
    assert at_once(lambda: send(router)).count("ok") == 1

    other = build()
    assert [send(other) for _ in range(45)].count("ok") == 39


@pytest.mark.parametrize(
    ("options", "query", "cause"),
    [
        (["--requirepass", "right"], "password=s3cret", "invalid username-password"),
        (["--requirepass", "right"], "", "Authentication"),
        ([], "db=99", "DB index is out of range"),
        (
            ["--user", "app", "on", ">s3cret", "+@all"],
            "username=app&password=s3cret",
            "NoPermission",
        ),
    ],
)
def test_a_url_that_redis_rejects_raises_at_the_start(make_router, redis, options, query, cause):
    redis.kill()
    redis.start(*options)
    limit = TokenBudget("*", "1/day", storage=f"{redis.url}?{query}")
    with pytest.raises(PluginError, match="password and database number") as caught:
        make_router([], limit)

    assert cause in str(caught.value)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("password", ["s3cret", "s3cret" * 50])
def test_the_log_omits_a_password_that_redis_repeats(make_router, redis, caplog, password):
    redis.kill()
    redis.start("--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
    make_router([], TokenBudget("*", "1/day", storage=f"{redis.url}?password={password}"))

    assert "unknown command" in caplog.text
    assert "s3cret" not in caplog.text


def field(name, env):
    return getattr(env.context, name)


def by(name):
    def owner(env):
        return field(name, env)

    return owner


NAMES = ("tenant_id", "project_id")
PAIRS = {
    "lambdas": [lambda env: env.context.tenant_id, lambda env: env.context.project_id],
    "keys": [lambda env: env.payload["a"], lambda env: env.payload["b"]],
    "indexes": [lambda env: env.payload[0], lambda env: env.payload[1]],
    "defaults": [lambda env, name=name: field(name, env) for name in NAMES],
    "closures": [by(name) for name in NAMES],
    "partials": [partial(field, name) for name in NAMES],
    "getters": [attrgetter(f"context.{name}") for name in NAMES],
}


@pytest.mark.parametrize("kind", PAIRS)
def test_two_functions_of_one_name_count_apart(make_router, redis, kind):
    limits = [RateLimit("*", "2/hour", per=each, storage=redis.url) for each in PAIRS[kind]]
    router = make_router([Scripted("hi")], *limits)
    payload, context = (
        dict.fromkeys(["a", "b", 0, 1], "7"),
        IntentContext(**dict.fromkeys(NAMES, "7")),
    )

    outcomes = [code(router.send("llm.chat", payload, context=context)) for _ in range(3)]
    assert outcomes == ["ok", "ok", "RATE_LIMITED"]


def test_functions_that_cannot_be_told_apart_are_refused(make_router, redis):
    functions = [lambda env: env.payload + 1, lambda env: env.payload - 1]
    with pytest.raises(PluginError, match="under a name of its own"):
        make_router([], *[RateLimit("*", "2/hour", per=f, storage=redis.url) for f in functions])


SENDER = """
import sys
from intentrouter import Router, agent
from intentrouter_resilience import RateLimit

owner = lambda env: str(env.payload) in {"a", "b"}
limit = RateLimit("*", "1/hour", per=owner, storage=sys.argv[1])
with Router([agent("job", name="worker")(lambda env: 1)], plugins=[limit]) as router:
    print(router.send("job").ok)
"""


def test_a_lambda_keeps_its_count_in_another_process_and_on_another_line(redis):
    outputs = [
        subprocess.check_output([sys.executable, "-c", script, redis.url], text=True).strip()
        for script in (SENDER, "\n" + SENDER)
    ]

    assert outputs == ["True", "False"]
