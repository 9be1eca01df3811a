import json
from pathlib import Path

import pytest

from intentrouter import ErrorInfo, Router, agent
from intentrouter_repobot.issues import Triage
from intentrouter_repobot.pull_requests import size_label

SAMPLES = Path(__file__).parents[1] / "samples.jsonl"


@pytest.fixture
def router():
    with Router() as router:
        router.load_plugins(["repobot"])
        yield router


def sample(line):
    event = json.loads(SAMPLES.read_text().splitlines()[line - 1])
    return event["intent"], event["payload"]


def test_triage_uses_the_labels_that_it_is_given(agent_harness):
    harness = agent_harness(Triage(), config={"agents": {"triage": {"config": {"team": "core"}}}})
    harness.stub("repobot.label", ["bug"])

    assert harness.send(*sample(1)).payload["actions"] == [
        {"do": "label", "issue": 41, "labels": ["bug"]},
        {"do": "assign", "issue": 41, "team": "core"},
    ]
    assert [env.payload.number for env in harness.emitted] == [41]


def test_triage_fails_when_no_label_can_be_had(agent_harness):
    harness = agent_harness(Triage())
    harness.stub("repobot.label", ErrorInfo("DOWN", "The labeller is down."))

    assert harness.send(*sample(1)).error.cause.code == "DOWN"


@pytest.mark.parametrize(
    ("lines", "label"), [(0, "size/XS"), (10, "size/XS"), (11, "size/S"), (1001, "size/XL")]
)
def test_sizes(agent_harness, lines, label):
    assert agent_harness(size_label).send("repobot.size", {"lines": lines}).payload == label


def test_an_issue_without_keywords_or_body_falls_back_and_asks_for_details(router):
    response = router.send(*sample(2))

    label, comment = response.payload["actions"]
    assert (label["labels"], comment["do"]) == (["needs-triage"], "comment")
    assert response.follow_ups[0].metadata.decision_path == ("label_by_keyword", "label_for_humans")


@pytest.mark.parametrize(
    ("label", "state", "texts"),
    [
        ("security", "open", ["Issue 41 is urgent: Leak"]),
        ("security", "closed", []),
        ("question", "open", []),
    ],
)
def test_only_an_urgent_label_on_an_open_issue_is_escalated(router, label, state, texts):
    event = {"label": {"name": label}, "issue": {"number": 41, "title": "Leak", "state": state}}
    actions = router.send("github.issues.labeled", event).payload["actions"]

    assert [action["text"] for action in actions] == texts


def test_a_huge_pull_request_is_asked_to_split(router):
    label, comment = router.send(*sample(6)).payload["actions"]

    assert label["labels"] == ["size/XL"]
    assert "split" in comment["text"]


def test_a_push_gets_every_check_and_those_of_other_plugins(router):
    router.register(agent("repobot.check", name="weekend")(lambda env: ["It is Saturday."]))

    assert [action["text"] for action in router.send(*sample(8)).payload["actions"]] == [
        "The default branch's history was rewritten.",
        "Commit 5be0a77 is unfinished.",
        "It is Saturday.",
    ]


def test_a_release_is_announced_with_the_first_line_of_its_notes(router):
    (stable,) = router.send(*sample(9)).payload["actions"]
    (candidate,) = router.send(*sample(10)).payload["actions"]

    assert stable["text"] == (
        "example/lighthouse 2.0 is out. The beam now reaches twice as far. "
        "https://example.com/lighthouse/releases/v2.0.0"
    )
    assert (stable["to"], candidate["to"]) == ("everyone", "testers")


def test_other_events_are_acknowledged(router):
    response = router.send(*sample(11))

    assert (response.metadata.agent, response.payload) == ("acknowledge", {"actions": []})


def test_the_wiring_is_sound(router):
    assert router.check() == []
