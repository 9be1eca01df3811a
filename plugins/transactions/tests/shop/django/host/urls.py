from django.http import JsonResponse
from django.urls import path
from shop_contracts import PLACE, OutOfStock

from intentrouter import IntentContext, Router

router = Router.from_config("intentrouter.toml")


def order(request, user, item):
    try:
        return JsonResponse(
            {"order": router.call(PLACE, item, context=IntentContext(user_id=user))}
        )
    except OutOfStock:
        return JsonResponse({"order": None}, status=409)


urlpatterns = [path("<user>/<item>", order)]
