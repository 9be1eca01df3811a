from importlib import import_module

from database import engine
from shop_contracts import PLACE, OutOfStock

from intentrouter import IntentContext, Router

router = Router.from_config("intentrouter.toml")
for package in ("shop_orders", "shop_stock", "shop_mail"):
    import_module(f"{package}.models").Base.metadata.create_all(engine)


def buy(user, item):
    try:
        return router.call(PLACE, item, context=IntentContext(user_id=user))
    except OutOfStock:
        return None
