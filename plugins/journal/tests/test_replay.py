import os
from contextlib import closing
from pathlib import Path

import attrs
import pydantic
import pytest

from intentrouter import (
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    Router,
    RoutingOptions,
    agent,
    hookimpl,
    wire,
)
from intentrouter_journal import Journal

EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")


def serving(name, rank, answer="fine", intent="job"):
    return agent(intent, name=name, node_priority=rank, effects="none")(lambda env: answer)


def failing(name, rank, **error):
    return serving(name, rank, ErrorInfo("DOWN", "Down", **error))


def record(file, agents, payload=None, settings=None, plugins=(), router=None, **options):
    journal = Journal(file, **settings or {})
    with Router(agents, plugins=[journal, *plugins], **router or {}) as recording:
        recording.send("job", payload, **options)


def replay(file, agents, *arguments, **router):
    with closing(Router(agents, **router)) as today:
        return file.json("replay", *arguments, router=today)


def differences(report):
    return [
        tuple(each.values()) for request in report["requests"] for each in request["differences"]
    ]


A, B, C = serving("a", 1), serving("b", 2), serving("c", 3)
DOWN, FINAL, ANY = failing("a", 1), failing("a", 1, final=True), serving("z", 1, intent="*")
FALLBACK, BROADCAST = {"strategy": "fallback"}, {"strategy": "broadcast"}


@pytest.mark.parametrize(
    ("then", "options", "today", "moved"),
    [
        ([A, B], {}, [A, C], None),
        ([A, B], {}, [A, serving("b", 0)], (["a"], ["b"])),
        ([A], {}, [], (["a"], [])),
        ([], {}, [], None),
        ([], {}, [A], ([], ["a"])),
        ([A, B], FALLBACK, [A, C], None),
        ([DOWN, B, C], FALLBACK, [DOWN, B, C], None),
        ([DOWN, B, C], FALLBACK, [DOWN, C], (["a", "b"], ["a", "c"])),
        ([DOWN], FALLBACK, [DOWN, B], (["a"], ["a", "b"])),
        ([FINAL, B], FALLBACK, [FINAL, B], None),
        ([A, B], BROADCAST, [A, B, C], (["a", "b"], ["a", "b", "c"])),
        ([A, B], {"strategy": "parallel"}, [A, B], None),
        ([A, B], {"target_agent": "b"}, [A, B, C], None),
        ([A, B], {"target_agent": "b"}, [A], (["b"], [])),
        ([A], {"target_agent": "b"}, [A], None),
        ([A], {"target_agent": "b"}, [A, B], ([], ["b"])),
        ([DOWN, ANY], FALLBACK, [DOWN, ANY], None),
        ([DOWN, B], FALLBACK, [DOWN, ANY], (["a", "b"], ["a"])),
        ([A, ANY], {"target_agent": "z"}, [A, ANY], None),
        ([DOWN, C], {"fallback_agents": ["b", "c"]}, [DOWN, C], None),
        (
            [DOWN, B],
            {"fallback_agents": ["b"]},
            [DOWN],
            (["a", "b"], ["a", "b (does not serve it)"]),
        ),
    ],
)
def test_a_dry_replay_says_where_a_request_would_go_now(file, then, options, today, moved):
    record(file, then, **options)
    report = replay(file, today)
    assert report["replayed"] == 1
    assert differences(report) == ([("job", None, "agents", None, *moved)] if moved else [])


def test_a_dry_replay_starts_and_runs_nothing(file):
    record(file, [A])
    ran = []
    with closing(Router([agent("job", name="spy")(ran.append)])) as router:
        result = file.run("replay", router=router)
        assert (ran, router.agents["spy"].state) == ([], "initializing")
    assert result.exit_code == 1
    assert 'job, agents: was ["a"], now ["spy"]' in result.stdout


def test_a_changed_policy_moves_a_request(file):
    record(file, [A, B])
    report = replay(file, [A, B], routes={"job": RoutingOptions(strategy="gather")})
    assert differences(report) == [("job", None, "agents", None, ["a"], ["a", "b"])]


def test_a_request_that_a_limit_cut_short_has_not_moved(file):
    record(file, [A, B, C], router={"max_hops": 2}, **BROADCAST)
    assert replay(file, [A, B, C])["different"] == 0


def test_a_request_that_a_hook_steered_has_not_moved(file):
    class Steering:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return attrs.evolve(envelope, routing=RoutingOptions(target_agent="b"))

    record(file, [A, B], plugins=[Steering()])
    assert replay(file, [A, B])["different"] == 0


def test_what_cannot_be_compared_is_skipped_aloud(file):
    record(file, [A], deadline=0)
    with closing(Router([B])) as router:
        result = file.run("replay", router=router)
    assert result.exit_code == 0
    assert "Skipped 1: answered or refused before an agent was chosen." in result.stdout


def test_execute_shows_what_differs_in_payloads_decisions_and_follow_ups(file):
    def boss(*intents):
        @agent("job", name="boss", effects="none")
        def emitting(env, context):
            print("noise")
            return [context.emit_intent(each).ok for each in intents][:1]

        return emitting

    record(file, [boss("sub"), serving("a", 1, {"n": 1, "old": None, "same": 2}, "sub")])
    today = [boss("sub", "new"), serving("b", 1, {"n": True, "same": 2}, "sub")]
    assert differences(replay(file, today, "--execute")) == [
        ("job", "boss", "followUps", None, ["sub"], ["sub", "new"]),
        ("sub", None, "agents", None, ["a"], ["b"]),
        ("sub", None, "payload", "$.n", 1, True),
        ("sub", None, "payload", "$.old", None),
    ]


@pytest.mark.parametrize("served", [True, False], ids=["served", "refused"])
def test_execute_shows_a_change_in_what_is_emitted_though_no_answer_changes(file, served):
    def agents(label):
        @agent("job", emits=["label"] if served else ["other"], effects="none")
        def triage(env, context):
            context.emit_intent("label", {"label": label, "token": label})

        return [
            triage,
            agent("label", name="labeller", effects="none")(lambda env: env.payload.clear()),
        ]

    record(file, agents("bug"))
    assert replay(file, agents("bug"), "--execute")["different"] == 0
    report = replay(file, agents("idea"), "--execute")
    assert differences(report) == [("label", None, "sent", "$.label", "bug", "idea")]
    assert report["requests"][0]["inexact"] == ["what was sent to label at $.token"]


def test_a_replay_against_the_wrong_router_says_how_to_choose_one(file):
    record(file, [A])
    for today, is_wrong in (([B], True), ([A, serving("b", 0)], False)):
        with closing(Router(today)) as router:
            result = file.run("replay", router=router)
        assert (result.exit_code, "--config or --app" in result.stderr) == (1, is_wrong)


def test_execute_shows_that_a_fix_works(file):
    record(file, [DOWN])
    record(file, [A])
    report = replay(file, [A], "--execute", "--outcome", "failed")
    assert report["replayed"] == 1
    assert differences(report) == [("job", None, "outcome", None, "DOWN", "ok")]


def test_execute_says_where_redaction_makes_it_inexact_and_prints_no_secret(file):
    context = IntentContext(baggage={"cookie": "c"})
    record(file, [serving("a", 1, {"token": "t"})], {"password": "p"}, context=context)
    today = [serving("a", 1, {"token": "u", "secret": "s"})]
    report = replay(file, today, "--execute", "--send-redacted")
    assert differences(report) == [("job", None, "payload", "$.secret", "[redacted]")]
    assert report["requests"][0]["inexact"] == [
        "payload.password",
        "baggage.cookie",
        "the answer to job at $.token",
    ]


class Card(pydantic.BaseModel):
    number: pydantic.SecretStr


def record_envelope(file, payload=None, baggage=None, headers=None):
    envelope = IntentEnvelope(
        intent="job",
        payload=payload,
        context=IntentContext(baggage=baggage or {}),
        metadata=IntentMetadata(headers=headers or {}),
    )
    with Router([A], plugins=[Journal(file)]) as router:
        router.route(envelope)


@pytest.mark.parametrize(
    ("sent", "gap"),
    [
        ({"payload": {"cards": [{"token": "t"}]}}, "payload.cards[0].token"),
        ({"payload": Card(number="4111")}, "payload.number"),
        ({"baggage": {"api_key": "k"}}, "baggage.api_key"),
        ({"baggage": {"user": {"password": "p"}}}, "baggage.user.password"),
        ({"baggage": {"session": object()}}, "baggage.session"),
        ({"headers": {"Authorization": "a"}}, "headers.Authorization"),
    ],
)
def test_execute_sends_no_placeholder_to_an_agent_unless_asked(file, sent, gap):
    record_envelope(file, **sent)
    ran = []
    report = replay(file, [agent("job", name="a", effects="none")(ran.append)], "--execute", "@1")
    assert (ran, report["skipped"], report["requests"][0]["inexact"]) == ([], 1, [gap])
    assert "--send-redacted" in report["requests"][0]["skipped"]

    replay(
        file, [agent("job", name="a", effects="none")(ran.append)], "--execute", "--send-redacted"
    )
    assert len(ran) == 1


class Refund(pydantic.BaseModel):
    cents: int = pydantic.Field(0, validation_alias="amount")


@attrs.frozen
class Doubled:
    cents: int = attrs.field(converter=lambda given: 2 * given)


@pytest.mark.parametrize(
    ("payload", "type_", "gaps"),
    [
        ({"all": [Doubled(5)]}, dict[str, list[Doubled]], ["payload.all[0].cents"]),
        (Doubled(5), Doubled, ["payload.cents"]),
        (Refund(), Refund, []),
        (Refund(amount=5), None, []),
        ({"cents": 5}, Doubled, []),
    ],
)
def test_execute_sends_no_instance_that_its_class_would_misread(file, payload, type_, gaps):
    ran = []
    agents = [
        agent("job", name="a", input=type_, effects="none")(lambda env: ran.append(env.payload))
    ]
    record(file, agents, payload)

    report = replay(file, agents, "--execute", "@1")

    assert (report["skipped"], len(ran)) == ((1, 1) if gaps else (0, 2))
    assert [path for each in report["requests"] for path in each["inexact"]] == gaps
    assert replay(file, agents, "--execute", "--send-redacted")["replayed"] == 1


def test_execute_does_not_run_an_agent_on_a_default_in_place_of_what_was_sent(file):
    ran = []
    agents = [
        agent("job", name="a", input=Refund, effects="none")(
            lambda env: ran.append(env.payload.cents)
        )
    ]
    record(file, agents, Refund(amount=5))

    assert (replay(file, agents, "--execute", "@1")["different"], ran) == (1, [5])


@pytest.mark.parametrize("header", ["Idempotency-Key", "idempotency_key"])
def test_an_idempotency_key_is_recorded_and_ignore_keys_strips_only_the_header(file, header):
    record_envelope(file, {"idempotencyKey": "p-1"}, headers={header: "r-1", "Via": "web"})
    assert file.json("show", "@1")["envelope"]["metadata"]["headers"][header] == "r-1"
    ran = []
    replay(file, [agent("job", name="a", effects="none")(ran.append)], "--execute", "--ignore-keys")
    assert (ran[0].payload, ran[0].metadata.headers) == ({"idempotencyKey": "p-1"}, {"Via": "web"})


@pytest.mark.parametrize("header", ["Idempotency-Key", "idempotency_key"])
@pytest.mark.parametrize("options", [[], ["@1"], ["--send-redacted"]], ids=str)
def test_execute_does_not_run_a_keyed_request_again(file, header, options):
    record_envelope(file, {}, headers={header: "r-1"})
    ran = []
    report = replay(
        file, [agent("job", name="a", effects="none")(ran.append)], "--execute", *options
    )
    assert (ran, report["replayed"], report["skipped"]) == ([], 0, 1)
    assert "--ignore-keys" in report["requests"][0]["skipped"]


def test_without_payloads_a_dry_replay_works_and_execute_skips(file):
    record(file, [A], settings={"payloads": False})
    assert replay(file, [B])["different"] == 1
    report = replay(file, [B], "--execute")
    assert (report["replayed"], report["skipped"]) == (0, 1)


def test_an_unfinished_request_is_executed_only_when_asked_for(schema_1):
    today = [serving("a", 1, intent="echo")]
    assert replay(schema_1, today, "--execute", "--intent", "echo")["replayed"] == 0
    for choice in ("--unfinished", "cut-off"):
        report = replay(schema_1, today, "--execute", choice)
        assert differences(report) == [("echo", None, "outcome", None, "unfinished", "ok")]


def repobot(config=None, **arguments):
    router = Router(config=config, **arguments)
    router.load_plugins(["repobot"])
    return closing(router)


@pytest.mark.skipif(not EVENTS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
def test_real_events_replay_alike_until_a_rank_changes(file):
    envelopes = [wire.load_envelope(line) for line in EVENTS.read_bytes().splitlines()]

    def paths(router):
        return [[each.metadata.agent for each in router.route(e).walk()] for e in envelopes]

    with repobot(plugins=[Journal(file)]) as router:
        before = paths(router)
    for mode in ([], ["--execute", "--allow", "repeatable", "--send-redacted"]):
        with repobot() as router:
            result = file.run("replay", *mode, router=router)
        assert result.exit_code == 0
        assert result.stdout.startswith("Replayed 250 requests: 0 with a difference.")
    with repobot() as router:
        report = file.json("replay", "--execute", "--allow", "repeatable", router=router)
    assert (report["replayed"], report["skipped"], report["different"]) == (242, 8, 0)

    with repobot({"agents": {"label_for_humans": {"node_priority": 1}}}) as router:
        report = file.json("replay", router=router)
        pairs = enumerate(zip(before, paths(router), strict=True), 1)
    moved = [number for number, (then, now) in pairs if then != now]
    assert [request["number"] for request in report["requests"]] == moved != []
