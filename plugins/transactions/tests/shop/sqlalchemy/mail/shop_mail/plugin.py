from shop_contracts import PLACED
from sqlalchemy.orm import Session

from intentrouter import IntentEnvelope, hookimpl

from .models import Mail


@PLACED.subscriber()
def confirm(order: int, env: IntentEnvelope, session: Session) -> None:
    session.add(Mail(body=f"Order {order}", owner=env.context.user_id))


@hookimpl
def intentrouter_agents():
    return [confirm]
