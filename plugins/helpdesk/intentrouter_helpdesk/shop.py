"""A SQLite shop of invented orders. Put your own shop and payment provider in its place."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intentrouter import Intent, IntentEnvelope

from .contracts import OrderNumber, Refused

_SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, tenant, item, cents, status);
CREATE TABLE IF NOT EXISTS ledger (number INTEGER PRIMARY KEY, cents, payment_key);
CREATE TABLE IF NOT EXISTS holds (number INTEGER PRIMARY KEY, key);
INSERT OR IGNORE INTO orders VALUES
    (15, 'demo', 'teapot', 2450, 'on its way'),
    (16, 'demo', 'grinder', 10000, 'being packed'),
    (17, 'demo', 'espresso machine', 50000, 'delivered'),
    (18, 'acme', 'kettle', 6000, 'delivered');
"""
_FIND = """
SELECT number, item, orders.cents, iif(payment_key IS NULL, status, 'refunded'),
    iif(payment_key IS NULL, holds.key, NULL)
FROM orders LEFT JOIN ledger USING (number) LEFT JOIN holds USING (number)
WHERE number = ? AND tenant = ?
"""


@dataclass
class Order:
    number: int
    item: str
    cents: int
    status: str
    hold: str | None  # the key of a refund that is under way

    @property
    def amount(self) -> str:
        return f"{self.cents / 100:.2f} for order {self.number} ({self.item})"

    def check_refundable(self, own_hold: str | None = None) -> None:
        if self.status == "refunded":
            raise Refused(f"Order {self.number} has already been refunded.")
        if self.hold != own_hold:
            raise Refused(f"A refund of order {self.number} is under way already.")


class Shop:
    def __init__(self, path: Path) -> None:
        self._path = path
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)

    def run(self, statement: str, *values: object) -> Any:
        """Commits, and gives the first row."""
        with closing(sqlite3.connect(self._path)) as database, database:
            return database.execute(statement, values).fetchone()


FIND = Intent[OrderNumber, Order]("shop.find", effects="none", raises=[Refused])
HOLD = Intent[OrderNumber, Order]("shop.hold", effects="once", raises=[Refused])
RELEASE = Intent[Order, None]("shop.release", effects="repeatable")
PAY = Intent[Order, None]("shop.pay", effects="once")


@FIND.handler()
def find(number: OrderNumber, env: IntentEnvelope, shop: Shop) -> Order:
    # As text, since a customer can type a number that is too large for SQLite.
    if row := shop.run(_FIND, str(number.order), env.context.tenant_id):
        return Order(*row)
    raise Refused(f"I cannot find order {number.order} among yours.")


@HOLD.handler()
def hold(number: OrderNumber, env: IntentEnvelope, shop: Shop) -> Order:
    # A step's key is the same after a crash, so it tells our own hold from another request's.
    key = env.metadata.headers["Idempotency-Key"]
    shop.run("INSERT OR IGNORE INTO holds VALUES (?, ?)", find(number, env, shop).number, key)
    order: Order = find(number, env, shop)
    order.check_refundable(own_hold=key)
    return order


@RELEASE.handler()
def release(order: Order, shop: Shop) -> None:
    shop.run("DELETE FROM holds WHERE number = ? AND key = ?", order.number, order.hold)


@PAY.handler()
def pay(order: Order, env: IntentEnvelope, shop: Shop) -> None:
    key = env.metadata.headers["Idempotency-Key"]  # give it to your payment provider too
    shop.run("INSERT OR IGNORE INTO ledger VALUES (?, ?, ?)", order.number, order.cents, key)


AGENTS = [find, hold, release, pay]
