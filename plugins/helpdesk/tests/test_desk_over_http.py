import json
from concurrent.futures import ThreadPoolExecutor


def test_a_refund_of_500_waits_outlives_a_sigkill_and_is_paid_once(desk):
    desk.serve()
    assert desk.client.base_url.host == "127.0.0.1"
    assert desk.post({"text": "hi"}, Origin="https://example.com").status_code == 403

    desk.reply("I want my money back for order 17")
    [(_, waiting)] = desk.events("yes", key="refund")
    assert waiting["status"] == "waiting"
    assert desk.events("yes", key="refund") == [("reply", waiting)]
    desk.server.kill()
    desk.server.wait()

    [question] = desk.open().staff.questions()
    assert "Refund 500.00 for order 17" in json.dumps(question.payload)
    assert desk.ledger() == []
    desk.decide(True)

    assert desk.say("").endswith("I have refunded 500.00 for order 17 (espresso machine).")
    assert desk.ledger() == [(17, 500_00)]


def test_a_client_gets_a_stream_and_its_own_orders_and_nothing_else(desk, monkeypatch):
    monkeypatch.setenv("DEMO_TOKEN", "demo-secret")
    monkeypatch.setenv("ACME_TOKEN", "acme-secret")
    desk.configure('[plugins.helpdesk.tokens]\ndemo = "DEMO_TOKEN"\nacme = "ACME_TOKEN"')
    desk.add_model("primary", "We d", mode="breaks off")
    desk.add_model("backup", "We ", "do.")
    desk.serve_here()
    demo, acme = ({"Authorization": f"Bearer {name}-secret"} for name in ("demo", "acme"))
    status = {"text": "where is order 15"}

    assert desk.events("Do you sell green tea?", **demo) == [
        *[("text", "We d"), ("restart", {})] * 3,
        *[("text", "We "), ("text", "do.")],
        ("reply", {"text": "We do.", "status": "done"}),
    ]
    assert desk.post(status).status_code == 401
    assert desk.post(status, Authorization="Bearer wrong").status_code == 401
    assert "on its way" in desk.reply(status["text"], key="same", **demo)
    assert "cannot find" in desk.reply(status["text"], key="same", **acme)
    assert "cannot find" in desk.post(status | {"tenant": "demo"}, **acme).text
    assert desk.events("hi", key="same", **demo) == [("error", {"code": "KEY_CONFLICT"})]
    assert desk.post({"text": "x" * 1001}, **acme).status_code == 422
    assert desk.post({"text": "x" * 20_000}, **acme).status_code == 413
    assert desk.client.post("/messages", json=status, headers=acme).status_code == 422
    headers = {**acme, "Idempotency-Key": "k", "Content-Type": "application/json"}
    for body in (b"{", b"\xff", rb'{"text": "\ud800"}', b'{"text": NaN}'):
        assert desk.client.post("/messages", content=body, headers=headers).is_client_error

    desk.reply("refund order 18", **acme)
    with ThreadPoolExecutor(8) as clients:  # each under a key of its own
        replies = list(clients.map(lambda _: desk.reply("yes", **acme), range(8)))
    assert replies.count("I have refunded 60.00 for order 18 (kettle).") == 1
    assert desk.ledger() == [(18, 60_00)]
