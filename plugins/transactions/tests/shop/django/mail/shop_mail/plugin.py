from shop_contracts import PLACED

from intentrouter import IntentEnvelope, hookimpl

from .models import Mail


@PLACED.subscriber()
def confirm(order: int, env: IntentEnvelope) -> None:
    Mail.objects.create(body=f"Order {order}", owner=env.context.user_id)


@hookimpl
def intentrouter_agents():
    return [confirm]
