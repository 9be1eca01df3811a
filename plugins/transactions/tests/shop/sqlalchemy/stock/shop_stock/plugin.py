from shop_contracts import RESERVE, OutOfStock
from sqlalchemy.orm import Session

from intentrouter import IntentEnvelope, hookimpl

from .models import Reservation


@RESERVE.handler()
def reserve(item: str, env: IntentEnvelope, session: Session) -> None:
    session.add(Reservation(item=item, owner=env.context.user_id))
    if item == "cake":
        raise OutOfStock(item)


@hookimpl
def intentrouter_agents():
    return [reserve]
