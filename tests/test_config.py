import re

import pytest

from intentrouter import (
    AgentDefinition,
    BaseAgent,
    ConfigError,
    PluginError,
    Router,
    RoutingOptions,
    agent,
)

FILE = """\
[router]
environment = "production"
max_hops = 7
plugins = []

[routes."llm.*"]
strategy = "fallback"
timeout = 20

[agents.backup]
effects = "repeatable"
node_priority = 1
config = { team = "café" }

[agents.retired]
enabled = false
"""


def llm(name, **fields):
    return agent("llm.chat", name=name, **fields)(
        lambda env, context: (env.context.environment, context.hops_left(), dict(context.config))
    )


def from_file(tmp_path, content, **overrides):
    path = tmp_path / "intentrouter.toml"
    path.write_bytes(content)
    return Router.from_config(path, agents=[llm("a"), llm("backup"), llm("retired")], **overrides)


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").rstrip().encode(),
        FILE.replace("max_hops", "maxHops").replace("[router]", "[Router]").encode(),
        FILE.replace("strategy", "STRATEGY").replace("fallback", "Fallback").encode(),
    ],
    ids=["clean", "bom", "crlf", "camel", "upper"],
)
def test_a_file_configures_the_router_however_it_was_saved(tmp_path, content):
    with from_file(tmp_path, content) as router:
        assert router.send("llm.chat").payload == ("production", 6, {"team": "café"})
        assert router.explain("llm.chat").routing == RoutingOptions(strategy="fallback", timeout=20)
        assert list(router.agents) == ["a", "backup"]
        assert router.agents["backup"].definition.node_priority == 1
        assert router.base_dir == tmp_path
        assert router.check() == []


def test_an_explicit_argument_beats_the_file_even_at_its_default(tmp_path):
    routes = {"llm.*": RoutingOptions(target_agent="a")}

    with from_file(tmp_path, FILE.encode(), max_hops=1000, routes=routes) as router:
        assert router.send("llm.chat").payload == ("production", 999, {})


def test_an_empty_plugin_table_can_be_told_from_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    router = Router(config={"plugins": {"on": {}}})

    assert router.plugin_config == {"on": {}}
    assert router.base_dir == tmp_path


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"[routre]", "Did you mean 'router'?"),
        (b"[router]\nmax_dept = 3", "'max_dept' in [router]. Did you mean 'max_depth'?"),
        (b"[router]\nmax_depth = 3\nmaxDepth = 4", "given twice"),
        (b"[router]\nmax_depth = 3\nmax_depth = 4", "line 3"),
        (b"[router]\nmax_depth = '3'", "In [router]: max_depth must be a whole number"),
        (b"[router]\nstrict = 'no'", "strict must be of type bool"),
        (b"[router]\nplugins = 'repobot'", "['repobot']"),
        (b"[router]\nmax_scope = 'standrd'", "Did you mean 'standard'?"),
        (b"router = 3", "[router] must be a table"),
        (b"[routes.'a.*']\nstrategy = 'falback'", "Did you mean 'fallback'?"),
        (b"[routes.a]\ntimout = 1", "Did you mean 'timeout'?"),
        (b"[routes.'a*']", "misplaces"),
        (b"[routes.llm.chat]\ntimeout = 1", '[routes."llm.chat"]'),
        (b"[agents.a]\npriority = 1", "Did you mean 'node_priority'?"),
        (b"[agents.a]\ntimeout = -1", "In [agents.a]: timeout"),
        (b"[plugins]\njournal = true", "[plugins.journal] must be a table"),
        (b"\n# caf\xe9", "line 2"),
        (FILE.encode("utf-16"), "Save it as UTF-8"),
        (FILE.encode("utf-16-le"), "Save it as UTF-8"),
        (FILE.encode("utf-16-be"), "Save it as UTF-8"),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_the_cause_and_the_remedy(tmp_path, content, says):
    with pytest.raises(ConfigError, match=r"intentrouter\.toml: .*" + re.escape(says)):
        from_file(tmp_path, content)


def test_a_missing_file_or_plugin_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read .*absent\.toml"):
        Router.from_config(tmp_path / "absent.toml")
    with pytest.raises(PluginError, match="No plugin named 'absent'"):
        from_file(tmp_path, b"[router]\nplugins = ['absent']")


def test_check_finds_each_kind_of_problem_with_the_nearest_right_name(make_router):
    class Fragile(BaseAgent):
        definition = AgentDefinition("fragile", ["billing.pay@2.0"])
        handle_intent = on_start = lambda *_: 1 / 0

    router = make_router(
        llm("primary", emits=["llm.caht", "llm.*", "billing.pay", "zzz.*"]),
        Fragile(),
        strict=False,
        config={
            "agents": {"primery": {"timeout": 1}},
            "plugins": {"absent": {}},
            "routes": {"lml.chat": {}, "llm.*": {"fallback_agents": ["primary", "primari"]}},
        },
    )
    assert "failed_agent" not in [problem.kind for problem in router.check()]
    router.start()

    assert [f"{problem.kind}: {problem.message}" for problem in router.check()] == [
        "failed_agent: Agent 'fragile' has failed for good: on_start raised ZeroDivisionError.",
        "unserved_emit: Agent 'primary' emits 'llm.caht', which no agent serves. "
        "Did you mean 'llm.chat'?",
        "unserved_emit: Agent 'primary' emits 'billing.pay', which no agent serves. "
        "Did you mean 'billing.pay@2.0'?",
        "unserved_emit: Agent 'primary' emits 'zzz.*', which no agent serves.",
        "unknown_setting: The plugin 'absent' is configured, but not loaded. Remove its settings, "
        "or have it installed and loaded by name before the router starts: with Router.from_config "
        "or load_plugins(), and in any [router] plugins.",
        "unknown_setting: [agents] has 'primery', which is no agent. Did you mean 'primary'?",
        "unknown_setting: The route 'lml.chat' matches nothing that is served. "
        "Did you mean 'llm.chat'?",
        "unknown_setting: The route 'llm.*' names 'primari', which does not serve it. "
        "Did you mean 'primary'?",
    ]


def test_without_strict_a_table_for_no_agent_is_warned_of_at_the_start(make_router, caplog):
    router = make_router(
        llm("adviser"), config={"agents": {"advisor": {"enabled": False}}}, strict=False
    )

    router.send("llm.chat")
    router.send("llm.chat")

    assert caplog.messages == ["[agents] has 'advisor', which is no agent. Did you mean 'adviser'?"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[router]\nmax_hops\u00a0= 5", r"line 2.*no-break space \(U\+00A0\)"),
        ("[router]\r\n\u00a0\u00a0max_hops = 5", "no-break space"),
        ("[router]\nmax_hops = 5\u202f# five", "narrow no-break space"),
        ("[router]\nenvironment = \u201ctest\u201d", "straight quote"),
        ("```toml\n[router]\n```", "Markdown code fence"),
        ("[router]\rmax_hops = 5\r", "bare carriage return"),
    ],
)
def test_what_an_editor_or_pasting_left_behind_is_named_as_the_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        from_file(tmp_path, text.encode())
