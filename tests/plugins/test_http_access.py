import socket

import pytest

from intentrouter import ConfigError
from intentrouter.plugin_kit import HttpAccess, check_token, read_token

LOCAL = {"Host": "localhost:8000"}


@pytest.mark.parametrize("client", ["127.0.0.1", "::1", "::ffff:127.0.0.1", None])
def test_with_no_token_a_program_on_this_machine_is_let_in(client):
    assert HttpAccess(None).refusal(client, LOCAL) is None


@pytest.mark.parametrize(
    ("client", "headers", "sender"),
    [
        ("192.0.2.1", LOCAL, "another machine"),
        ("127.0.0.1", {**LOCAL, "X_FORWARDED_FOR": "192.0.2.1"}, "through a proxy"),
        ("127.0.0.1", {**LOCAL, "origin": "http://localhost:8000"}, "a web page"),
        ("127.0.0.1", {**LOCAL, "Sec-Fetch-Site": "cross-site"}, "a web page"),
        ("127.0.0.1", {"Host": "example.com"}, "Host is not localhost"),
    ],
)
def test_with_no_token_everyone_else_is_refused(client, headers, sender):
    refusal = HttpAccess(None).refusal(client, headers)

    assert refusal.status == 403
    assert sender in refusal.reason


def test_with_a_token_only_the_token_counts():
    access = HttpAccess("secret\n")

    assert access.refusal("192.0.2.1", {"AUTHORIZATION": "bearer secret"}) is None
    for given in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Basic secret"}):
        status, _, headers = access.refusal("127.0.0.1", LOCAL | given)
        assert (status, headers) == (401, (("WWW-Authenticate", "Bearer"),))


def test_only_a_server_with_a_token_may_listen_beyond_this_machine():
    HttpAccess("secret").check_host("0.0.0.0")

    with pytest.raises(ValueError, match="Set INTENTROUTER_TOKEN"):
        HttpAccess(None).check_host("0.0.0.0")


def test_listen_gives_the_url_and_names_a_port_that_is_taken():
    listener, url = HttpAccess(None).listen("127.0.0.1", 0)
    port = listener.getsockname()[1]

    with listener, socket.create_connection(("127.0.0.1", port)):
        assert url == f"http://127.0.0.1:{port}"
        with pytest.raises(ValueError, match=f"Cannot listen on '127.0.0.1', port {port}"):
            HttpAccess(None).listen("127.0.0.1", port)


def test_a_token_is_stripped_and_a_bad_one_is_not_quoted(monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "two words")

    assert check_token(" secret\n") == "secret"
    assert read_token("NO_SUCH_TOKEN") is None
    with pytest.raises(ConfigError, match="'OUR_TOKEN': A token must be ASCII") as caught:
        read_token("OUR_TOKEN")
    assert "two words" not in str(caught.value)
