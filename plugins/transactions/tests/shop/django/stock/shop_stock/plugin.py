from shop_contracts import RESERVE, OutOfStock

from intentrouter import IntentEnvelope, hookimpl

from .models import Reservation


@RESERVE.handler()
def reserve(item: str, env: IntentEnvelope) -> None:
    Reservation.objects.create(item=item, owner=env.context.user_id)
    if item == "cake":
        raise OutOfStock(item)


@hookimpl
def intentrouter_agents():
    return [reserve]
