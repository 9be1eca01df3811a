"""Tools as agents behind gateways and proxies, on servers that restart and are redeployed."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest
from mcp_rigs import load
from needs import need_program

from intentrouter import ConfigError, Router
from intentrouter_mcp import mcp_agents

JSON = {"Content-Type": "application/json"}
PAGE = {"Content-Type": "text/html"}


def rpc_error(status, message, code=-32000):
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return status, JSON, json.dumps(body)


class Site(ThreadingHTTPServer):
    """A server of the 2025 protocol, with one tool. `answers` overrides a method, or all ("*")."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.answers, self.seen, self.runs = {}, [], 0
        self.session, self.when_forgotten = None, None
        self.schema, self.result = None, {}

    def answer(self, message, path, headers):
        method = message["method"]
        self.seen.append(method)
        if path == "/mcp" and (fixed := self.answers.get(method, self.answers.get("*"))):
            return fixed
        if method != "initialize" and headers.get("Mcp-Session-Id") != self.session:
            return self.when_forgotten
        tool = {"name": "t", "inputSchema": {"type": "object"}}
        match method:
            case "initialize":
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
                result["serverInfo"] = {"name": "site", "version": "1"}
            case "tools/list":
                result = {"tools": [tool | ({"outputSchema": self.schema} if self.schema else {})]}
            case "tools/call":
                self.runs += 1
                result = {"content": [], "structuredContent": self.result}
            case _:
                return (
                    rpc_error(200, "No such method", -32601) if "id" in message else (202, {}, "")
                )
        session = {"Mcp-Session-Id": self.session} if self.session else {}
        return (
            200,
            JSON | session,
            json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        )

    def restart(self, when_forgotten):
        self.session, self.when_forgotten = uuid4().hex, when_forgotten


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers, body = self.server.answer(message, self.path, self.headers)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_CONNECT(self):
        self.server.seen.append("CONNECT")
        self.send_error(502)

    def do_GET(self):
        self.send_error(405)

    do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def running(tls=None):
    with Site() as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
            site.url = site.url.replace("http:", "https:")
        thread = threading.Thread(target=site.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield site
        finally:
            site.shutdown()
            thread.join()


@pytest.fixture
def site():
    with running() as site:
        yield site


def router_for(site, **options):
    return Router(mcp_agents(url=site.url, prefix="s", timeout=60, **options))


@pytest.mark.parametrize(
    ("status", "may_have_run", "retryable"),
    [
        *((status, True, False) for status in (200, 202, 303, 408, 500, 502, 503, 520, 522, 524)),
        *((status, False, True) for status in (302, 400, 404, 405, 429)),
        (413, False, False),
    ],
)
def test_a_gateways_answer_is_no_tool_error(site, status, may_have_run, retryable):
    with router_for(site) as router:
        site.answers["tools/call"] = status, PAGE | {"Location": "/login"}, "<p>Gateway</p>"
        error = router.send("s.t").error
        assert site.seen.count("tools/call") == 1
        site.answers.clear()
        assert router.send("s.t").ok
    assert (error.code, error.retryable) == ("TRANSPORT_ERROR", retryable)
    assert error.may_have_run is error.details["sent"] is may_have_run
    assert f"HTTP {status}" in error.message


@pytest.mark.parametrize("status", [200, 400, 404, 500])
def test_the_servers_own_error_is_a_tool_error_under_any_status(site, status):
    with router_for(site) as router:
        site.answers["tools/call"] = rpc_error(status, "Out of tea.")
        error = router.send("s.t").error
    assert (error.code, error.message) == ("TOOL_ERROR", "Out of tea.")
    assert site.seen.count("tools/call") == 1


@pytest.mark.parametrize(("status", "code"), [(200, "INVALID_RESPONSE"), (500, "TRANSPORT_ERROR")])
def test_a_gateways_json_is_no_tool_error(site, status, code):
    with router_for(site) as router:
        site.answers["tools/call"] = status, JSON, '{"message": "sesame"}'
        error = router.send("s.t").error
    assert error.code == code
    assert "sesame" not in error.message


@pytest.mark.parametrize("status", [404, 408, 413, 500, 503, 522])
def test_a_gateways_fault_at_the_start_costs_no_server(site, tmp_path, status):
    site.answers["*"] = status, PAGE, "<p>Gateway</p>"
    with running() as other:
        tables = f'plugins.mcp.s.url = "{site.url}"\nplugins.mcp.other.url = "{other.url}"'
        with load(tmp_path, tables) as router:
            assert router.send("other.t").ok
            assert router.send("s.t").error.retryable is (status != 413)
            site.answers.clear()
            assert router.send("s.t").ok


@pytest.mark.parametrize(
    ("status", "tools", "fails"),
    [
        (404, "", True),
        (401, 'tools = ["t"]', True),
        (503, "", False),
        (503, 'tools = ["t"]', False),
    ],
)
def test_check_reports_what_may_be_set_up_wrongly_until_it_works(
    site, tmp_path, status, tools, fails
):
    site.answers["*"] = status, PAGE, "<p>Gateway</p>"
    with load(tmp_path, f'[plugins.mcp.s]\nurl = "{site.url}"\n{tools}') as router:
        router.start()
        found = [(one.kind, f"HTTP {status}" in one.message) for one in router.check()]
        assert found == [("misconfigured_peer", True)] * fails
        site.answers.clear()
        assert router.send("s.t").ok
        assert router.check() == []


def test_a_redirect_is_followed_only_within_the_server(site):
    site.answers["*"] = 307, {"Location": "/mcp/"}, ""
    with router_for(site) as router:
        assert router.send("s.t").ok
    with running() as other:
        site.answers["*"] = 307, {"Location": other.url}, ""
        with pytest.raises(ConfigError, match=r"HTTP 307.*a redirect that is not followed"):
            router_for(site)
    assert other.seen == []


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {}, "Bad Request: No valid session ID provided"),
        rpc_error(400, "Bad Request: No valid session ID provided"),
        rpc_error(400, "Bad Request: Server not initialized"),
        (404, {"Content-Type": "text/plain"}, "session not found"),
    ],
)
@pytest.mark.parametrize("had_sessions", [True, False])
def test_a_restart_costs_no_call_however_the_old_session_is_refused(site, refusal, had_sessions):
    if had_sessions:
        site.restart(refusal)
    elif refusal[0] == 404:
        refusal = rpc_error(400, "Missing session ID", -32600)  # a 404 is for an id that was sent
    with router_for(site) as router:
        for _ in range(2):
            site.restart(refusal)
            assert router.send("s.t").ok
    assert site.runs == 2


def test_a_result_is_held_to_the_schema_that_the_server_has_now(site):
    site.schema = {"type": "object", "required": ["cents"]}
    with router_for(site) as router:
        site.schema, site.result = {"type": "object", "required": ["price"]}, {"price": 1.5}
        assert router.send("s.t").payload == {"price": 1.5}
        listings = site.seen.count("tools/list")
        assert router.send("s.t").ok
        assert site.seen.count("tools/list") == listings
        site.result = {"cents": 150}
        assert router.send("s.t").error.code == "INVALID_RESPONSE"
    assert site.runs == 3


def test_a_call_that_ran_is_not_sent_again_when_the_fresh_listing_fails(site):
    site.restart(rpc_error(404, "Session not found"))
    site.schema = {"type": "object", "required": ["cents"]}
    with router_for(site) as router:
        site.answers["tools/list"] = site.when_forgotten
        assert router.send("s.t").error.code == "INVALID_RESPONSE"
    assert site.runs == 1


def test_a_pattern_that_only_javascript_reads_costs_no_result(site):
    site.schema = {"type": "object", "properties": {"name": {"pattern": r"^\p{L}+$"}}}
    site.result = {"name": "Åse"}
    with router_for(site) as router:
        assert router.send("s.t").payload == {"name": "Åse"}


@pytest.fixture
def proxy(monkeypatch):
    with running() as proxy:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        for name in "http_proxy", "https_proxy", "all_proxy":
            monkeypatch.setenv(name, proxy.url.removesuffix("/mcp"))
        yield proxy


def test_no_proxy_gets_the_headers(site, proxy):
    with router_for(site, headers={"Authorization": "Bearer sesame"}) as router:
        assert router.send("s.t").ok
    assert (site.runs, proxy.seen) == (1, [])


def test_a_certificate_must_be_trusted_and_this_machine_needs_no_tunnel(
    tmp_path, monkeypatch, proxy
):
    need_program("openssl", "openssl")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with running(tls) as site:
        with pytest.raises(ConfigError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
            router_for(site)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        with router_for(site) as router:
            assert router.send("s.t").ok
    assert proxy.seen == []
