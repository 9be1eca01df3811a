from shop_contracts import PLACE, PLACED, RESERVE
from sqlalchemy.orm import Session

from intentrouter import AgentContext, IntentEnvelope, hookimpl

from .models import Order


@PLACE.handler(emits=[RESERVE, PLACED])
def place(item: str, env: IntentEnvelope, context: AgentContext, session: Session) -> int:
    session.add(order := Order(item=item, owner=env.context.user_id))
    session.flush()
    context.notify(PLACED, order.id)
    context.call(RESERVE, item)
    return order.id


@hookimpl
def intentrouter_agents():
    return [place]
