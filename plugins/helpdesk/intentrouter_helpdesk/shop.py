"""A SQLite shop of invented orders. Put your own shop and payment provider in its place."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intentrouter import AgentDefinition, AgentResponse, BaseAgent, Capability, IntentEnvelope

_SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, tenant, item, cents, status);
CREATE TABLE IF NOT EXISTS ledger (number INTEGER PRIMARY KEY, cents, payment_key);
INSERT OR IGNORE INTO orders VALUES
    (15, 'demo', 'teapot', 2450, 'on its way'),
    (16, 'demo', 'grinder', 10000, 'being packed'),
    (17, 'demo', 'espresso machine', 50000, 'delivered'),
    (18, 'acme', 'kettle', 6000, 'delivered');
"""
_FIND = """
SELECT number, item, orders.cents, iif(payment_key IS NULL, status, 'refunded')
FROM orders LEFT JOIN ledger USING (number) WHERE number = :number AND tenant = :tenant
"""
_PAY = """
INSERT OR IGNORE INTO ledger
SELECT number, cents, :key FROM orders WHERE number = :number AND tenant = :tenant
"""
_PAID = "SELECT 1 FROM ledger WHERE number = :number AND payment_key = :key"


@dataclass
class OrderNumber:
    order: int


@dataclass
class Order:
    number: int
    item: str
    cents: int
    status: str


class Shop(BaseAgent):
    definition = AgentDefinition(
        "shop",
        [
            Capability("shop.find", input=OrderNumber, output=Order | None, effects="none"),
            Capability("shop.refund", input=OrderNumber, output=bool, effects="once"),
        ],
        description="Finds and refunds the tenant's own orders.",
    )

    def __init__(self, path: Path) -> None:
        self._path = path

    def on_start(self) -> None:
        with closing(sqlite3.connect(self._path)) as database:
            database.executescript(_SCHEMA)

    def handle_intent(self, env: IntentEnvelope[OrderNumber]) -> AgentResponse:
        order: dict[str, Any] = {"number": env.payload.order, "tenant": env.context.tenant_id}
        with closing(sqlite3.connect(self._path)) as database, database:
            if env.intent == "shop.find":
                row = database.execute(_FIND, order).fetchone()
                return AgentResponse.success(row and Order(*row))
            # The ledger holds one row for an order, whoever asks. This step's key is the same
            # after a crash, so it tells a payment of our own from another request's.
            payment = {**order, "key": env.metadata.headers["Idempotency-Key"]}
            database.execute(_PAY, payment)
            return AgentResponse.success(database.execute(_PAID, payment).fetchone() is not None)
