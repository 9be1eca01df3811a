import http.client
import io
import json
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.util import setup_testing_defaults

import pytest
import remote_specimens as specimens
import trustme
from remote_rigs import PATIENCE, TOKEN, HttpRig, environment, eventually, free_port, lines, pid_in

from intentrouter import ConfigError, IntentEnvelope, Router, TokenUsage, agent, hookimpl, wire
from intentrouter_remote import http_agents, wsgi_app

ECHO = b'{"intent": "do.echo", "payload": 1}'
BEARER = {"HTTP_AUTHORIZATION": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def router():
    with Router([specimens.doer]) as router:
        yield router


def ask(app, path="/execute", body=ECHO, **changes):
    """The status and JSON of one request, and how many bytes of its body were read."""
    environ = {
        "REQUEST_METHOD": "POST" if path == "/execute" else "GET",
        "PATH_INFO": path,
        "REMOTE_ADDR": "127.0.0.1",
        "HTTP_HOST": "127.0.0.1:8000",
        "CONTENT_TYPE": "application/json; charset=utf-8",
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": io.BytesIO(body),
        **changes,
    }
    setup_testing_defaults(environ)
    statuses = []
    reply = b"".join(app(environ, lambda status, headers: statuses.append(status)))
    return int(statuses[0][:3]), json.loads(reply), environ["wsgi.input"].tell()


class Server(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def listening(app=None, tls=None):
    with Server(("127.0.0.1", 0), Quiet) as server:
        server.set_app(app)
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def replying(status, body=b""):
    def app(environ, start_response):
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response(status, [("Location", "/elsewhere")])
        return [body]

    return app


def test_a_failed_request_is_200_with_a_response(router):
    status, reply, _ = ask(wsgi_app(router), body=b'{"intent": "nobody"}')

    assert (status, wire.load_response(reply).error.code) == (200, "CAPABILITY_NOT_FOUND")


@pytest.mark.parametrize(
    ("request_", "status", "text"),
    [
        ({"body": b"{"}, 400, "breaks off"),
        ({"body": b'{"intnet": "x"}'}, 400, "intent"),
        ({"body": b"[" * 300}, 400, "max_nesting"),
        ({"CONTENT_LENGTH": "-1"}, 400, "Content-Length"),
        ({"CONTENT_LENGTH": ""}, 411, "Content-Length"),
        ({"CONTENT_TYPE": "text/plain"}, 415, "application/json"),
        ({"path": "/nowhere"}, 404, "/execute"),
        ({"REQUEST_METHOD": "OPTIONS"}, 405, "POST"),
    ],
)
def test_a_bad_request_is_4xx_with_a_reason(router, request_, status, text):
    got, reply, _ = ask(wsgi_app(router), **request_)

    assert got == status
    assert text in reply["error"]


@pytest.mark.parametrize("length", [str(16 * 2**20 + 1), "9" * 5000], ids=["just", "absurdly"])
def test_a_body_over_the_limit_is_not_read(router, length):
    status, _, read = ask(wsgi_app(router), CONTENT_LENGTH=length)

    assert (status, read) == (413, 0)


@pytest.mark.parametrize("path", ["/execute", "/agents"])
@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Bearer é", f"Basic {TOKEN}"])
def test_without_the_token_nothing_is_read(router, path, header):
    status, _, read = ask(wsgi_app(router, token=TOKEN), path, HTTP_AUTHORIZATION=header)

    assert (status, read) == (401, 0)


def test_with_the_token_any_machine_is_served(router):
    app = wsgi_app(router, token=f"{TOKEN}\n")

    status, reply, _ = ask(app, REMOTE_ADDR="192.0.2.1", HTTP_HOST="agents.example", **BEARER)

    assert (status, reply["payload"]) == (200, 1)


@pytest.mark.parametrize("path", ["/execute", "/agents"])
@pytest.mark.parametrize(
    "sign",
    [
        {"HTTP_ORIGIN": "https://page.example"},
        {"HTTP_ORIGIN": "null"},
        {"HTTP_SEC_FETCH_SITE": "cross-site"},
        {"HTTP_HOST": "page.example:8000"},
        {"HTTP_HOST": "127.0.0.1.page.example"},
        {"HTTP_HOST": ""},
        {"REMOTE_ADDR": "192.0.2.1"},
        {"HTTP_X_FORWARDED_FOR": "192.0.2.1"},
        {"HTTP_X_FORWARDED_PROTO": "https"},
    ],
    ids=str,
)
def test_with_no_token_web_pages_and_other_machines_are_refused(router, path, sign):
    status, _, read = ask(wsgi_app(router), path, **sign)

    assert (status, read) == (403, 0)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "[::1]:8000", "127.0.0.1"])
def test_with_no_token_local_programs_are_served(router, host):
    assert ask(wsgi_app(router), HTTP_HOST=host)[0] == 200


def test_health_needs_no_token_and_fails_once_the_agents_have_stopped():
    with Router([specimens.doer]) as router:
        app = wsgi_app(router, token=TOKEN)
        assert ask(app, "/health")[:2] == (200, {"status": "ok"})

    assert ask(app, "/health")[0] == 503


def test_health_fails_as_soon_as_the_router_refuses_calls(tmp_path):
    router, mark = Router([specimens.doer]), tmp_path / "mark"
    app = wsgi_app(router)
    assert ask(app, "/health")[0] == 200

    with ThreadPoolExecutor(2) as threads:
        threads.submit(router.send, "do.hold", str(mark))
        pid_in(mark)
        threads.submit(router.close, PATIENCE)
        eventually(lambda: not router.send("do.echo").ok)
        status = ask(app, "/health")[0]
        mark.unlink()

    assert status == 503


def test_only_the_agents_that_run_here_are_listed(http_rig):
    odd = agent("odd", name="odd", metadata={"kinds": {1}})(lambda env: None)

    with Router([odd, *http_rig.agents("doer")]) as router:
        listing = ask(wsgi_app(router), "/agents")[1]

    assert [wire.load_definition(each).name for each in listing["agents"]] == ["odd"]


def test_asking_a_person_is_not_offered_to_peers():
    human = agent("human.ask", name="human")(lambda env: None)
    mixed = agent("human.ask@2", "human.count", name="mixed")(lambda env: None)

    with Router([human, mixed]) as router:
        (listed,) = ask(wsgi_app(router), "/agents")[1]["agents"]

    assert [each.intent for each in wire.load_definition(listed).capabilities] == ["human.count"]


@pytest.mark.parametrize("token", ["", " ", "two words", "é"])
def test_a_token_that_cannot_work_is_refused(router, token):
    with pytest.raises(ValueError, match="A token must be"):
        wsgi_app(router, token=token)


@pytest.mark.parametrize(
    "url",
    ["", "127.0.0.1:{}", "ftp://127.0.0.1:{}", "http://127.0.0.1:{}?a", "http://u:p@127.0.0.1:{}"],
)
def test_a_url_that_cannot_work_is_refused(url):
    with pytest.raises(ValueError, match="The url must"):
        http_agents(url.format(free_port()))


def test_a_wrong_token_is_an_error_at_start_up_not_an_outage(http_rig):
    with pytest.raises(ConfigError, match=r"401.*token_env") as caught:
        http_agents(http_rig.url, token="hunter2")

    assert "hunter2" not in str(caught.value)


def test_a_url_that_ends_with_an_endpoint_is_an_error_at_start_up(http_rig):
    with pytest.raises(ConfigError, match="Give the url without"):
        http_agents(f"{http_rig.url}/execute", token=TOKEN)


@pytest.mark.parametrize("status", ["301 Moved Permanently", "307 Temporary Redirect"])
def test_a_redirect_is_an_error_at_start_up(status):
    with listening(replying(status)) as server, pytest.raises(ConfigError, match="'/elsewhere'"):
        http_agents(server.url)


def test_a_certificate_is_an_error_at_start_up_until_it_is_trusted(router, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")

    with listening(wsgi_app(router), tls) as server:
        with pytest.raises(ConfigError, match=r"not trusted \(unable to get.*SSL_CERT_FILE"):
            http_agents(server.url)
        with Router(http_agents(server.url, definitions=[specimens.doer.definition])) as host:
            error = host.send("do.echo").error
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        with Router(http_agents(server.url)) as host:
            assert host.send("do.work", {"log": str(tmp_path / "log"), "seconds": 0.3}).ok

    assert (error.retryable, error.details) == (False, {"sent": False})


def test_https_to_a_server_that_answers_in_plain_http_is_an_error_at_start_up():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as threads:
        start = threads.submit(http_agents, f"https://127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as link:
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "does not speak TLS" in str(start.exception())


def test_an_https_url_for_serve_is_told_from_an_outage(http_rig):
    url = http_rig.url.replace("http", "https")

    with Router(http_agents(url, definitions=[specimens.doer.definition])) as host:
        error = host.send("do.echo").error

    assert "does not speak TLS" in error.message
    assert (error.retryable, error.details) == (False, {"sent": False})


def test_check_lists_a_peer_that_answers_wrongly_until_it_is_mended(router):
    with listening(replying("404 Not Found")) as server:
        given = http_agents(server.url, definitions=[specimens.doer.definition], prefix="a-")
        with Router([*http_agents(server.url), *given]) as host:
            host.load_plugins(["remote"])
            host.send("do.echo")
            (problem,) = host.check()

            server.set_app(wsgi_app(router))
            assert host.send("do.echo", target_agent="a-doer").ok
            eventually(lambda: "misconfigured_peer" not in {each.kind for each in host.check()})

    assert (problem.kind, "status 404" in problem.message) == ("misconfigured_peer", True)


def test_given_definitions_a_peer_that_is_down_is_a_transport_error():
    agents = http_agents(f"http://127.0.0.1:{free_port()}", definitions=[specimens.doer.definition])

    with Router(agents) as router:
        error = router.send("do.echo").error

    assert (error.code, error.retryable) == ("TRANSPORT_ERROR", True)
    assert error.message.endswith("The call did not run.")


@pytest.mark.parametrize(
    ("status", "body", "sent"),
    [
        ("502 Bad Gateway", b"<html>", True),
        ("200 OK", b"<html>", True),
        ("200 OK", b" " * (16 * 2**20 + 1), True),
        ("307 Temporary Redirect", b"", False),
        ("400 Bad Request", b'{"error": "a\\nb\\u001b"}', False),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_reply_that_is_no_response_says_whether_the_call_may_have_run(status, body, sent):
    with (
        listening(replying(status, body)) as server,
        Router(http_agents(server.url, definitions=[specimens.doer.definition])) as router,
    ):
        error = router.send("do.echo").error

    assert (error.code, error.details["sent"]) == ("TRANSPORT_ERROR", sent)
    assert error.message.isprintable()


def test_a_peer_that_is_closing_does_not_end_a_fallback():
    remote = Router([specimens.doer])
    with listening(wsgi_app(remote)) as server, Router(http_agents(server.url)) as router:
        remote.close()
        error = router.send("do.echo").error

    assert (error.code, error.final) == ("TRANSPORT_ERROR", False)


def test_what_a_peers_retries_spent_and_emitted_is_counted():
    class Again:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0 if attempt.number == 1 else None

    @agent("flaky")
    def flaky(env, context):
        context.add_usage(TokenUsage(input_tokens=2))
        context.emit_intent("price")
        return context.error("Not now.")

    with (
        Router([flaky, specimens.in_stock], plugins=[Again()]) as remote,
        listening(wsgi_app(remote)) as server,
        Router(http_agents(server.url)) as router,
    ):
        response = router.send("flaky")

    assert (response.total_usage.total_tokens, len(response.follow_ups)) == (24, 2)


def test_on_another_wsgi_server_a_reader_that_left_is_noticed_at_a_later_event():
    told = threading.Event()

    @agent("tick")
    def ticker(env, context):
        context.on_cancel(told.set)
        while not told.wait(0.01):
            context.publish("tick")

    with (
        Router([ticker]) as remote,
        listening(wsgi_app(remote)) as server,
        Router(http_agents(server.url)) as host,
    ):
        with host.stream(IntentEnvelope.create("tick")) as stream:
            assert next(stream).data == "tick"

        assert told.wait(PATIENCE)


def test_two_routers_that_only_forward_to_each_other_stop_at_the_limit():
    with ExitStack() as stack:
        servers = [stack.enter_context(listening()) for _ in range(2)]
        for server, other in zip(servers, reversed(servers), strict=True):
            proxies = http_agents(other.url, definitions=[specimens.doer.definition])
            router = stack.enter_context(Router(proxies))
            server.set_app(wsgi_app(router))

        error = router.send("do.echo").error

    assert error.code == "HOP_LIMIT_EXCEEDED"
    assert "doer -> doer repeats" in error.message


def test_two_routers_whose_agents_emit_to_each_other_stop_at_the_hop_limit():
    ping, pong = specimens.ping, specimens.pong

    with listening() as one, listening() as two:
        first = Router([ping, *http_agents(two.url, definitions=[pong.definition])], max_hops=9)
        second = Router([pong, *http_agents(one.url, definitions=[ping.definition])])
        one.set_app(wsgi_app(first))
        two.set_app(wsgi_app(second))
        with first, second:
            response = first.send("ping")

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert [each.metadata.agent for each in response.walk()] == [
        *["ping", "pong"] * 4,
        "ping",
        None,
    ]


def test_calls_share_one_connection(http_rig, monkeypatch):
    agents, opened, connect = http_rig.agents("doer"), [], socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda *a, **k: opened.append(a) or connect(*a, **k)
    )

    with Router(agents) as router:
        assert [router.send("do.echo", n).payload for n in range(5)] == list(range(5))

    assert len(opened) == 1


def test_the_command_refuses_a_large_body_before_it_is_sent(http_rig):
    with closing(http.client.HTTPConnection("127.0.0.1", http_rig.port, PATIENCE)) as connection:
        connection.request("POST", "/execute", headers={"Content-Length": str(2**30)})
        reply = connection.getresponse()

        assert reply.status == 413
        assert "16,777,216" in json.load(reply)["error"]


def test_the_command_finishes_its_calls_and_stops_its_agents_on_sigterm(tmp_path):
    with HttpRig(tmp_path) as rig, Router(rig.agents("doer")) as router:
        assert f"http://127.0.0.1:{rig.port}" in rig.log.read_text()
        with ThreadPoolExecutor(1) as threads:
            call = threads.submit(router.send, "do.bulk_at_stop", str(tmp_path / "mark"))
            pid_in(tmp_path / "mark")
            assert rig.terminate() == 0

    assert len(call.result().unwrap()) == 15_000_000
    assert lines(rig.diary)[-1].endswith("stop system_shutdown")


def test_the_command_drops_a_waiting_call_whose_host_has_given_up(tmp_path):
    rig, mark = HttpRig(tmp_path), tmp_path / "mark"
    rig.command += ["--threads", "1"]

    with rig, Router(rig.agents("doer")) as router, ThreadPoolExecutor(1) as threads:
        threads.submit(router.send, "do.hold", str(mark))
        pid_in(mark)
        error = router.send("do.note", str(tmp_path / "ran"), deadline=0.5).error
        with socket.create_connection(("127.0.0.1", rig.port), PATIENCE) as later:
            # The server's loop answers this by itself, so by then it has seen the hang-up.
            later.sendall(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
            assert b"100" in later.recv(100)
        mark.unlink()
        assert router.send("do.echo").ok

    assert error.code == "AGENT_TIMEOUT"
    assert not (tmp_path / "ran").exists()


def test_health_and_the_listing_answer_while_every_thread_is_busy(tmp_path):
    rig, mark = HttpRig(tmp_path), tmp_path / "mark"
    rig.command += ["--threads", "1"]

    with rig, Router(rig.agents("doer")) as router, ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(router.send, "do.hold", str(mark))]
        pid_in(mark)
        calls += [threads.submit(router.send, "do.look", deadline=100) for _ in range(7)]
        with closing(http.client.HTTPConnection("127.0.0.1", rig.port, PATIENCE)) as connection:
            connection.request("GET", "/health")
            assert connection.getresponse().status == 200
        assert rig.agents("doer")
        refused = router.send("do.echo", deadline=2).error
        assert not any(call.done() for call in calls)
        mark.unlink()

    assert (refused.code, refused.details) == ("AGENT_TIMEOUT", {"sent": False})
    assert min(call.result().payload["time"] for call in calls[1:]) < 99


def test_a_request_that_crosses_the_commands_exit_is_told_that_it_did_not_run(tmp_path):
    rig = HttpRig(tmp_path)
    with rig, closing(http.client.HTTPConnection("127.0.0.1", rig.port, PATIENCE)) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        assert rig.terminate() == 0
        connection.request("GET", "/health")
        reply = connection.getresponse()

        assert (reply.status, "ran nothing" in json.load(reply)["error"]) == (408, True)


def test_the_command_says_when_it_has_nothing_to_serve(tmp_path):
    with HttpRig(tmp_path, ("--app", "intentrouter:Router")) as rig:
        assert "has no agents" in rig.log.read_text()


@pytest.mark.parametrize(
    ("options", "variables", "text"),
    [
        (["--host", "0.0.0.0"], {}, "Set INTENTROUTER_TOKEN"),
        ([], {"INTENTROUTER_TOKEN": ""}, "not empty"),
        ([], {}, "Cannot listen"),
    ],
)
def test_the_command_says_why_it_will_not_serve(tmp_path, options, variables, text):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "intentrouter", "serve", "--port", port, *options]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment(**variables),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    assert done.returncode == 2
    assert text in done.stderr
    assert "Traceback" not in done.stderr
