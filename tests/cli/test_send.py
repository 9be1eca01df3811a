from pathlib import Path

import pytest


def test_the_answer_is_shown_below_its_tree(shop):
    result = shop("send", "echo", "name=Zoë")
    assert result.out.startswith("echo → echo  ok  ")
    assert result.out.endswith('\n\n{\n  "name": "Zoë"\n}\n')
    assert result.status == 0
    assert Path("stopped").exists()


@pytest.mark.parametrize(
    ("words", "payload"),
    [
        ([], {}),
        (['{"a": "x=y"}'], {"a": "x=y"}),
        (['["a=b"]'], ["a=b"]),
        (['"text"'], "text"),
        (["a=1", "b=true", "c=[1]", "d=null"], {"a": 1, "b": True, "c": [1], "d": None}),
        (["a=007", 'b="1"', "c=", "d=NaN"], {"a": "007", "b": "1", "c": "", "d": "NaN"}),
        (["a=1.5", "b=2.0", 'c="1.10"'], {"a": 1.5, "b": 2.0, "c": "1.10"}),
        (["title=[bug] x=y", "to=@ada"], {"title": "[bug] x=y", "to": "@ada"}),
        (["@a=b.json"], {"from": "file"}),
    ],
)
def test_a_payload_is_json_a_file_or_pairs(shop, words, payload):
    Path("a=b.json").write_text('{"from": "file"}\r\n', encoding="utf-8-sig")
    assert shop("send", "--json", "echo", *words).json["payload"] == payload


def test_a_payload_can_come_from_stdin(process):
    result = process("send", "--json", "echo", "@-", "--app", "shop:make", stdin="[1]")
    assert result.json["payload"] == [1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["hello"], "'hello' is not a payload. Give key=value pairs"),
        (["bad.json"], "write @bad.json"),
        (['{"a": 1,}'], "no trailing comma"),
        (["name=Ada", "Lovelace"], "'Lovelace' is not a key=value pair"),
        (["version=1.10"], """version='"1.10"'"""),
        (["commit=12e3"], "12000.0"),
        (["id=0.12345678901234567890"], "would become"),
        (["a=1", "a=2"], "'a' is given twice"),
        (["@missing.json"], "Cannot read missing.json"),
        (["@bad.json"], "bad.json:2: The key 'a' is a duplicate"),
        (["@empty.json"], "empty.json is empty"),
        (["--timeout", "0"], "--timeout must be"),
        (["--deadline", "nan"], "--deadline must be"),
        (["--strategy", "gather", "--target-agent", "echo"], "takes no --target-agent"),
    ],
)
def test_a_wrong_call_says_why_and_starts_nothing(shop, write, words, cause):
    write("bad.json", '{"a": 1,\n"a": 2}')
    write("empty.json", "")
    result = shop("send", "echo", *words)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert not Path("started").exists()


def test_the_routing_and_the_tenant_reach_the_agent(shop):
    options = "--tenant acme --strategy FALLBACK --target-agent echo --fallback-agent inspector"
    limits = "--timeout 50 --deadline 60 --max-hops 7"
    assert shop("send", "inspect", "--json", *options.split(), *limits.split()).json["payload"] == {
        "tenant": "acme",
        "strategy": "fallback",
        "target_agent": "echo",
        "fallback_agents": ["inspector"],
        "timeout": 50,
        "deadline": 60,
        "max_hops": 7,
        "undo": None,
    }


def test_a_failed_request_exits_with_1(shop):
    result = shop("send", "refuse", "--json")
    assert (result.status, result.json["error"]["code"]) == (1, "REFUSED")


def test_a_payload_that_json_cannot_hold_is_reported_with_its_path(shop):
    result = shop("send", "set")
    assert result.status == 1
    assert "$.tags: A set" in result.err


def test_an_agents_exception_is_on_stderr_with_its_place_and_trace(process):
    result = process("send", "--json", "crash", "why=\x1b[2Jgone", "--app", "shop:make")
    assert result.json["metadata"]["traceId"] in result.err
    assert "in crasher" in result.err
    assert result.err.endswith("LookupError: \\x1b[2Jgone\n")
    assert "gone" not in result.out


def test_headers_reach_the_agent(cli):
    Path("headed.py").write_text(
        "from intentrouter import Router, agent\n"
        "router = Router([agent('job', name='a')(lambda env: dict(env.metadata.headers))])\n"
    )
    headers = ["--header", "Idempotency-Key: r:17", "--header", "x=a=b"]

    result = cli("send", "job", "--app", "headed:router", *headers)

    assert result.out.endswith('{\n  "Idempotency-Key": "r:17",\n  "x": "a=b"\n}\n')


@pytest.mark.parametrize(
    ("headers", "message"), [(["r-17"], "Write 'Name: value'"), (["a:1", "A:2"], "given twice")]
)
def test_a_malformed_header_is_refused(shop, headers, message):
    result = shop("send", "echo", *(f"--header={each}" for each in headers))

    assert (result.status, message in result.err) == (2, True)


def test_events_go_to_stderr_by_attempt_and_stay_text(cli, write):
    write(
        "talk.py",
        """
        from intentrouter import Router, agent, aio

        @agent("chat")
        def dying(env, context):
            context.publish("Good ")
            context.publish("mor\\x1b[2J\\nError: forged")
            return context.error("Gone.")

        @aio.agent("chat")
        async def spare(env, context):
            for data in ["Hel", "lo", {"done": 0.5}, object(), "!"]:
                await context.publish(data)
            return "Hello!"

        router = Router([dying, spare])
        """,
    )

    result = cli("send", "chat", "--json", "--strategy", "fallback", "--app", "talk:router")

    assert result.json["payload"] == "Hello!"
    assert result.err.splitlines() == [
        "dying: Good mor\\x1b[2J",
        "  Error: forged",
        "spare: Hello",
        'spare: {"done": 0.5}',
        "spare: (object, which JSON cannot hold)",
        "spare: !",
    ]


def test_an_app_may_be_a_subclass_with_its_own_route(cli, write):
    write(
        "own.py",
        """
        import intentrouter, shop

        class Router(intentrouter.Router):
            def route(self, envelope, **options):
                return super().route(envelope, **options)

        router = Router([shop.echo])
        """,
    )

    assert cli("send", "echo", "a=1", "--json", "--app", "own:router").json["payload"] == {"a": 1}
