import re
import subprocess
import sys

import pytest
from resilience_rigs import DOWN, Scripted, code, codes

from intentrouter import ConfigError, PluginError, Router
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry, TokenBudget


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def make(text, *agents, **arguments):
        path = tmp_path / "intentrouter.toml"
        path.write_text(f'[router]\nplugins = ["resilience"]\n{text}')
        return Router.from_config(path, agents=agents, **arguments)

    return make


def test_each_plugin_has_a_repeatable_table(configured, tmp_path):
    (tmp_path / "resilience_host.py").write_text("def by_user(env):\n    return env.payload\n")
    text = """
        [[plugins.resilience.retry]]
        intents = "*"
        [[plugins.resilience.retry]]
        intents = "llm.*"
        attempts = 9
        maxDelay = 0
        on = ["ConnectionError", "json:JSONDecodeError"]
        [plugins.resilience.circuit-breaker]
        intents = "llm.*"
        failures = 4
        [[plugins.resilience.rate_limit]]
        intents = "*"
        rate = "1 per hour"
        per = "resilience_host:by_user"
        [[plugins.resilience.token_budget]]
        intents = "*"
        rate = "1000/day"
        fail_closed = true
    """
    with configured(text, Scripted(ConnectionResetError(), effects="repeatable")) as router:
        assert codes(router.send("llm.chat", 1)) == ["INTERNAL_AGENT_ERROR"] * 4 + ["CIRCUIT_OPEN"]
        assert [code(router.send("llm.chat", n)) for n in (1, 2)] == [
            "RATE_LIMITED",
            "CIRCUIT_OPEN",
        ]
        assert router.find_plugin(CircuitBreaker).states() == {("primary", "llm.chat"): "open"}
        assert repr(router.find_plugin(TokenBudget)) == "TokenBudget('*', '1000/day')"
        assert router.check() == []


def test_a_rate_limit_from_the_config_waits(configured):
    text = '[[plugins.resilience.rate_limit]]\nintents = "*"\nrate = "1/second"\nwait = 60'
    with configured(text, Scripted("hi")) as router:
        assert [code(router.send("llm.chat")) for _ in range(2)] == ["ok", "ok"]


def test_a_policy_that_the_host_gives_beats_the_files(configured):
    text = '[[plugins.resilience.retry]]\nintents = "*"'
    with configured(text, Scripted(DOWN), plugins=[Retry("*", attempts=2, delay=0)]) as router:
        assert codes(router.send("llm.chat")) == ["DOWN", "DOWN"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("retries = []", "Did you mean 'retry'?"),
        ("retry = 3", "[[plugins.resilience.retry]] must be a table, not int."),
        ("retry = [{}]", "needs the key 'intents'"),
        ('retry = [{intents = "*", atempts = 2}]', "Did you mean 'attempts'?"),
        ('retry = [{intents = "*", on = ["Nope"]}]', "Cannot import 'Nope'"),
        ('retry = [{intents = "*", on = "print"}]', "on takes exception classes"),
        ('retry = [{intents = "a.*"}, {intents = "a.*@*"}]', "twice. Keep one."),
        ('token_budget = [{intents = "*", rate = "1/day", wait = 1}]', "'wait'"),
        ('rate_limit = [{intents = "*"}]', "needs the key 'rate'"),
        ('rate_limit = [{intents = "*", rate = 60}]', "rate_limit]]: rate must be text"),
        ('rate_limit = [{intents = "*", rate = "1/day", per = "no:such"}]', "Cannot import"),
    ],
)
def test_a_wrong_table_is_refused_with_the_remedy(configured, tables, message):
    with pytest.raises(PluginError, match=re.escape(message)) as caught:
        configured(f"[plugins.resilience]\n{tables}")

    assert isinstance(caught.value.__cause__, ConfigError)


def test_a_config_with_one_wrong_table_adds_no_policy(configured):
    text = '[plugins.resilience]\nretry = [{intents = "*"}]\nrate_limit = [{intents = "*"}]'
    with configured(text, Scripted(DOWN), strict=False) as router:
        assert codes(router.send("llm.chat")) == ["DOWN"]
        assert [each.kind for each in router.check()] == ["broken_plugin"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Retry("llm*"), "misplaces a '*'"),
        (lambda: Retry(["a", "b"]), "give the policy several times"),
        (lambda: Retry("*", attempts=0), "attempts must be at least 1"),
        (lambda: Retry("*", attempts=2.5), "attempts must be a whole number"),
        (lambda: Retry("*", delay=float("nan")), "delay must be a finite number of seconds"),
        (lambda: Retry("*", max_delay="1s"), "max_delay must be a number of seconds"),
        (lambda: Retry("*", timeouts="no"), "timeouts must be of type bool"),
        (lambda: Retry("*", on="OSError"), "on takes exception classes"),
        (lambda: CircuitBreaker("*", reset_after=0), "seconds, more than 0"),
        (lambda: RateLimit("*", "1/day", wait=-1), "wait must be a finite number of seconds"),
        (lambda: RateLimit("*", "1/day", wait=True), "wait must be a number of seconds"),
        (lambda: RateLimit("*", "1/day", storage="redis://:s3cret@db/app"), "must be a number"),
        (lambda: RateLimit("*", "60/min"), "Did you mean '60/minute'?"),
        (lambda: RateLimit("*", "60/mins"), "Did you mean '60/minute'?"),
        (lambda: RateLimit("*", "60 per huor"), "Did you mean '60/hour'?"),
        (lambda: RateLimit("*", "5/10s"), "Did you mean '5/10 seconds'?"),
        (lambda: TokenBudget("*", "100,000/day"), "Did you mean '100000/day'?"),
        (lambda: TokenBudget("*", "plenty"), 'Write it like "60/minute"'),
        (lambda: TokenBudget("*", "100k/day"), 'Write it like "60/minute"'),
        (lambda: TokenBudget("*", "100/week"), "Did you mean '100/7 days'?"),
        (lambda: RateLimit("*", f"{10**30}/day"), "at most a trillion in 30 years"),
        (lambda: RateLimit("*", f"1/{10**400} days"), "at most a trillion in 30 years"),
        (lambda: RateLimit("*", "1/second;60/hour"), "Give one limit for each."),
        (lambda: RateLimit("*", "0/second"), "must be at least 1"),
        (lambda: RateLimit("*", "5/0 seconds"), "must be at least 1"),
        (lambda: RateLimit("*", "1/day", per="tenants"), "Did you mean 'tenant'?"),
        (lambda: RateLimit("*", "1/day", per=None), "a plain function of the envelope"),
        (lambda: RateLimit("*", "1/day", storage="memory"), "Did you mean 'memory://'?"),
        (lambda: RateLimit("*", "1/day", storage="reddis://:s3cret@db"), "mean 'redis://'?"),
        (lambda: RateLimit("*", "1/day", storage="redis://:s3cret@db?timout=1"), "its options"),
        (lambda: RateLimit("*", "1/day", storage="redis://u:s3cret"), "storage must be a URL"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_plugin_is_built(build, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)) as caught:
        build()

    assert "s3cret" not in str(caught.value)


def test_two_policies_for_the_same_intents_are_refused(make_router):
    with pytest.raises(PluginError, match=re.escape("Retry('llm.*') is given twice")):
        make_router([], Retry("llm.*"), CircuitBreaker("llm.*"), Retry("llm.*", attempts=9))


def test_check_names_a_policy_that_matches_no_intent(make_router):
    policies = [Retry("mail.*"), CircuitBreaker("llm.chat@2"), RateLimit("llm.*", "1/day")]
    problems = make_router([Scripted("hi")], *policies).check()

    assert {each.kind for each in problems} == {"unknown_setting"}
    assert sorted(each.message for each in problems) == [
        "CircuitBreaker('llm.chat@2') matches nothing that is served. Did you mean 'llm.chat'?",
        "Retry('mail.*') matches nothing that is served. Choose from: llm.*, llm.chat.",
    ]


@pytest.mark.parametrize("others", [[], ["*"]], ids=["alone", "beside a catch-all"])
@pytest.mark.parametrize(
    ("policy", "meant"),
    [
        (Retry("lm.*"), "llm.*"),
        (CircuitBreaker("llm.caht"), "llm.chat"),
        (RateLimit("llm", "1/day"), "llm.*"),
        (TokenBudget("llm.chat.*", "1/day"), "llm.chat"),
    ],
    ids=repr,
)
def test_a_pattern_one_slip_from_what_is_served_stops_the_start(make_router, policy, meant, others):
    def build(**arguments):
        provider = Scripted("hi", intents=["llm.chat", *others], effects="none")
        return make_router([provider], policy, **arguments)

    message = f"{policy!r} matches nothing that is served. Did you mean {meant!r}?"
    with pytest.raises(ConfigError, match=re.escape(message)):
        build().start()
    assert [each.message for each in build(strict=False).check()] == [message]


def test_a_slip_in_the_config_stops_the_start_too(configured):
    text = '[[plugins.resilience.rate_limit]]\nintents = "llm"\nrate = "1/day"'
    with pytest.raises(ConfigError, match=re.escape("Did you mean 'llm.*'?")):
        configured(text, Scripted("hi")).start()


def test_routers_that_share_a_policy_share_its_counts(make_router):
    limit = RateLimit("*", "1/day")
    outcomes = [code(make_router([Scripted("hi")], limit).send("llm.chat")) for _ in range(2)]

    assert outcomes == ["ok", "RATE_LIMITED"]


def test_only_a_limit_imports_the_limits_library():
    script = (
        "import sys, intentrouter; intentrouter.Router().load_plugins(['resilience']); "
        "from intentrouter_resilience import CircuitBreaker, Retry; print(*sys.modules)"
    )

    assert (
        "limits" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
