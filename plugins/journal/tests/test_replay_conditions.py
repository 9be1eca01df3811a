"""A dry replay tests today's `when=` conditions on the recorded payloads."""

import enum
import json
import os
from contextlib import closing
from pathlib import Path

import attrs
import pydantic
import pytest

from intentrouter import Router, agent, hookimpl, wire
from intentrouter_journal import Journal

EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")


def serving(name, intent="job", **options):
    return agent(intent, name=name, effects="none", **options)(lambda env: None)


def record(file, agents, *payloads, intent="job", plugins=(), **settings):
    with Router(agents, plugins=[Journal(file, **settings), *plugins]) as router:
        for payload in payloads:
            router.send(intent, payload)


def replay(file, agents):
    with closing(Router(agents)) as today:
        return file.json("replay", router=today)


def moved(report):
    return [each["number"] for each in report["requests"] if each["differences"]]


def test_a_condition_that_comes_changes_or_goes_moves_the_requests_that_it_decides(file):
    bugs = serving("special", when={"label": "bug"})
    record(file, [serving("rest"), bugs], {"label": "bug"}, {"label": "idea"}, {}, "bug")
    assert moved(replay(file, [serving("rest"), bugs])) == []
    assert moved(replay(file, [serving("rest")])) == [1]
    assert moved(replay(file, [bugs])) == [2, 3, 4]
    both = serving("special", when={"label": ["bug", "idea"]})
    assert moved(replay(file, [serving("rest"), both])) == [2]


def test_a_follow_up_is_judged_by_its_own_payload_before_an_agent_edits_it(file):
    @agent("order")
    def orders(env, context):
        context.emit_intent("job", {"rush": not env.payload["rush"]})

    rest = agent("job", name="rest")(lambda env: env.payload.clear())
    record(file, [orders, rest], {"rush": True}, {"rush": False}, intent="order")
    assert moved(replay(file, [orders, rest, serving("fast", when={"rush": True})])) == [2]


def test_a_root_is_judged_as_the_admit_hooks_left_it(file):
    class Enriching:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return attrs.evolve(envelope, payload={"plan": "gold"})

    agents = [serving("rest"), serving("gold", when={"plan": "gold"})]
    record(file, agents, {"plan": "free"}, plugins=[Enriching()])
    assert (file.numbers("--agent", "gold"), moved(replay(file, agents))) == ([1], [])


class Size(enum.Enum):
    LARGE = "L"


class Shirt(pydantic.BaseModel):
    size: Size = pydantic.Field(alias="shirtSize")


def test_a_typed_payload_meets_the_conditions_that_it_met_when_it_was_sent(file):
    agents = [serving("rest"), serving("large", when={"shirtSize": "L"})]
    record(file, agents, Shirt(shirtSize="L"))
    assert (file.numbers("--agent", "large"), moved(replay(file, agents))) == ([1], [])


@pytest.mark.parametrize(
    ("path", "payload", "settings"),
    [
        ("key", {"key": "x"}, {}),
        ("items.token.kind", {"items": [{}, {"token": {"kind": "x"}}]}, {}),
        ("kind", {"kind": "x"}, {"payloads": False}),
    ],
)
def test_a_condition_on_a_missing_value_is_inexact_and_no_move(file, path, payload, settings):
    agents = [serving("rest"), serving("special", when={path: "x"})]
    record(file, agents, payload, **settings)
    report = replay(file, agents)
    assert (file.numbers("--agent", "special"), report["different"]) == ([1], 0)
    assert report["requests"][0]["inexact"] == [f"what was sent to job at $.{path}"]


def labels(event):
    return [label["name"] for label in event.get("issue", {}).get("labels", [])]


@pytest.mark.skipif(not EVENTS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ({"repository.private": True}, lambda e: e.get("repository", {}).get("private") is True),
        ({"issue.labels.name": "bug"}, lambda e: "bug" in labels(e)),
        (
            {"action": ["created", "deleted"], "sender.type": "User"},
            lambda e: e.get("action") in ("created", "deleted") and e["sender"]["type"] == "User",
        ),
    ],
)
def test_on_real_events_replay_names_exactly_those_that_a_new_condition_moves(file, when, holds):
    lines = EVENTS.read_bytes().splitlines()
    with Router([serving("rest", "github.*")], plugins=[Journal(file)]) as router:
        for line in lines:
            router.route(wire.load_envelope(line))
    report = replay(file, [serving("rest", "github.*"), serving("new", "github.*", when=when)])
    wanted = [number for number, line in enumerate(lines, 1) if holds(json.loads(line)["payload"])]
    assert (moved(report), report["inexact"]) == (wanted, 0)
    assert 0 < len(wanted) < len(lines)
