"""All that the shop's three packages share."""

from intentrouter import Intent, Topic


class OutOfStock(Exception):
    pass


PLACE = Intent[str, int]("order.place", raises=[OutOfStock])
RESERVE = Intent[str, None]("stock.reserve", raises=[OutOfStock])
PLACED = Topic[int]("order.placed")
