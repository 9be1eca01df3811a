"""A Django program that passes its models through a contract."""

import django
from django.apps import apps
from django.conf import settings
from django.utils.functional import SimpleLazyObject

from intentrouter import Intent, Router

settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"])
django.setup()
User, Group = apps.get_model("auth.User"), apps.get_model("auth.Group")
FRIENDS = Intent[User, list[User]]("user.friends")


@FRIENDS.handler(timeout=60)
def friends(user: User) -> list[User]:
    return [user]


with Router([friends]) as router:
    ada = User(username="ada")
    print(router.call(FRIENDS, ada)[0] is ada)
    print(router.call(FRIENDS, SimpleLazyObject(lambda: ada))[0].username == "ada")
    print(router.send(FRIENDS, Group(name="staff")).error.code)
