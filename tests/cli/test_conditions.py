import pytest

APP = """
    from intentrouter import Router, agent

    bugs = agent("event", name="bugs", when={"label.name": 'b"|<g'})(lambda env: None)
    ideas = agent("idea", name="ideas", examples=["I have an idea"])(lambda env: None)
    router = Router([bugs, ideas])
"""
CONDITION = r'label.name is "b\"|<g"'


@pytest.fixture
def desk(cli, write):
    write("desk.py", APP)
    return lambda *words: cli(*words, "--app", "desk:router")


def test_explain_tests_a_payload_against_the_conditions(desk):
    assert f"exact match event when {CONDITION}" in desk("explain", "event").out
    assert desk("explain", "event", r'{"label": {"name": "b\"|<g"}}').status == 0
    refused = desk("explain", "event", "label=idea")
    assert refused.status == 1
    assert refused.out.splitlines()[-1] == f"-  bugs   once     serves event only when {CONDITION}"
    data = desk("explain", "event", "label=idea", "--json").json
    assert (data["candidates"], data["ruledOut"][0]["when"]) == ([], {"label.name": 'b"|<g'})


def test_agents_lists_conditions_and_examples(desk):
    assert f"event when {CONDITION}" in desk("agents").out
    bugs, ideas = (each["capabilities"][0] for each in desk("agents", "--json").json)
    assert (bugs["when"], ideas["examples"]) == ({"label.name": 'b"|<g'}, ["I have an idea"])


def test_graph_labels_an_arrow_with_its_condition_as_text(desk):
    assert 'i1 -->|"label.name is #34;b#92;#34;#124;#60;g#34;"| a1' in desk("graph").out
    dot = desk("graph", "--format", "dot").out
    assert r'i1 -> a1 [label="label.name is \"b\\\"|<g\""];' in dot
    assert [each.get("when") for each in desk("graph", "--json").json["edges"]] == [CONDITION, None]
