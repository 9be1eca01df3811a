import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from needs import need_program

SOUND = """
    from intentrouter import agent, hookimpl

    @agent("a", "b@2.0", emits=["missing"])
    def worker(env):
        "Works."

    @hookimpl
    def intentrouter_agents():
        return [worker]
"""
CYCLE = """
    from intentrouter import Router, agent

    def make(name, serves, emits=None):
        return agent(serves, name=name, emits=emits)(lambda env: None)

    cycle = [make("ping", "ping", ["pong.back"]), make("pong", "pong.*", ["ping@1.0"])]
    router = Router([*cycle, make("rest", "*")])
    odd = Router([make('"]<b>\\\\N&lt;😀', "_x_.*")])
"""


@pytest.fixture
def two_plugins(install, write):
    install("sound", SOUND, plugin="sound")
    install("cracked", "1 / 0", plugin="cracked")
    write("intentrouter.toml", '[router]\nplugins = ["sound", "cracked"]\nstrict = true')


@pytest.mark.parametrize("command", ["agents", "plugins", "explain diary", "check", "graph"])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_inspecting_starts_no_agent(shop, command, options):
    result = shop(*command.split(), *options)
    assert (result.status, bool(result.out)) == (0, True)
    assert not Path("started").exists()


def test_agents_shows_what_each_serves_and_its_origin(cli, shop, install, write):
    install("sound", SOUND, plugin="sound")
    write("intentrouter.toml", '[router]\nplugins = ["sound"]\n[agents.worker]\nnode_priority = 7')
    assert cli("agents").out.splitlines() == [
        "Agent   Serves  Effects  From",
        "worker  a       once     plugin sound",
        "        b@2.0   once",
    ]
    assert cli("agents", "--json").json == [
        {
            "name": "worker",
            "version": "1.0",
            "description": "Works.",
            "serves": ["a", "b@2.0"],
            "effects": ["once", "once"],
            "emits": ["missing"],
            "nodePriority": 7,
            "plugin": "sound",
            "origin": "sound.worker",
        }
    ]
    assert "shop.Diary" in shop("agents").out


@pytest.mark.parametrize("command", ["agents", "plugins"])
def test_an_empty_listing_says_what_to_do(cli, write, command):
    write("intentrouter.toml", "[router]\nplugins = []")
    assert "intentrouter new" in cli(command).out


@pytest.mark.usefixtures("two_plugins")
def test_plugins_shows_what_failed_and_why_even_if_the_config_is_strict(cli):
    error = "ZeroDivisionError: division by zero"
    *shown, _, unloaded = cli("plugins").out.splitlines()
    assert unloaded.startswith("Installed, but not loaded by this router: ")
    assert shown == [
        "Plugin   Distribution  Version  Agents  Status",
        "cracked  cracked       2.5      0       failed",
        "sound    sound         2.5      1       loaded",
        "",
        f"Plugin 'cracked' failed to load: {error} (site-cracked/cracked.py, line 1)",
    ]
    assert [list(each.items()) for each in cli("plugins", "--json").json] == [
        [("name", name), ("distribution", name), ("version", "2.5"), *rest.items()]
        for name, rest in [
            ("cracked", {"agents": [], "error": error}),
            ("sound", {"agents": ["worker"], "error": None}),
        ]
    ]
    assert cli("send", "a").status == 2


@pytest.mark.usefixtures("two_plugins")
def test_check_lists_the_problems_and_exits_with_1(cli):
    text, data = cli("check"), cli("check", "--json")
    assert (text.status, data.status, text.err) == (1, 1, "")
    assert [each["kind"] for each in data.json] == ["broken_plugin", "unserved_emit"]
    assert all(each["message"] in text.out for each in data.json)


def test_explain_gives_the_policy_and_the_reason_for_each_rank(shop):
    assert shop("explain", "mail.send").out.splitlines() == [
        "Intent    mail.send",
        'Policy    [routes."mail.*"]',
        "Strategy  fallback (one after another, until one succeeds)",
        "Limits    deadline 45 s",
        "",
        "#  Agent  Effects     Why",
        "1  smtp   once        exact match mail.send",
        "2  post   repeatable  prefix mail.*; less specific than smtp",
    ]
    data = shop("explain", "mail.send", "--json", "--target-agent", "post").json
    assert [each["agent"] for each in data["candidates"]] == ["post", "smtp"]
    assert [each["effects"] for each in data["candidates"]] == ["repeatable", "once"]
    assert (data["policy"], data["strategy"]) == ("mail.*", "fallback")
    assert (data["routing"]["deadline"], data["suggestions"]) == (45, [])


def test_the_graph_closes_a_cycle_through_a_prefix(cli, write):
    write("cycle.py", CYCLE)
    data = cli("graph", "--json", "--app", "cycle:router").json
    names = {each["id"]: each["name"] for each in data["nodes"]}
    assert {(names[e["source"]], e["kind"], names[e["target"]]) for e in data["edges"]} == {
        ("ping", "serves", "ping"),
        ("ping", "emits", "pong.back"),
        ("pong.back", "serves", "pong"),
        ("pong.*", "serves", "pong"),
        ("pong", "emits", "ping"),
        ("*", "serves", "rest"),
    }
    mermaid = cli("graph", "--app", "cycle:router").out
    dot = cli("graph", "--format", "dot", "--app", "cycle:router").out
    assert (mermaid.count("-->"), mermaid.count("-.->")) == (4, 2)
    assert (dot.count("->"), dot.count("dashed")) == (6, 2)


def test_mermaid_gets_markup_in_names_as_character_codes(cli, write):
    write("cycle.py", CYCLE)
    assert cli("graph", "--app", "cycle:odd").out.splitlines() == [
        "flowchart LR",
        '  i1(["#95;x#95;.#42;"])',
        '  a1["#34;#93;#60;b#62;#92;N#38;lt#59;😀"]',
        "  i1 --> a1",
    ]


def test_graphviz_draws_the_names_as_they_are(cli, write):
    need_program("dot", "graphviz")
    write("cycle.py", CYCLE)
    dot = cli("graph", "--format", "dot", "--app", "cycle:odd").out
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    labels = {each.text for each in ElementTree.fromstring(svg.stdout).findall(".//{*}text")}
    assert labels == {'"]<b>\\N&lt;😀', "_x_.*"}


def test_a_graph_has_one_format(shop):
    assert shop("graph", "--json", "--format", "dot").status == 2
