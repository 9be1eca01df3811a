import django
from django.core.management import call_command
from django.db import connection
from django.test import Client

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)


def buy(user, item):
    try:
        return Client().post(f"/{user}/{item}").json()["order"]
    finally:
        connection.close()  # as a server does, and the test client does not
