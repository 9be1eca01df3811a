"""The manual's provider chain, with the real OpenAI SDK and two providers on loopback."""

import json
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from resilience_rigs import PATIENCE, at_once, codes

from intentrouter_resilience import CircuitBreaker, Retry

PAGE = Path(__file__).parents[1] / "README.md"
QUESTION = {"messages": [{"role": "user", "text": "Who are you?"}]}


class Provider(ThreadingHTTPServer):
    """Answers with `status`, or with nothing if that is "hang"."""

    request_queue_size = 64

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Completions)
        self.name, self.status, self.retry_after = name, 200, "20"
        self.calls = []
        self.hung_up = threading.Semaphore(0)


class Completions(BaseHTTPRequestHandler):
    timeout = PATIENCE

    def do_POST(self):
        provider, status = self.server, self.server.status
        self.rfile.read(int(self.headers["Content-Length"]))
        provider.calls.append(time.perf_counter())
        if status == "hang":
            self.rfile.read()
            provider.hung_up.release()
            return
        answer = {
            "choices": [{"index": 0, "delta": {"content": provider.name}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4},
        }
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/event-stream" if status == 200 else "application/json"
        )
        if status == 429:
            self.send_header("Retry-After", provider.retry_after)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(answer)}\n\n".encode() if status == 200 else b"{}")

    def log_message(self, *_):
        pass


def serve(name, monkeypatch):
    with Provider(name) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        for key, value in {"URL": url, "KEY": "test", "MODEL": "test"}.items():
            monkeypatch.setenv(f"{name.upper()}_{key}", value)
        yield server
        server.shutdown()


@pytest.fixture
def primary(monkeypatch):
    yield from serve("primary", monkeypatch)


@pytest.fixture
def backup(monkeypatch):
    yield from serve("backup", monkeypatch)


@pytest.fixture
def manual(primary, backup, monkeypatch):
    """The names that the manual's example defines."""
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    names = {"__name__": "manual"}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1], names)
    with names["router"]:
        yield names


def ask(router):
    return router.send("llm.complete", QUESTION)


def who_answers(router, requests=5):
    return {ask(router).unwrap().text for _ in range(requests)}


def test_a_healthy_provider_answers_with_its_tokens(manual, backup):
    response = ask(manual["router"])

    assert (response.payload.text, response.usage.total_tokens, backup.calls) == ("primary", 4, [])


def test_a_throttled_provider_gets_no_call_before_its_time(manual, primary, clock):
    router, primary.status = manual["router"], 429
    assert who_answers(router) == {"backup"}
    primary.status = 200
    clock.now += 19.9

    assert set(at_once(lambda: ask(router).unwrap().text, threads=8)) == {"backup"}
    assert len(primary.calls) == 1
    clock.now += 0.1
    assert who_answers(router) == {"primary"}


def test_a_short_retry_after_is_waited_out_by_the_real_clock(manual, primary):
    primary.status, primary.retry_after = 429, "1"

    assert codes(ask(manual["router"])) == ["THROTTLED"] * 3 + ["ok"]
    first, second, third = primary.calls
    assert min(second - first, third - second) >= 1


def test_a_dead_provider_gets_one_probe_a_period_until_it_recovers(manual, primary, clock):
    router, primary.status = manual["router"], 500
    assert who_answers(router) == {"backup"}
    assert len(primary.calls) == 5
    for probes in (1, 2, 3):
        clock.now += 60
        assert set(at_once(lambda: ask(router).unwrap().text, threads=8)) == {"backup"}
        assert len(primary.calls) == 5 + probes
    primary.status = 200
    clock.now += 60

    assert who_answers(router) == {"primary"}


def test_a_hung_provider_costs_one_timeout_a_period(manual, primary, clock, make_router):
    provider = manual["provider"]
    agents = [provider("primary", timeout=1), provider("backup")]
    policies = [Retry("llm.*"), CircuitBreaker("llm.*", failures=1)]
    router = make_router(agents, *policies)
    assert ask(router).ok  # the SDK loads much on its first call
    primary.status = "hang"
    for _ in range(2):
        clock.now += 30
        outcomes = [codes(ask(router)) for _ in range(5)]
        assert outcomes == [["AGENT_TIMEOUT", "CIRCUIT_OPEN", "ok"]] + [["CIRCUIT_OPEN", "ok"]] * 4
    assert primary.hung_up.acquire(timeout=PATIENCE)
    primary.status = 200
    clock.now += 30

    assert who_answers(router) == {"primary"}


def test_the_primary_answers_again_when_it_is_the_backup_that_fails(manual, primary, backup, clock):
    router, primary.status = manual["router"], 429
    assert who_answers(router) == {"backup"}
    primary.status, backup.status = 200, 500
    clock.now += 20

    assert who_answers(router) == {"primary"}


@pytest.mark.parametrize("payload", [None, {}, {"messages": [{"role": "user", "text": "\ud83d"}]}])
def test_bad_payloads_open_no_circuit(manual, payload):
    router = manual["router"]

    assert {router.send("llm.complete", payload).error.code for _ in range(8)} == {
        "VALIDATION_ERROR"
    }
    assert who_answers(router) == {"primary"}


def test_a_retry_after_may_have_a_fraction(manual, primary):
    primary.status, primary.retry_after = 429, "7.5"

    assert ask(manual["router"]).attempts[0].error.details["retry_after"] == 7.5


@pytest.mark.parametrize("status", [400, 413, 422])
def test_requests_that_a_provider_calls_bad_do_not_open_its_circuit(manual, primary, status):
    primary.status = status

    assert [codes(ask(manual["router"])) for _ in range(8)] == [["BAD_REQUEST", "ok"]] * 8
