import json
import subprocess
import sys

import pytest

SHOP = """
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from intentrouter import AgentContext, Intent, Router, Topic, per_request

@dataclass
class Order:
    sku: str
    qty: int = 1

class OutOfStock(Exception): ...
class Db: ...

PLACE = Intent[Order, Decimal]("order.place", raises=[OutOfStock])
NOW = Intent[None, int]("clock.now", effects="none")
ROW = Intent[Db, Db]("db.row")
PLACED = Topic[Order]("order.placed")
UNHEARD = Topic[None]("order.unheard")

@PLACE.handler(emits=[PLACED, UNHEARD])
def place(order: Order, db: Db, context: AgentContext) -> Decimal:
    if order.sku != "tea":
        raise OutOfStock(order.sku)
    context.notify(PLACED, order)
    return order.qty * Decimal("1.50")

@NOW.handler()
async def now() -> int:
    return 12

@ROW.handler()
def row(db: Db) -> Db:
    return db

@PLACED.subscriber()
def mail(order: Order) -> None: ...

@PLACED.subscriber()
async def count(order: Order) -> None: ...

services = {Db: per_request(lambda: nullcontext(Db()))}
router = Router([place, now, row, mail, count], services=services)
bare = Router([place])
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)

    def run(*arguments, app="shop:router", status=0):
        command = [sys.executable, "-m", "intentrouter", *arguments, "--app", app]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_send_builds_the_payload_and_shows_the_result(shop):
    assert (
        json.loads(shop("send", "order.place", "sku=tea", "qty=2", "--json"))["payload"] == "3.00"
    )
    assert json.loads(shop("send", "clock.now", "--json"))["payload"] == 12


def test_send_shows_a_rejection_without_a_traceback(shop):
    shown = shop("send", "order.place", "sku=gin", status=1)
    assert "OutOfStock: gin" in shown
    assert "Traceback" not in shown


@pytest.mark.parametrize(
    "command", [("send", "order.placed", "sku=tea"), ("explain", "order.placed")]
)
def test_a_topic_goes_to_every_subscriber(shop, command):
    shown = shop(*command, "--json")
    assert all(name in shown for name in ("shop.mail", "shop.count"))


def test_agents_lists_handlers_and_subscribers(shop):
    assert len(json.loads(shop("agents", "--json"))) == 5
    assert "db.row" in shop("agents")


def test_graph_joins_a_sender_to_its_subscribers(shop):
    shown = shop("graph")
    assert all(name in shown for name in ("shop.place", "order.placed", "shop.mail", "shop.count"))


def test_check_wants_a_handlers_service_but_no_subscriber(shop):
    assert shop("check") == "No problems in 5 agents.\n"
    assert "needs the service Db" in shop("check", app="shop:bare", status=1)
