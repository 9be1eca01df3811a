import json
from concurrent.futures import ThreadPoolExecutor

QUESTION = "Do you sell green tea?"


def test_a_refund_of_500_waits_outlives_a_sigkill_and_is_paid_once(desk):
    primary = desk.add_provider("primary", "We d", mode="dies")
    backup = desk.add_provider("backup", "We ", "do.")
    desk.serve()
    assert desk.client.base_url.host == "127.0.0.1"

    events = desk.events(QUESTION, key="tea")
    answer = ("reply", {"text": "We do.", "status": "done", "pending": None})
    failed_try = [("text", "We d"), ("restart", {})]
    assert events == [*failed_try * 3, ("text", "We "), ("text", "do."), answer]

    offer = desk.say("I want my money back for order 17")["pending"]
    waiting = {"text": "A person has to approve this refund.", "status": "waiting", "pending": None}
    assert desk.events("yes", offer, key="refund") == [("reply", waiting)]
    assert desk.say("yes", offer, key="refund") == waiting
    assert desk.ledger() == []

    desk.server.kill()
    desk.server.wait()
    [question] = json.loads(desk.run("durable", "questions", "--json"))
    assert "Refund 500.00 for order 17" in question["payload"]["question"]
    desk.run("durable", "answer", question["id"], "true")
    calls = len(primary.calls), len(backup.calls)
    desk.serve()

    for _ in range(2):
        paid = desk.say("yes", offer, key="refund")
        assert paid["text"] == "I have refunded 500.00 for order 17 (espresso machine)."
    assert desk.say("yes", offer)["text"] == "Order 17 has already been refunded."
    assert desk.ledger() == [(17, 500_00)]
    assert desk.events(QUESTION, key="tea") == [answer]
    assert (len(primary.calls), len(backup.calls)) == calls


def test_a_client_gets_its_own_orders_and_nothing_else(desk, monkeypatch):
    monkeypatch.setenv("DEMO_TOKEN", "demo-secret")
    monkeypatch.setenv("ACME_TOKEN", "acme-secret")
    desk.configure('[plugins.helpdesk.tokens]\ndemo = "DEMO_TOKEN"\nacme = "ACME_TOKEN"')
    desk.serve()
    demo, acme = ({"Authorization": f"Bearer {name}-secret"} for name in ("demo", "acme"))
    status = {"text": "where is order 15"}

    assert desk.post(status).status_code == 401
    assert desk.post(status, Authorization="Bearer wrong").status_code == 401
    assert "on its way" in desk.say(status["text"], key="same", **demo)["text"]
    assert "cannot find" in desk.say(status["text"], key="same", **acme)["text"]
    assert "cannot find" in desk.say("yes", {"intent": "order.refund", "order": 15}, **acme)["text"]
    assert "another message" in desk.say("where is order 16", key="same", **demo)["text"]
    for more in (
        {"tenant": "demo"},
        {"context": {"tenantId": "demo"}},
        {"pending": {"intent": "shop.refund", "order": 17}},
        {"pending": {"intent": "order.refund", "order": 17, "approved": True}},
        {"pending": {"intent": "order.refund", "order": 10**30}},
        {"text": ""},
        {"text": "x" * 1001},
    ):
        assert desk.post(status | more, **acme).status_code == 422
    assert desk.post({"text": "x" * 20_000}, **acme).status_code == 413
    assert desk.client.post("/messages", json=status, headers=acme).status_code == 422
    headers = {**acme, "Idempotency-Key": "k", "Content-Type": "application/json"}
    for body in (b"{", b"\xff", rb'{"text": "\ud800"}', b'{"text": NaN}'):
        assert desk.client.post("/messages", content=body, headers=headers).is_client_error
    assert desk.ledger() == []

    def confirm(_):
        return desk.say("yes", {"intent": "order.refund", "order": 18}, **acme)["text"]

    with ThreadPoolExecutor(8) as clients:  # each under a key of its own
        replies = sorted(clients.map(confirm, range(8)))
    assert replies[0] == "I have refunded 60.00 for order 18 (kettle)."
    assert replies[1:] == ["Order 18 has already been refunded."] * 7
    assert desk.ledger() == [(18, 60_00)]


def test_hanging_up_stops_the_provider_and_still_counts_against_the_budget(desk):
    provider = desk.add_provider("primary", "word " * 100, mode="hangs")
    desk.configure(replace=("100000/day", "100/day"))
    desk.serve()

    request = {"json": {"text": QUESTION}, "headers": {"Idempotency-Key": "gone"}}
    with desk.client.stream("POST", "/messages", **request) as response:
        assert next(response.iter_lines()) == "event: text"

    assert provider.hung_up.wait(60)
    provider.mode = 400  # which costs nothing, should the charge be a moment late
    for _ in range(50):
        calls = len(provider.calls)
        assert desk.say(QUESTION)["status"] == "waiting"
        if len(provider.calls) == calls:
            break
    assert len(provider.calls) == calls
    assert desk.post({"text": QUESTION}, Origin="https://example.com").status_code == 403
