"""Typed handlers, for the tests to serve as tools."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from intentrouter import Intent, Router, Topic


@dataclass
class Price:
    amount: Decimal


class Row:
    """As an ORM's: no JSON builds one."""


class TooDearError(Exception):
    def __init__(self):
        super().__init__("The limit is 100.")
        self.margin = "a trade secret"


GROSS = Intent[Price, Price](
    "gross", effects="none", raises=[TooDearError], description="Adds tax."
)
PING = Intent[None, None]("ping", effects="none")
SHIP = Intent[Row, str]("ship")
LOAD = Intent[int, Row]("load")
SOLD = Topic[Price]("sold")


@GROSS.handler()
async def gross(net: Price, rate: Decimal) -> Price:
    if net.amount > 100:
        raise TooDearError
    return Price(net.amount * rate)


@PING.handler()
def ping() -> None:
    pass


@SHIP.handler()
def ship(row: Row) -> str:
    return "shipped"


@LOAD.handler()
def load(number: int) -> Row:
    return Row()


@SOLD.subscriber()
def mail(price: Price) -> None:
    Path("mailed").write_text(repr(price.amount))


@SOLD.subscriber()
def count(price: Price) -> None:
    Path("counted").touch()


def router():
    return Router([gross, ping, ship, load, mail, count], services={Decimal: Decimal(2)})
